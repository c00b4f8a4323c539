"""Moves the series of format 1 into the tables of format 2.

One transaction sets the old tables aside, which also makes the statements of a release that still uses them fail.
The series then move a batch to a transaction, into the pages that the earlier batches have freed.
"""

import sqlite3

from rollcast_core.table import POINT
from rollcast_service.stores.migration import Progress, scorecard_in
from rollcast_service.stores.sqlite.database import Database
from rollcast_service.stores.sqlite.schema import create_tables, stored_format

_OLD_TABLES = ("series", "tails", "bodies", "memos")
_BYTES_AT_A_TIME = 2**22
_SERIES_AT_A_TIME = 500


async def migrate(database: Database, zone: str) -> None:
    with database.reading() as db:
        if stored_format(db) != 1 and not _is_under_way(db):
            return
    async with database.writing(patient=True) as db:
        if stored_format(db) == 1:
            for table in _OLD_TABLES:
                db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
            create_tables(db)
            db.execute("REPLACE INTO settings VALUES ('migrating_in_zone', ?)", [zone])
        left = db.execute("SELECT count(*) FROM old_series").fetchone()[0] if _is_under_way(db) else 0
    progress = Progress(str(database.path), left)
    while True:
        async with database.writing(patient=True) as db:
            if not _is_under_way(db):
                break
            progress.advance(_move_some(db))
    progress.finish()


def _is_under_way(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM settings WHERE name = 'migrating_in_zone'").fetchall())


def _move_some(db: sqlite3.Connection) -> int:
    """Returns how many series it moved. When none is left, it ends the migration."""
    ids = db.execute("SELECT id FROM old_series LIMIT ?", [_SERIES_AT_A_TIME]).fetchall()
    if not ids:
        for table in _OLD_TABLES:
            db.execute(f"DROP TABLE old_{table}")
        db.execute("DELETE FROM settings WHERE name = 'migrating_in_zone'")
    size = 0
    for count, (series_id,) in enumerate(ids, 1):
        size += _move(db, series_id)
        if size > _BYTES_AT_A_TIME:
            return count
    return len(ids)


def _move(db: sqlite3.Connection, series_id: str) -> int:
    """Returns the size of the series' points."""
    query = """INSERT INTO series SELECT id, stamp, value, catalog FROM old_series, settings
        WHERE id = ? AND name = 'migrating_in_zone'"""
    db.execute(query, [series_id])
    query = """SELECT name, newest, capacity, old_bodies.points, old_tails.points
        FROM old_tails LEFT JOIN old_bodies USING (id, name) WHERE id = ?"""
    size = 0
    for name, newest, capacity, body, tail in db.execute(query, [series_id]):
        points = ((body or b"") + tail)[-capacity * POINT.itemsize :]
        row = series_id, name, newest, len(points) // POINT.itemsize, b""
        db.execute("INSERT INTO columns VALUES (?, ?, ?, ?, ?)", row)
        db.execute("INSERT INTO bodies VALUES (?, ?, ?)", (series_id, name, points))
        size += len(points)
    for (cache_entry,) in db.execute("SELECT memo FROM old_memos WHERE id = ?", [series_id]):
        if scorecard := scorecard_in(cache_entry):
            db.execute("INSERT INTO scorecards VALUES (?, ?)", (series_id, scorecard))
    for table in _OLD_TABLES:
        db.execute(f"DELETE FROM old_{table} WHERE id = ?", [series_id])
    return size
