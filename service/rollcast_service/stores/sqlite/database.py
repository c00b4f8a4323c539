"""The embedded store's database file.

Statements run on the event loop, and only the wait for the disk on a thread: SQLite lets go of
the GIL at every row, so a thread that ran statements would queue behind the busy loop row after row.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from rollcast_service.errors import UnavailableError
from rollcast_service.stores.contract import STORE_FORMAT, require_readable

_LOCK_WAIT_SECONDS = 3.0
# `stamp` is a series' revision, and `memos` are the cache entries.
# A column is a blob and a short tail, so that a new point rewrites a few bytes and a read takes two rows.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS series (id TEXT PRIMARY KEY, stamp BLOB NOT NULL, catalog BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS tails (
    id TEXT, name TEXT, newest INTEGER NOT NULL, capacity INTEGER NOT NULL, points BLOB NOT NULL, PRIMARY KEY (id, name)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS bodies (id TEXT, name TEXT, points BLOB NOT NULL, PRIMARY KEY (id, name));
CREATE TABLE IF NOT EXISTS changed (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS memos (id TEXT PRIMARY KEY, memo BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS ranks (id TEXT, ranking TEXT, score REAL NOT NULL, PRIMARY KEY (id, ranking)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS ranks_by_score ON ranks (ranking, score);
PRAGMA user_version = {STORE_FORMAT};
COMMIT;
"""


class Database:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = folder / "rollcast.sqlite3"
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._lock = asyncio.Lock()
        with self._reporting():
            self._writer, self._reader = self._connect(), self._connect()
            found_format = self._writer.execute("PRAGMA user_version").fetchone()[0]
            require_readable(found_format, str(self._path))
            if not found_format:
                self._writer.execute("PRAGMA journal_mode = WAL")
                self._writer.executescript(_SCHEMA)
            self._writer.execute("PRAGMA busy_timeout = 0")

    async def close(self) -> None:
        async with self._lock:
            self._thread.shutdown()
            self._reader.close()
            self._writer.close()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One snapshot, which never waits for a writer."""
        with self._reporting():
            self._reader.execute("BEGIN")
            try:
                yield self._reader
            finally:
                self._reader.rollback()

    @asynccontextmanager
    async def writing(self, durable: bool = True) -> AsyncIterator[sqlite3.Connection]:
        """One transaction. A cache is not worth a flush to disk, so it may do without `durable`."""
        async with self._lock:
            with self._reporting():
                try:
                    self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    await self._begin()
                    yield self._writer
                    await asyncio.wrap_future(self._thread.submit(self._writer.commit))
                except BaseException:
                    # Through the thread, which may still be busy if this task was cancelled.
                    await asyncio.wrap_future(self._thread.submit(self._writer.rollback))
                    raise

    async def _begin(self) -> None:
        """SQLite's own wait for another worker's lock sleeps ever longer, and so misses the gaps between its writes."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not self._writer.in_transaction:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.001)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.executescript("PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16384")
        return connection

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise UnavailableError(f"{self._path} is unavailable ({error}): check the disk, and try again") from None
