"""The embedded store: one SQLite file, which several workers on one machine may share."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from itertools import compress
from typing import Any

import orjson

from rollcast_core.table import POINT
from rollcast_service.stores.contract import (
    CACHE_KEY_BYTES,
    VALUE,
    WRITE_ID_BYTES,
    Appended,
    CacheUpdate,
    Catalog,
    ColumnWrite,
    Ranking,
    Replacement,
    SeriesBatch,
    Store,
    StoredSeries,
    column_capacity,
    new_write_id,
    time_at,
)
from rollcast_service.stores.sqlite.database import Database

_ROWS_PER_QUERY = 1000
_TAIL_BYTES = 16 * POINT.itemsize
_PUT_BODY = "INSERT INTO bodies VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET points = excluded.points"
_PUT_TAIL = "REPLACE INTO tails VALUES (?, ?, ?, ?, ?)"

_blob = bytearray  # sqlite3 binds it at once, where for bytes it first searches for an adapter


class SqliteStore(Store):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def aclose(self) -> None:
        await self._database.close()

    async def check_writable(self) -> None:
        async with self._database.writing(durable=False) as db:
            db.execute("REPLACE INTO settings VALUES ('probe', random())")

    async def settle_capacity(self, at_least: int, lower: bool = False) -> int:
        with self._database.reading() as db:
            capacity = _setting(db, "capacity")
        if capacity < at_least or lower:
            async with self._database.writing() as db:
                capacity = at_least if lower else max(at_least, _setting(db, "capacity"))
                db.execute("REPLACE INTO settings VALUES ('capacity', ?)", [capacity])
        return capacity

    async def append(self, writes: Sequence[ColumnWrite], capacity: int, room: int, for_sweep: bool) -> Appended:
        to_merge: list[ColumnWrite] = []
        created = 0
        async with self._database.writing() as db:
            for first in range(0, len(writes), _ROWS_PER_QUERY):
                left, new = _append(db, writes[first : first + _ROWS_PER_QUERY], capacity, room - created, for_sweep)
                to_merge += left
                created += new
                await asyncio.sleep(0)
        return Appended(to_merge, created)

    async def replace(self, replacements: Sequence[Replacement], capacity: int) -> list[bool]:
        async with self._database.writing() as db:
            revisions = _revisions(db, [replacement.series_id for replacement in replacements])
            applied = [revisions.get(key) == (basis.revision if basis else None) for key, basis, _, _ in replacements]
            due = list(compress(replacements, applied))
            _create(db, [key for key, basis, _, _ in due if not basis])
            recatalogued = (one for one in due if one.catalog != (one.basis.catalog if one.basis else {}))
            catalogs = [(orjson.dumps(one.catalog), one.series_id) for one in recatalogued]
            db.executemany("UPDATE series SET catalog = ? WHERE id = ?", catalogs)
            edits = [(one.series_id, column, edit.points) for one in due for column, edit in one.columns.items()]
            db.executemany(_PUT_BODY, edits)
            tails = [
                (key, name, time_at(points, -1), column_capacity(name, capacity), b"") for key, name, points in edits
            ]
            db.executemany(_PUT_TAIL, tails)
            _touch(db, [one.series_id for one in due], for_sweep=True)
        return applied

    async def read(self, series_ids: Sequence[str], columns: Sequence[str]) -> SeriesBatch:
        points: dict[str, Sequence[bytes]] = {}
        with self._database.reading() as db:
            query = "SELECT id, stamp, catalog, memo FROM series LEFT JOIN memos USING (id) WHERE id IN ({})"
            known = {row[0]: row for row in _for_ids(db, query, series_ids)}
            query = """SELECT id, capacity, bodies.points, tails.points FROM tails LEFT JOIN bodies USING (id, name)
                WHERE name = ? AND id IN ({})"""
            for column in columns:
                parts = _for_ids(db, query, series_ids, column)
                held = {key: ((body or b"") + tail)[-size * POINT.itemsize :] for key, size, body, tail in parts}
                points[column] = [held.get(key, b"") for key in series_ids]
        rows = [known.get(key, (key, b"", None, None)) for key in series_ids]
        catalogs: list[Catalog] = [orjson.loads(row[2]) if row[2] else {} for row in rows]
        return SeriesBatch(series_ids, [row[1] for row in rows], catalogs, points, [row[3] or b"" for row in rows])

    async def delete(self, series_id: str, basis: StoredSeries) -> bool:
        async with self._database.writing() as db:
            if _revisions(db, [series_id]).get(series_id) != basis.revision:
                return False
            for table in ("series", "tails", "bodies", "changed", "memos", "ranks"):
                db.execute(f"DELETE FROM {table} WHERE id = ?", [series_id])
            _add_to_count(db, -1)
        return True

    async def save_cache(self, updates: Sequence[CacheUpdate]) -> list[bool]:
        query = f"""SELECT id, stamp, substr(memo, 1, {CACHE_KEY_BYTES}) FROM series LEFT JOIN memos USING (id)
            WHERE id IN ({{}})"""
        saved, entries, ranks, overtaken = [], [], [], []
        async with self._database.writing(durable=False) as db:
            rows = _for_ids(db, query, [update.series_id for update in updates])
            found = {key: (revision, cache_key or b"") for key, revision, cache_key in rows}
            for key, entry, _, replaces, worst, anomalous in updates:
                revision, cache_key = found.get(key, (b"", b""))
                saved.append(revision[:WRITE_ID_BYTES] == entry[:WRITE_ID_BYTES] and cache_key == replaces)
                if saved[-1]:
                    found[key] = revision, entry[:CACHE_KEY_BYTES]
                    entries.append((key, _blob(entry)))
                    if worst >= 0:
                        ranks.append((key, "worst", worst))
                    if anomalous >= 0:
                        ranks.append((key, "anomalous", anomalous))
                elif cache_key:
                    overtaken.append(key)
            _mark_changed(db, overtaken)
            db.executemany("INSERT INTO memos VALUES (?, ?) ON CONFLICT DO UPDATE SET memo = excluded.memo", entries)
            db.executemany("REPLACE INTO ranks VALUES (?, ?, ?)", ranks)
        return saved

    async def claim_changed(self, at_a_time: int) -> AsyncIterator[list[str]]:
        after = ""
        query = "DELETE FROM changed WHERE id IN (SELECT id FROM changed WHERE id > ? ORDER BY id LIMIT ?) RETURNING id"
        while True:
            async with self._database.writing(durable=False) as db:
                ids = sorted(key for (key,) in db.execute(query, (after, at_a_time)))
            yield ids
            if len(ids) < at_a_time:
                return
            after = ids[-1]

    async def list_series(self, prefix: str, after: str, limit: int) -> list[str]:
        query = "SELECT id FROM series WHERE id >= ? AND id < CAST(? AS TEXT) ORDER BY id LIMIT ?"
        bounds = max(prefix, f"{after}\0"), prefix.encode() + b"\xff"
        with self._database.reading() as db:
            return [key for (key,) in db.execute(query, (*bounds, limit))]

    async def count_series(self) -> int:
        with self._database.reading() as db:
            return _setting(db, "series")

    async def top(self, ranking: Ranking, limit: int) -> list[tuple[str, float]]:
        query = "SELECT id, score FROM ranks WHERE ranking = ? AND score > 0 ORDER BY score DESC LIMIT ?"
        with self._database.reading() as db:
            return db.execute(query, (ranking, limit)).fetchall()


def _append(
    db: sqlite3.Connection, writes: Sequence[ColumnWrite], capacity: int, room: int, for_sweep: bool
) -> Appended:
    query = "SELECT id, name, newest, capacity, points FROM tails WHERE id IN ({})"
    tails = {row[:2]: row[2:] for row in _for_ids(db, query, [write.series_id for write in writes])}
    with_tails = {key for key, _ in tails}
    query = "SELECT id, catalog FROM series WHERE id IN ({})"
    catalogs = dict(_for_ids(db, query, [write.series_id for write in writes if write.tokens]))

    to_merge, rows = [], []
    created: list[str] = []
    for write in writes:
        key, column, points, tokens = write
        size, first = column_capacity(column, capacity), time_at(points, 0)
        last = time_at(points, -1) if len(points) > POINT.itemsize else first
        fits = len(points) <= size * POINT.itemsize
        if key not in with_tails and column == VALUE and fits and len(created) < room:
            tails[key, VALUE] = first - 1, size, b""
            created.append(key)
        newest, tail_size, tail = tails.get((key, column), (0, 0, b""))
        fits = fits and tail_size == size and first > newest
        if fits and column != VALUE:
            is_ahead = last > tails.get((key, VALUE), [last])[0]
            fits = not is_ahead and all(token.encode() in catalogs[key] for token in tokens.split())
        if not fits:
            to_merge.append(write)
            continue
        tail += points
        if len(tail) >= _TAIL_BYTES:
            body = db.execute("SELECT points FROM bodies WHERE id = ? AND name = ?", (key, column)).fetchone()
            db.execute(_PUT_BODY, (key, column, (body[0] + tail if body else tail)[-size * POINT.itemsize :]))
            tail = b""
        tails[key, column] = last, size, tail
        rows.append((key, column, last, size, _blob(tail)))
    db.executemany(_PUT_TAIL, rows)
    _create(db, created)
    _touch(db, [row[0] for row in rows], for_sweep)
    return Appended(to_merge, len(created))


def _create(db: sqlite3.Connection, ids: Sequence[str]) -> None:
    if ids:
        revision = _blob(2 * new_write_id())
        db.executemany("INSERT INTO series VALUES (?, ?, NULL)", [(key, revision) for key in ids])
        _add_to_count(db, len(ids))


def _touch(db: sqlite3.Connection, ids: Sequence[str], for_sweep: bool) -> None:
    query = f"UPDATE series SET stamp = CAST(substr(stamp, 1, {WRITE_ID_BYTES}) || ? AS BLOB) WHERE id IN ({{}})"
    _for_ids(db, query, ids, new_write_id())
    if for_sweep:
        _mark_changed(db, ids)


def _mark_changed(db: sqlite3.Connection, ids: Sequence[str]) -> None:
    _for_ids(db, "INSERT OR IGNORE INTO changed SELECT id FROM series WHERE id IN ({})", ids)


def _for_ids(db: sqlite3.Connection, query: str, ids: Sequence[str], *args: str | bytes) -> list[Any]:
    """The ids go in the place of `{}`, after the other arguments."""
    rows = []
    for first in range(0, len(ids), _ROWS_PER_QUERY):
        some = ids[first : first + _ROWS_PER_QUERY]
        rows += db.execute(query.format(",".join("?" * len(some))), (*args, *some)).fetchall()
    return rows


def _revisions(db: sqlite3.Connection, ids: Sequence[str]) -> dict[str, bytes]:
    return dict(_for_ids(db, "SELECT id, stamp FROM series WHERE id IN ({})", ids))


def _setting(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute("SELECT total(value) FROM settings WHERE name = ?", [name]).fetchone()[0])


def _add_to_count(db: sqlite3.Connection, series: int) -> None:
    db.execute(
        "INSERT INTO settings VALUES ('series', ?) ON CONFLICT DO UPDATE SET value = value + excluded.value", [series]
    )
