"""The embedded store: one SQLite file, which several workers on one machine may share."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from itertools import compress
from typing import Any

import orjson

from rollcast_core.table import POINT, VALUE
from rollcast_service.stores.contract import (
    SCORECARD_ID_BYTES,
    WRITE_ID_BYTES,
    Appended,
    CacheUpdate,
    Catalog,
    ColumnWrite,
    Edit,
    Ranking,
    Replacement,
    SeriesBatch,
    Store,
    StoredSeries,
    column_limit,
    new_write_id,
    require_readable,
    time_at,
    written_at,
)
from rollcast_service.stores.sqlite.database import Database
from rollcast_service.stores.sqlite.migration import migrate
from rollcast_service.stores.sqlite.schema import SERIES_TABLES, stored_format

_ROWS_PER_QUERY = 1000
_TAIL_BYTES = 16 * POINT.itemsize
_PUT_BODY = "INSERT INTO bodies VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET points = excluded.points"
_PUT_COLUMN = "REPLACE INTO columns VALUES (?, ?, ?, ?, ?)"
_PUT_HISTORY = "INSERT INTO histories VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET history = excluded.history"
_PUT_SCORECARD = "INSERT INTO scorecards VALUES (?, ?) ON CONFLICT DO UPDATE SET scorecard = excluded.scorecard"
_PUT_CACHE_ENTRY = "INSERT INTO cache_entries VALUES (?, ?) ON CONFLICT DO UPDATE SET entry = excluded.entry"

_blob = bytearray  # sqlite3 binds it at once, where for bytes it first searches for an adapter


class SqliteStore(Store):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def aclose(self) -> None:
        await self._database.close()

    async def check_readable(self) -> None:
        await self.count_series()

    async def check_writable(self) -> None:
        async with self._database.writing(durable=False) as db:
            db.execute("REPLACE INTO settings VALUES ('probe', random())")

    async def check_durable(self) -> None:
        """It always is."""

    async def migrate(self, zone: str) -> None:
        await migrate(self._database, zone)

    async def read_settings(self) -> dict[str, str]:
        with self._database.reading() as db:
            require_readable(stored_format(db), str(self._database.path))
            return _settings(db)

    async def swap_setting(self, name: str, old: str | None, new: str | None) -> bool:
        async with self._database.writing() as db:
            if _settings(db).get(name) != old:
                return False
            db.execute("DELETE FROM settings WHERE name = ?", [name])
            if new is not None:
                db.execute("INSERT INTO settings VALUES (?, ?)", (name, new))
        return True

    async def append(
        self, writes: Sequence[ColumnWrite], capacity: int, room: int, for_sweep: bool, zone: str
    ) -> Appended:
        to_merge: list[ColumnWrite] = []
        created = 0
        async with self._database.writing() as db:
            for first in range(0, len(writes), _ROWS_PER_QUERY):
                some = writes[first : first + _ROWS_PER_QUERY]
                left, new = _append(db, some, capacity, room - created, for_sweep, zone)
                to_merge += left
                created += new
                await asyncio.sleep(0)
        return Appended(to_merge, created)

    async def replace(self, replacements: Sequence[Replacement], zone: str) -> list[bool]:
        async with self._database.writing() as db:
            revisions = _revisions(db, [replacement.series_id for replacement in replacements])
            applied = [revisions.get(key) == (basis.revision if basis else None) for key, basis, _, _ in replacements]
            due = list(compress(replacements, applied))
            _create(db, [key for key, basis, _, _ in due if not basis], zone)
            recatalogued = (one for one in due if one.catalog != (one.basis.catalog if one.basis else {}))
            catalogs = [(orjson.dumps(one.catalog), one.series_id) for one in recatalogued]
            db.executemany("UPDATE series SET catalog = ? WHERE id = ?", catalogs)
            _edit(db, {(one.series_id, column): edit for one in due for column, edit in one.columns.items()})
            _touch(db, [one.series_id for one in due], for_sweep=True)
        return applied

    async def read(self, series_ids: Sequence[str], columns: Sequence[str], with_history: bool = False) -> SeriesBatch:
        points, histories = dict[str, Sequence[bytes]](), dict[str, Sequence[bytes]]()
        with self._database.reading() as db:
            query = """SELECT id, revision, zone, catalog, entry FROM series LEFT JOIN cache_entries USING (id)
                WHERE id IN ({})"""
            known = {row[0]: row for row in _for_ids(db, query, series_ids)}
            query = "SELECT id, scorecard FROM scorecards WHERE id IN ({})"
            scorecards = dict(_for_ids(db, query, series_ids if columns else ()))
            for column in columns:
                held = _points(db, series_ids, column)
                points[column] = [held.get(key, b"") for key in series_ids]
                if with_history:
                    held = _histories(db, series_ids, column)
                    histories[column] = [held.get(key, b"") for key in series_ids]
        rows = [known.get(key, (key, b"", "", None, None)) for key in series_ids]
        return SeriesBatch(
            series_ids,
            revisions=[row[1] for row in rows],
            zones=[row[2] for row in rows],
            catalogs=[_catalog(row[3]) for row in rows],
            columns=points,
            cache_entries=[row[4] or b"" for row in rows],
            scorecards=[scorecards.get(key, b"") for key in series_ids],
            histories=histories,
        )

    async def read_each(self, columns: Mapping[str, Sequence[str]], with_history: bool) -> list[StoredSeries | None]:
        with self._database.reading() as db:
            rows = _for_ids(db, "SELECT id, revision, zone, catalog FROM series WHERE id IN ({})", list(columns))
            found = {key: StoredSeries(revision, zone, _catalog(text), {}, {}) for key, revision, zone, text in rows}
            ids_by_column: defaultdict[str, list[str]] = defaultdict(list)
            for key in found:
                for column in columns[key]:
                    ids_by_column[column].append(key)
            for column, ids in ids_by_column.items():
                for key, points in _points(db, ids, column).items():
                    found[key].columns[column] = points
                for key, history in _histories(db, ids if with_history else (), column).items():
                    found[key].histories[column] = history
        return [found.get(key) for key in columns]

    async def read_newest_times(self, series_ids: Sequence[str]) -> list[dict[str, int]]:
        found: defaultdict[str, dict[str, int]] = defaultdict(dict)
        with self._database.reading() as db:
            query = "SELECT id, name, newest FROM columns WHERE name != ? AND id IN ({})"
            for key, name, newest in _for_ids(db, query, series_ids, VALUE):
                found[key][name] = newest
        return [found[key] for key in series_ids]

    async def delete_each(self, bases: Mapping[str, StoredSeries]) -> list[bool]:
        async with self._database.writing() as db:
            revisions = _revisions(db, list(bases))
            applied = [revisions.get(key) == basis.revision for key, basis in bases.items()]
            ids = list(compress(bases, applied))
            for table in SERIES_TABLES:
                _for_ids(db, f"DELETE FROM {table} WHERE id IN ({{}})", ids)
            _add_to_count(db, -len(ids))
        return applied

    async def find_idle(self, written_before: int, at_a_time: int) -> AsyncIterator[list[str]]:
        after, query = "", "SELECT id, revision FROM series WHERE id > ? ORDER BY id LIMIT ?"
        while True:
            with self._database.reading() as db:
                rows = db.execute(query, (after, at_a_time)).fetchall()
            yield [key for key, revision in rows if written_at(revision) < written_before]
            if len(rows) < at_a_time:
                return
            after = rows[-1][0]

    async def save_cache(self, updates: Sequence[CacheUpdate]) -> list[bool]:
        query = f"""SELECT id, revision, substr(scorecard, 1, {SCORECARD_ID_BYTES})
            FROM series LEFT JOIN scorecards USING (id) WHERE id IN ({{}})"""
        taken, entries, scorecards, ranks, overtaken = [], [], [], [], []
        async with self._database.writing(durable=False) as db:
            rows = _for_ids(db, query, [update.series_id for update in updates])
            found = {key: (revision, scorecard_id or b"") for key, revision, scorecard_id in rows}
            for key, entry, scorecard, _, replaces, worst, anomalous in updates:
                revision, scorecard_id = found.get(key, (b"", b""))
                exists = bool(revision) and entry.startswith(revision[:WRITE_ID_BYTES])
                taken.append(exists and (not scorecard or scorecard_id == replaces))
                if not taken[-1]:
                    if exists:
                        overtaken.append(key)
                    continue
                if scorecard:
                    found[key] = revision, scorecard[:SCORECARD_ID_BYTES]
                    scorecards.append((key, _blob(scorecard)))
                if entry.startswith(revision):
                    entries.append((key, _blob(entry)))
                if worst >= 0:
                    ranks.append((key, "worst", worst))
                if anomalous >= 0:
                    ranks.append((key, "anomalous", anomalous))
            _mark_changed(db, overtaken)
            db.executemany(_PUT_SCORECARD, scorecards)
            db.executemany(_PUT_CACHE_ENTRY, entries)
            db.executemany("REPLACE INTO ranks VALUES (?, ?, ?)", ranks)
        return taken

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
            return int(_settings(db).get("series", 0))

    async def top(self, ranking: Ranking, limit: int) -> list[tuple[str, float]]:
        query = "SELECT id, score FROM ranks WHERE ranking = ? AND score > 0 ORDER BY score DESC LIMIT ?"
        with self._database.reading() as db:
            return db.execute(query, (ranking, limit)).fetchall()


def _append(
    db: sqlite3.Connection, writes: Sequence[ColumnWrite], capacity: int, room: int, for_sweep: bool, zone: str
) -> Appended:
    query = "SELECT id, name, newest, folded, tail FROM columns WHERE id IN ({})"
    held = {row[:2]: row[2:] for row in _for_ids(db, query, [write.series_id for write in writes])}
    known = {key for key, _ in held}
    query = "SELECT id, catalog FROM series WHERE id IN ({})"
    catalogs = dict(_for_ids(db, query, [write.series_id for write in writes if write.tokens]))

    to_merge, rows = [], []
    created: list[str] = []
    for write in writes:
        key, column, points, tokens = write
        limit, first = column_limit(key, column, capacity), time_at(points, 0)
        last = time_at(points, -1) if len(points) > POINT.itemsize else first
        if key not in known and column == VALUE and len(points) <= limit * POINT.itemsize and len(created) < room:
            held[key, VALUE] = first - 1, 0, b""
            known.add(key)
            created.append(key)
        newest, folded, tail = held.get((key, column), (first, 0, b""))  # only a merge adds a column
        tail += points
        fits = first > newest and folded + len(tail) // POINT.itemsize <= limit
        if fits and column != VALUE:
            is_ahead = last > held.get((key, VALUE), [last])[0]
            fits = not is_ahead and all(token.encode() in catalogs[key] for token in tokens.split())
        if not fits:
            to_merge.append(write)
            continue
        if len(tail) >= _TAIL_BYTES:
            body = db.execute("SELECT points FROM bodies WHERE id = ? AND name = ?", (key, column)).fetchone()
            db.execute(_PUT_BODY, (key, column, body[0] + tail if body else tail))
            folded, tail = folded + len(tail) // POINT.itemsize, b""
        held[key, column] = last, folded, tail
        rows.append((key, column, last, folded, _blob(tail)))
    db.executemany(_PUT_COLUMN, rows)
    _create(db, created, zone)
    _touch(db, [row[0] for row in rows], for_sweep)
    return Appended(to_merge, len(created))


def _edit(db: sqlite3.Connection, edits: Mapping[tuple[str, str], Edit]) -> None:
    query = "SELECT id, name, folded FROM columns WHERE id IN ({})"
    folded_before = {row[:2]: row[2] for row in _for_ids(db, query, list({key for key, _ in edits}))}
    for column, (points, unchanged, history) in edits.items():
        folded = folded_before.get(column, 0)
        if unchanged < folded or len(points) - folded * POINT.itemsize >= _TAIL_BYTES:
            db.execute(_PUT_BODY, (*column, points))
            folded = len(points) // POINT.itemsize
        db.execute(_PUT_COLUMN, (*column, time_at(points, -1), folded, points[folded * POINT.itemsize :]))
        if history is not None:
            db.execute(_PUT_HISTORY, (*column, history))


def _points(db: sqlite3.Connection, ids: Sequence[str], column: str) -> dict[str, bytes]:
    query = "SELECT id, points, tail FROM columns LEFT JOIN bodies USING (id, name) WHERE name = ? AND id IN ({})"
    return {key: (body or b"") + tail for key, body, tail in _for_ids(db, query, ids, column)}


def _histories(db: sqlite3.Connection, ids: Sequence[str], column: str) -> dict[str, bytes]:
    query = "SELECT id, history FROM histories WHERE name = ? AND id IN ({}) AND length(history)"
    return dict(_for_ids(db, query, ids, column))


def _catalog(text: bytes | None) -> Catalog:
    return orjson.loads(text) if text else {}


def _create(db: sqlite3.Connection, ids: Sequence[str], zone: str) -> None:
    if ids:
        revision = _blob(2 * new_write_id())
        db.executemany("INSERT INTO series VALUES (?, ?, ?, NULL)", [(key, revision, zone) for key in ids])
        _add_to_count(db, len(ids))


def _touch(db: sqlite3.Connection, ids: Sequence[str], for_sweep: bool) -> None:
    query = f"UPDATE series SET revision = CAST(substr(revision, 1, {WRITE_ID_BYTES}) || ? AS BLOB) WHERE id IN ({{}})"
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
    return dict(_for_ids(db, "SELECT id, revision FROM series WHERE id IN ({})", ids))


def _settings(db: sqlite3.Connection) -> dict[str, str]:
    return {name: str(value) for name, value in db.execute("SELECT name, value FROM settings")}


def _add_to_count(db: sqlite3.Connection, series: int) -> None:
    db.execute(
        "INSERT INTO settings VALUES ('series', ?) ON CONFLICT DO UPDATE SET value = value + excluded.value", [series]
    )
