"""The embedded store's database file.

Statements run on the event loop, and only the wait for the disk on a thread: SQLite lets go of
the GIL at every row, so a thread that ran statements would queue behind the busy loop row after row.
"""

import asyncio
import math
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from rollcast_service.errors import UnavailableError
from rollcast_service.stores.contract import require_readable
from rollcast_service.stores.sqlite.schema import create_tables, stored_format

_LOCK_WAIT_SECONDS = 3.0


class Database:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = path
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._lock = asyncio.Lock()
        # Before 3.51.3, SQLite can corrupt a file if one connection commits just as another starts a checkpoint. A
        # checkpoint runs at the end of a commit, outside SQLite's own lock, so this one is held until that returns.
        self._file_lock = FileLock(f"{path}-lock", thread_local=False)
        with self._reporting():
            self._writer, self._reader = self._connect(), self._connect()

    @classmethod
    async def open(cls, folder: Path, namespace: str | None) -> Self:
        database = cls(folder / (f"rollcast-{namespace}.sqlite3" if namespace else "rollcast.sqlite3"))
        try:
            await database._prepare()
        except BaseException:
            await database.close()
            raise
        return database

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
    async def writing(self, durable: bool = True, patient: bool = False) -> AsyncIterator[sqlite3.Connection]:
        """One transaction.

        Without `durable` it survives a killed process, but perhaps not a power cut. With `patient` it waits for other
        workers for as long as it takes.
        """
        async with self._lock:
            deadline = math.inf if patient else time.monotonic() + _LOCK_WAIT_SECONDS
            with self._reporting():
                try:
                    await _when_free(lambda: self._file_lock.acquire(blocking=False), deadline)
                    self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    await _when_free(lambda: self._writer.execute("BEGIN IMMEDIATE"), deadline)
                    yield self._writer
                    await asyncio.wrap_future(self._thread.submit(self._writer.commit))
                except BaseException:
                    # Through the thread, which may still be busy if this task was cancelled.
                    await asyncio.wrap_future(self._thread.submit(self._writer.rollback))
                    raise
                finally:
                    self._file_lock.release()

    async def _prepare(self) -> None:
        with self.reading() as db:
            found_format = stored_format(db)
        require_readable(found_format, str(self.path))
        with self._reporting():
            self._writer.execute("PRAGMA busy_timeout = 0")
            deadline = time.monotonic() + _LOCK_WAIT_SECONDS
            await _when_free(lambda: self._writer.execute("PRAGMA journal_mode = WAL").fetchall(), deadline)
        if not found_format:
            async with self.writing() as db:
                create_tables(db)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        # On macOS a plain fsync leaves the data in the drive's cache. Elsewhere `fullfsync` changes nothing.
        connection.executescript("PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16384; PRAGMA fullfsync = ON")
        return connection

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            raise UnavailableError(f"{self.path} is unavailable ({error}): check the disk, and try again") from None


async def _when_free(take_lock: Callable[[], object], deadline: float) -> None:
    """SQLite's own wait for another worker's lock sleeps ever longer, and so misses the gaps between its writes."""
    while True:
        try:
            take_lock()
            return
        except (Timeout, sqlite3.OperationalError) as error:
            is_busy = isinstance(error, Timeout) or error.sqlite_errorname.startswith("SQLITE_BUSY")
            if not is_busy or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.001)
