"""The embedded store: one SQLite file, which several workers on one machine may share."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from itertools import compress
from typing import Any

import orjson

from rollcast_core.table import POINT
from rollcast_service.stores.contract import (
    MEMO_KEY_BYTES,
    REVISION_BYTES,
    VALUE,
    Catalog,
    Found,
    MemoUpdate,
    Ranking,
    Replacement,
    Run,
    Store,
    Stored,
    column_capacity,
    new_revision,
    time_at,
)
from rollcast_service.stores.sqlite.database import SqliteLink

_ROWS_PER_QUERY = 1000
_TAIL_BYTES = 16 * POINT.itemsize
_PUT_BODY = "INSERT INTO bodies VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET points = excluded.points"
_PUT_TAIL = "REPLACE INTO tails VALUES (?, ?, ?, ?, ?)"

_blob = bytearray  # sqlite3 binds it at once, where for bytes it first searches for an adapter


class SqliteStore(Store):
    def __init__(self, link: SqliteLink) -> None:
        self._link = link

    async def close(self) -> None:
        await self._link.close()

    async def check_writable(self) -> None:
        async with self._link.writing(durable=False) as db:
            db.execute("REPLACE INTO settings VALUES ('probe', random())")

    async def settle_capacity(self, at_least: int, lower: bool = False) -> int:
        with self._link.reading() as db:
            capacity = _setting(db, "capacity")
        if capacity < at_least or lower:
            async with self._link.writing() as db:
                capacity = at_least if lower else max(at_least, _setting(db, "capacity"))
                db.execute("REPLACE INTO settings VALUES ('capacity', ?)", [capacity])
        return capacity

    async def append(self, runs: Sequence[Run], capacity: int, room: int, for_sweep: bool) -> tuple[list[int], int]:
        refused: list[int] = []
        created = 0
        async with self._link.writing() as db:
            for first in range(0, len(runs), _ROWS_PER_QUERY):
                left, new = _append(db, runs[first : first + _ROWS_PER_QUERY], capacity, room - created, for_sweep)
                refused += (first + index for index in left)
                created += new
                await asyncio.sleep(0)
        return refused, created

    async def replace(self, replacements: Sequence[Replacement], capacity: int) -> list[bool]:
        async with self._link.writing() as db:
            stamps = _stamps(db, [replacement.series_id for replacement in replacements])
            applied = [stamps.get(key) == (basis.stamp if basis else None) for key, basis, _, _ in replacements]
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

    async def read(self, series_ids: Sequence[str], columns: Sequence[str]) -> Found:
        points: dict[str, Sequence[bytes]] = {}
        with self._link.reading() as db:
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
        return Found(series_ids, [row[1] for row in rows], catalogs, points, [row[3] or b"" for row in rows])

    async def delete(self, series_id: str, basis: Stored) -> bool:
        async with self._link.writing() as db:
            if _stamps(db, [series_id]).get(series_id) != basis.stamp:
                return False
            for table in ("series", "tails", "bodies", "changed", "memos", "ranks"):
                db.execute(f"DELETE FROM {table} WHERE id = ?", [series_id])
            _add_to_count(db, -1)
        return True

    async def save_memos(self, updates: Sequence[MemoUpdate]) -> list[bool]:
        query = f"""SELECT id, stamp, substr(memo, 1, {MEMO_KEY_BYTES}) FROM series LEFT JOIN memos USING (id)
            WHERE id IN ({{}})"""
        saved, memos, ranks, overtaken = [], [], [], []
        async with self._link.writing(durable=False) as db:
            rows = _for_ids(db, query, [update[0] for update in updates])
            found = {key: (stamp, memo_key or b"") for key, stamp, memo_key in rows}
            for key, memo, _, replaces, worst, anomalous in updates:
                stamp, memo_key = found.get(key, (b"", b""))
                saved.append(stamp[:REVISION_BYTES] == memo[:REVISION_BYTES] and memo_key == replaces)
                if saved[-1]:
                    found[key] = stamp, memo[:MEMO_KEY_BYTES]
                    memos.append((key, _blob(memo)))
                    if worst >= 0:
                        ranks.append((key, "worst", worst))
                    if anomalous >= 0:
                        ranks.append((key, "anomalous", anomalous))
                elif memo_key:
                    overtaken.append(key)
            _mark_changed(db, overtaken)
            db.executemany("INSERT INTO memos VALUES (?, ?) ON CONFLICT DO UPDATE SET memo = excluded.memo", memos)
            db.executemany("REPLACE INTO ranks VALUES (?, ?, ?)", ranks)
        return saved

    async def claim_changed(self, at_a_time: int) -> AsyncIterator[list[str]]:
        after = ""
        query = "DELETE FROM changed WHERE id IN (SELECT id FROM changed WHERE id > ? ORDER BY id LIMIT ?) RETURNING id"
        while True:
            async with self._link.writing(durable=False) as db:
                ids = sorted(key for (key,) in db.execute(query, (after, at_a_time)))
            yield ids
            if len(ids) < at_a_time:
                return
            after = ids[-1]

    async def list_series(self, prefix: str, after: str, limit: int) -> list[str]:
        query = "SELECT id FROM series WHERE id >= ? AND id < CAST(? AS TEXT) ORDER BY id LIMIT ?"
        bounds = max(prefix, f"{after}\0"), prefix.encode() + b"\xff"
        with self._link.reading() as db:
            return [key for (key,) in db.execute(query, (*bounds, limit))]

    async def count_series(self) -> int:
        with self._link.reading() as db:
            return _setting(db, "series")

    async def top(self, ranking: Ranking, limit: int) -> list[tuple[str, float]]:
        query = "SELECT id, score FROM ranks WHERE ranking = ? AND score > 0 ORDER BY score DESC LIMIT ?"
        with self._link.reading() as db:
            return db.execute(query, (ranking, limit)).fetchall()


def _append(
    db: sqlite3.Connection, runs: Sequence[Run], capacity: int, room: int, for_sweep: bool
) -> tuple[list[int], int]:
    query = "SELECT id, name, newest, capacity, points FROM tails WHERE id IN ({})"
    tails = {row[:2]: row[2:] for row in _for_ids(db, query, [run[0] for run in runs])}
    with_tails = {key for key, _ in tails}
    query = "SELECT id, catalog FROM series WHERE id IN ({})"
    catalogs = dict(_for_ids(db, query, [run[0] for run in runs if run[3]]))

    refused, rows = [], []
    created: list[str] = []
    for index, (key, column, points, texts) in enumerate(runs):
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
            fits = not is_ahead and all(token.encode() in catalogs[key] for token in texts.split())
        if not fits:
            refused.append(index)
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
    return refused, len(created)


def _create(db: sqlite3.Connection, ids: Sequence[str]) -> None:
    if ids:
        stamp = _blob(2 * new_revision())
        db.executemany("INSERT INTO series VALUES (?, ?, NULL)", [(key, stamp) for key in ids])
        _add_to_count(db, len(ids))


def _touch(db: sqlite3.Connection, ids: Sequence[str], for_sweep: bool) -> None:
    query = f"UPDATE series SET stamp = CAST(substr(stamp, 1, {REVISION_BYTES}) || ? AS BLOB) WHERE id IN ({{}})"
    _for_ids(db, query, ids, new_revision())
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


def _stamps(db: sqlite3.Connection, ids: Sequence[str]) -> dict[str, bytes]:
    return dict(_for_ids(db, "SELECT id, stamp FROM series WHERE id IN ({})", ids))


def _setting(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute("SELECT total(value) FROM settings WHERE name = ?", [name]).fetchone()[0])


def _add_to_count(db: sqlite3.Connection, series: int) -> None:
    db.execute(
        "INSERT INTO settings VALUES ('series', ?) ON CONFLICT DO UPDATE SET value = value + excluded.value", [series]
    )
