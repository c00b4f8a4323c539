"""The embedded store: one SQLite file, which several workers on one machine may share."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any

import orjson

from forecast_core.table import POINT
from service.stores.contract import (
    MEMO_KEY_BYTES,
    REVISION_BYTES,
    VALUE,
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
from service.stores.sqlite_link import SqliteLink

_ROWS_PER_QUERY = 1000
_TAIL_BYTES = 16 * POINT.itemsize
_NO_FEATURES = b"{}"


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
        revision, applied = new_revision(), []
        async with self._link.writing() as db:
            stamps = _stamps(db, [replacement.series_id.encode() for replacement in replacements])
            for series_id, basis, catalog, columns in replacements:
                key = series_id.encode()
                applied.append(stamps.get(key) == (basis.stamp if basis else None))
                if applied[-1]:
                    _touch(db, [(key, stamps.get(key), orjson.dumps(catalog))], revision, True)
                    for column, points in columns.items():
                        tail = key, column, time_at(points, -1), column_capacity(column, capacity), b""
                        db.execute("REPLACE INTO tails VALUES (?, ?, ?, ?, ?)", tail)
                        db.execute("REPLACE INTO bodies VALUES (?, ?, ?)", (key, column, points))
        return applied

    async def read(self, series_ids: Sequence[str], columns: Sequence[str]) -> Found:
        keys = [series_id.encode() for series_id in series_ids]
        points: dict[str, Sequence[bytes]] = {}
        with self._link.reading() as db:
            rows = _select(db, "SELECT id, stamp, catalog, memo FROM series LEFT JOIN memos USING (id)", keys)
            query = "SELECT id, capacity, bodies.points, tails.points FROM tails LEFT JOIN bodies USING (id, name)"
            for column in columns:
                parts = _select(db, query, keys, "AND name = ?", column)
                held = {key: ((body or b"") + tail)[-size * POINT.itemsize :] for key, size, body, tail in parts}
                points[column] = [held.get(key, b"") for key in keys]
        known = {row[0]: row for row in rows}
        rows = [known.get(key, (key, b"", _NO_FEATURES, None)) for key in keys]
        catalogs = [orjson.loads(row[2]) for row in rows]
        return Found(series_ids, [row[1] for row in rows], catalogs, points, [row[3] or b"" for row in rows])

    async def delete(self, series_id: str, basis: Stored) -> bool:
        key = series_id.encode()
        async with self._link.writing() as db:
            if _stamps(db, [key]).get(key) != basis.stamp:
                return False
            for table in ("series", "tails", "bodies", "changed", "memos", "ranks"):
                db.execute(f"DELETE FROM {table} WHERE id = ?", [key])
            _add_to_count(db, -1)
        return True

    async def save_memos(self, updates: Sequence[MemoUpdate]) -> list[bool]:
        keys = [update[0].encode() for update in updates]
        query = f"SELECT id, stamp, substr(memo, 1, {MEMO_KEY_BYTES}) FROM series LEFT JOIN memos USING (id)"
        saved, memos, ranks, overtaken = [], [], [], []
        async with self._link.writing(durable=False) as db:
            found = {key: (stamp, memo_key or b"") for key, stamp, memo_key in _select(db, query, keys)}
            for key, (_, memo, replaces, worst, anomalous) in zip(keys, updates, strict=True):
                stamp, memo_key = found.get(key, (b"", b""))
                saved.append(stamp[:REVISION_BYTES] == memo[:REVISION_BYTES] and memo_key == replaces)
                if saved[-1]:
                    found[key] = stamp, memo[:MEMO_KEY_BYTES]
                    memos.append((key, memo))
                    scores = ("worst", worst), ("anomalous", anomalous)
                    ranks += [(key, ranking, score) for ranking, score in scores if score >= 0]
                elif memo_key:
                    overtaken.append((key,))
            db.executemany("INSERT OR IGNORE INTO changed VALUES (?)", overtaken)
            db.executemany("INSERT INTO memos VALUES (?, ?) ON CONFLICT DO UPDATE SET memo = excluded.memo", memos)
            db.executemany("REPLACE INTO ranks VALUES (?, ?, ?)", ranks)
        return saved

    async def claim_changed(self, at_a_time: int) -> AsyncIterator[list[str]]:
        after = b""
        query = "DELETE FROM changed WHERE id IN (SELECT id FROM changed WHERE id > ? ORDER BY id LIMIT ?) RETURNING id"
        while True:
            async with self._link.writing(durable=False) as db:
                keys = sorted(key for (key,) in db.execute(query, (after, at_a_time)))
            yield [key.decode() for key in keys]
            if len(keys) < at_a_time:
                return
            after = keys[-1]

    async def list_series(self, prefix: str, after: str, limit: int) -> list[str]:
        start = max(prefix.encode(), after.encode() + b"\0")
        query = "SELECT id FROM series WHERE id >= ? AND id < ? ORDER BY id LIMIT ?"
        with self._link.reading() as db:
            return [key.decode() for (key,) in db.execute(query, (start, prefix.encode() + b"\xff", limit))]

    async def count_series(self) -> int:
        with self._link.reading() as db:
            return _setting(db, "series")

    async def top(self, ranking: Ranking, limit: int) -> list[tuple[str, float]]:
        query = "SELECT id, score FROM ranks WHERE ranking = ? AND score > 0 ORDER BY score DESC LIMIT ?"
        with self._link.reading() as db:
            return [(key.decode(), score) for key, score in db.execute(query, (ranking, limit))]


def _append(
    db: sqlite3.Connection, runs: Sequence[Run], capacity: int, room: int, for_sweep: bool
) -> tuple[list[int], int]:
    keys = [run[0].encode() for run in runs]
    series, tails = {}, {}
    query = "SELECT id, stamp, catalog, name, newest, capacity, points FROM series JOIN tails USING (id)"
    for key, stamp, catalog, name, *tail in _select(db, query, keys):
        series[key], tails[key, name] = (key, stamp, catalog), tail

    refused, created, touched, rows = [], 0, {}, []
    for index, (key, (_, column, points, texts)) in enumerate(zip(keys, runs, strict=True)):
        size, first, last = column_capacity(column, capacity), time_at(points, 0), time_at(points, -1)
        fits = len(points) <= size * POINT.itemsize
        if key not in series and column == VALUE and fits and created < room:
            series[key], tails[key, VALUE] = (key, None, _NO_FEATURES), [first - 1, size, b""]
            created += 1
        newest, tail_size, tail = tails.get((key, column), (0, 0, b""))
        fits = fits and tail_size == size and first > newest
        if fits and column != VALUE:
            is_ahead = last > tails.get((key, VALUE), [last])[0]
            fits = not is_ahead and all(token.encode() in series[key][2] for token in texts.split())
        if not fits:
            refused.append(index)
            continue
        tail += points
        if len(tail) >= _TAIL_BYTES:
            (body,) = db.execute("SELECT points FROM bodies WHERE id = ? AND name = ?", (key, column)).fetchone() or [
                b""
            ]
            query = "INSERT INTO bodies VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET points = excluded.points"
            db.execute(query, (key, column, (body + tail)[-size * POINT.itemsize :]))
            tail = b""
        tails[key, column], touched[key] = [last, size, tail], series[key]
        rows.append((key, column, last, size, tail))
    db.executemany("REPLACE INTO tails VALUES (?, ?, ?, ?, ?)", rows)
    _touch(db, touched.values(), new_revision(), for_sweep)
    return refused, created


def _touch(
    db: sqlite3.Connection, series: Collection[tuple[bytes, bytes | None, bytes]], revision: bytes, for_sweep: bool
) -> None:
    """Gives each series (its id, its stamp unless it is new, its catalog) the revision."""
    rows = [(key, (stamp or revision)[:REVISION_BYTES] + revision, catalog) for key, stamp, catalog in series]
    db.executemany("REPLACE INTO series VALUES (?, ?, ?)", rows)
    if for_sweep:
        db.executemany("INSERT OR IGNORE INTO changed VALUES (?)", [row[:1] for row in rows])
    if created := sum(stamp is None for _, stamp, _ in series):
        _add_to_count(db, created)


def _select(db: sqlite3.Connection, query: str, keys: Sequence[bytes], also: str = "", *args: str) -> list[Any]:
    rows = []
    for first in range(0, len(keys), _ROWS_PER_QUERY):
        some = keys[first : first + _ROWS_PER_QUERY]
        rows += db.execute(f"{query} WHERE id IN ({'?,' * (len(some) - 1)}?) {also}", (*some, *args)).fetchall()
    return rows


def _stamps(db: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    return dict(_select(db, "SELECT id, stamp FROM series", keys))


def _setting(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute("SELECT total(value) FROM settings WHERE name = ?", [name]).fetchone()[0])


def _add_to_count(db: sqlite3.Connection, series: int) -> None:
    db.execute(
        "INSERT INTO settings VALUES ('series', ?) ON CONFLICT DO UPDATE SET value = value + excluded.value", [series]
    )
