"""The embedded store's tables."""

import sqlite3

from rollcast_service.stores.contract import STORE_FORMAT

SERIES_TABLES = ("series", "columns", "bodies", "histories", "scorecards", "cache_entries", "changed", "ranks")
"""Those that have rows by series id."""

# A column is a body of `folded` points and a short tail, so that a new point rewrites a few bytes.
_TABLES = """
settings (name TEXT PRIMARY KEY, value INTEGER NOT NULL)
series (id TEXT PRIMARY KEY, revision BLOB NOT NULL, zone TEXT NOT NULL, catalog BLOB) WITHOUT ROWID
columns (id TEXT, name TEXT, newest INTEGER, folded INTEGER, tail BLOB, PRIMARY KEY (id, name)) WITHOUT ROWID
bodies (id TEXT, name TEXT, points BLOB NOT NULL, PRIMARY KEY (id, name))
histories (id TEXT, name TEXT, history BLOB NOT NULL, PRIMARY KEY (id, name))
scorecards (id TEXT PRIMARY KEY, scorecard BLOB NOT NULL)
cache_entries (id TEXT PRIMARY KEY, entry BLOB NOT NULL)
changed (id TEXT PRIMARY KEY) WITHOUT ROWID
ranks (id TEXT, ranking TEXT, score REAL NOT NULL, PRIMARY KEY (id, ranking)) WITHOUT ROWID
"""


def create_tables(db: sqlite3.Connection) -> None:
    for table in _TABLES.strip().splitlines():
        db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
    db.execute("CREATE INDEX IF NOT EXISTS ranks_by_score ON ranks (ranking, score)")
    db.execute(f"PRAGMA user_version = {STORE_FORMAT}")


def stored_format(db: sqlite3.Connection) -> int:
    """Zero for a new file."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])
