"""The store on Redis 7 or later, Valkey, or a cluster of either. No call is made for a single point or request."""

import heapq
import random
import struct
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import Any

from rollcast_core.table import VALUE
from rollcast_service.stores.contract import (
    PACKED_POINT,
    REVISION_BYTES,
    STORE_FORMAT,
    Appended,
    CacheUpdate,
    ColumnWrite,
    Ranking,
    Replacement,
    SeriesBatch,
    Store,
    StoredSeries,
    column_limit,
    new_write_id,
    require_readable,
)
from rollcast_service.stores.redis import layout
from rollcast_service.stores.redis.connection import Argument, PartitionMovedError, RedisConnection
from rollcast_service.stores.redis.durability import require_durable
from rollcast_service.stores.redis.layout import Keyspace, column_token, history_kind, points_kind
from rollcast_service.stores.redis.migration import migrate

# Estimates, in the units of `WORK_PER_CALL`.
_BYTES_PER_WORK = 1024
_WORK_TO_READ_KEY = 2
_WORK_TO_READ_HISTORY = 8
_WORK_TO_WRITE_KEY = 4

_short, _long = struct.Struct("<H").pack, struct.Struct("<I").pack
_write_head = struct.Struct("<8sIB").pack
_update_head = struct.Struct("<IddB").pack


class RedisStore(Store):
    def __init__(self, redis: RedisConnection, keys: Keyspace) -> None:
        self._redis, self._keys = redis, keys

    async def aclose(self) -> None:
        await self._redis.close()

    async def check_readable(self) -> None:
        await self._redis.probe("get_many", self._keys.partitions)

    async def check_writable(self) -> None:
        await self._redis.probe_each_connection("probe", self._keys.partitions)

    async def check_durable(self) -> None:
        await require_durable(self._redis, [*self._keys.partitions, self._keys.settings_partition])

    async def migrate(self, zone: str) -> None:
        await migrate(self, self._redis, self._keys, zone)

    async def read_settings(self) -> dict[str, str]:
        flat = await self._redis.run_in("read_settings", self._keys.settings_partition, self._keys.settings)
        settings = {name.decode(): value.decode() for name, value in zip(flat[::2], flat[1::2], strict=True)}
        require_readable(int(settings.get("format", STORE_FORMAT)), self._redis.address)
        return settings

    async def swap_setting(self, name: str, old: str | None, new: str | None) -> bool:
        arguments = self._keys.settings, STORE_FORMAT, name, old or "", new or ""
        return bool(await self._redis.run_in("swap_setting", self._keys.settings_partition, *arguments))

    async def append(
        self, writes: Sequence[ColumnWrite], capacity: int, room: int, for_sweep: bool, zone: str
    ) -> Appended:
        ids, partitions = self._keys.locate([write.series_id for write in writes])
        created = 0
        to_merge: list[ColumnWrite] = []
        value_token, no_texts = column_token(VALUE), _short(0) + _long(0)

        async def call(rows: Sequence[int]) -> Sequence[int]:
            nonlocal created
            fields: list[bytes] = []
            for row in rows:
                series_id, column, points, texts = writes[row]
                token, middle = value_token, no_texts
                if column:
                    name = column.encode()
                    token, middle = column_token(column), _short(len(name)) + name + _long(len(texts)) + texts.encode()
                head = _write_head(token, column_limit(series_id, column, capacity), len(partitions[row]))
                fields += (head, partitions[row], _short(len(ids[row])), ids[row], middle, _long(len(points)), points)
            # A write id for each call, since a series' columns may be spread over two, with a read in between.
            arguments = b"".join(fields), new_write_id(), room * len(rows) // len(writes), int(for_sweep), zone
            reply = await self._redis.run("append", [partitions[row] for row in rows], *arguments)
            created += reply[0]
            to_merge.extend([writes[rows[index]] for index in reply[1:]])
            return rows

        await self._redis.scatter(partitions, [1 + len(write.points) // _BYTES_PER_WORK for write in writes], call)
        return Appended(to_merge, created)

    async def replace(self, replacements: Sequence[Replacement], zone: str) -> list[bool]:
        ids, partitions = self._keys.locate([replacement.series_id for replacement in replacements])
        write_id, work = new_write_id(), []
        records: list[list[Argument]] = []
        for replacement, series_id, partition in zip(replacements, ids, partitions, strict=True):
            expected = replacement.basis.revision[:REVISION_BYTES] if replacement.basis else b""
            state, patches = layout.next_state(replacement, write_id, zone)
            records.append([partition, series_id, expected, state, len(patches)])
            for patch in patches:
                records[-1] += patch
            size = len(state) + sum(len(patch.points) + len(patch.history) for patch in patches)
            work.append(_WORK_TO_WRITE_KEY * (1 + len(patches)) + size // _BYTES_PER_WORK)
        return await self._run_on_records("replace", partitions, work, records)

    async def read(self, series_ids: Sequence[str], columns: Sequence[str], with_history: bool = False) -> SeriesBatch:
        ids, partitions = self._keys.locate(series_ids)
        kinds = [layout.STATE, layout.CACHE_ENTRY]
        if columns:
            kinds += (layout.SCORECARD, *map(points_kind, columns), *map(history_kind, columns if with_history else ()))

        async def call(rows: Sequence[int]) -> list[tuple[bytes, ...]]:
            keys = [partitions[row] + kind + ids[row] for row in rows for kind in kinds]
            values = iter(await self._redis.get_many([partitions[row] for row in rows], keys))
            return list(zip(*[values] * len(kinds), strict=True))

        by_series = await self._redis.scatter(partitions, [_WORK_TO_READ_KEY * len(kinds)] * len(ids), call)
        nothing = (b"",) * len(kinds)  # for a series with no state, whatever other keys it has left
        by_series = [values if values[0] else nothing for values in by_series]
        states, entries, *others = zip(*by_series, strict=True) if by_series else [()] * len(kinds)
        scorecards, *strings = others or [(b"",) * len(ids)]
        points: dict[str, Sequence[bytes]] = {
            name: layout.points_in(name, states, some) for name, some in zip(columns, strings, strict=False)
        }
        histories = dict[str, Sequence[bytes]](zip(columns, strings[len(columns) :], strict=False))
        zones, catalogs = layout.zones_and_catalogs(states)
        return SeriesBatch(series_ids, states, zones, catalogs, points, entries, scorecards, histories)

    async def read_each(self, columns: Mapping[str, Sequence[str]], with_history: bool) -> list[StoredSeries | None]:
        ids, partitions = self._keys.locate(columns)
        names = list(columns.values())
        kinds = [
            [layout.STATE, *map(points_kind, some), *map(history_kind, some if with_history else ())] for some in names
        ]

        async def call(rows: Sequence[int]) -> list[StoredSeries | None]:
            keys = [partitions[row] + kind + ids[row] for row in rows for kind in kinds[row]]
            values = iter(await self._redis.get_many([partitions[row] for row in rows], keys))
            return [_stored_series(names[row], *islice(values, len(kinds[row]))) for row in rows]

        per_column = _WORK_TO_READ_KEY + (_WORK_TO_READ_HISTORY if with_history else 0)
        work = [_WORK_TO_READ_KEY + per_column * len(some) for some in names]
        return list(await self._redis.scatter(partitions, work, call))

    async def read_newest_times(self, series_ids: Sequence[str]) -> list[dict[str, int]]:
        batch = await self.read(series_ids, ())
        return [
            {name: int(layout.entry_in(state, name).newest) for name in catalog}
            for state, catalog in zip(batch.revisions, batch.catalogs, strict=True)
        ]

    async def delete_each(self, bases: Mapping[str, StoredSeries]) -> list[bool]:
        ids, partitions = self._keys.locate(bases)
        records: list[list[Argument]] = [
            [partition, series_id, basis.revision[:REVISION_BYTES], len(basis.catalog), *basis.catalog]
            for partition, series_id, basis in zip(partitions, ids, bases.values(), strict=True)
        ]
        work = [_WORK_TO_WRITE_KEY * (2 + len(basis.catalog)) for basis in bases.values()]
        return await self._run_on_records("delete", partitions, work, records)

    async def find_idle(self, written_before: int, at_a_time: int) -> AsyncIterator[list[str]]:
        for left in self._partitions_by_node():
            start = b"-"
            with suppress(PartitionMovedError):  # the next pass takes the rest
                while left:
                    arguments = b" ".join(left), start, at_a_time, written_before
                    finished, start, *ids = await self._redis.run("find_idle", left, *arguments)
                    del left[:finished]
                    yield [series_id.decode() for series_id in ids]

    async def save_cache(self, updates: Sequence[CacheUpdate]) -> list[bool]:
        ids, partitions = self._keys.locate([update.series_id for update in updates])

        async def call(rows: Sequence[int]) -> list[bool]:
            fields: list[bytes] = []
            # Lua hashes every string that it makes, so these go apart and are never cut out of a longer one.
            strings: list[bytes] = []
            for row in rows:
                _, entry, scorecard, changed_bytes, replaces, worst, anomalous = updates[row]
                fields += (_update_head(len(scorecard), worst, anomalous, len(replaces)), replaces)
                fields += (_short(len(partitions[row])), partitions[row], _short(len(ids[row])), ids[row])
                strings += (entry, scorecard[:changed_bytes] if replaces else scorecard)
            reply = await self._redis.run("save_cache", [partitions[row] for row in rows], b"".join(fields), *strings)
            return list(map(bool, reply))

        work = [2 * _WORK_TO_WRITE_KEY + len(update.entry) // _BYTES_PER_WORK for update in updates]
        return list(await self._redis.scatter(partitions, work, call))

    async def claim_changed(self, at_a_time: int) -> AsyncIterator[list[str]]:
        for left in self._partitions_by_node():
            with suppress(PartitionMovedError):  # the next pass takes the rest
                while left:
                    emptied, *ids = await self._redis.run("claim", left, b" ".join(left), at_a_time)
                    del left[:emptied]
                    yield [series_id.decode() for series_id in ids]

    async def list_series(self, prefix: str, after: str, limit: int) -> list[str]:
        start = b"(" + after.encode() if after >= prefix else b"[" + prefix.encode()
        end, share = b"(" + prefix.encode() + b"\xff", limit // 64 + 8
        found: list[bytes] = []
        while len(found) < limit:
            pages = await self._on_each_partition("ZRANGEBYLEX", "ids", start, end, "LIMIT", 0, share)
            # Beyond the end of a full page, that partition may hold ids which were not fetched.
            certain = min((page[-1] for page in pages if len(page) == share), default=b"\xff")
            found += sorted(series_id for page in pages for series_id in page if series_id <= certain)
            if certain == b"\xff":
                break
            start = b"(" + certain
        return [series_id.decode() for series_id in found[:limit]]

    async def count_series(self) -> int:
        return sum(await self._on_each_partition("ZCARD", "ids"))

    async def top(self, ranking: Ranking, limit: int) -> list[tuple[str, float]]:
        pages = await self._on_each_partition("ZRANGE", ranking, 0, limit - 1, "REV", "WITHSCORES")
        flat = list(chain.from_iterable(pages))
        best = heapq.nlargest(limit, zip(map(float, flat[1::2]), flat[::2], strict=True))
        return [(series_id.decode(), score) for score, series_id in best]

    def _partitions_by_node(self) -> list[list[bytes]]:
        """In a random order, so that replicas start apart and no partition is always last."""
        partitions = random.sample(self._keys.partitions, len(self._keys.partitions))
        return [[partitions[row] for row in rows] for rows in self._redis.by_node(partitions)]

    async def _run_on_records(
        self, script: str, partitions: Sequence[bytes], work: Sequence[int], records: Sequence[Sequence[Argument]]
    ) -> list[bool]:
        async def call(rows: Sequence[int]) -> list[bool]:
            arguments = chain.from_iterable(records[row] for row in rows)
            return list(map(bool, await self._redis.run(script, [partitions[row] for row in rows], *arguments)))

        return list(await self._redis.scatter(partitions, work, call))

    async def _on_each_partition(self, command: str, index: str, *args: Argument) -> Sequence[Any]:
        partitions = self._keys.partitions

        async def call(rows: Sequence[int]) -> Any:
            some = [partitions[row] for row in rows]
            return await self._redis.run("each_partition", some, b" ".join(some), command, index, *args)

        return await self._redis.scatter(partitions, [1] * len(partitions), call)


def _stored_series(columns: Sequence[str], state: bytes, *strings: bytes) -> StoredSeries | None:
    """The strings are those of the columns, and then perhaps of their histories."""
    if not state:
        return None
    [zone], [catalog] = layout.zones_and_catalogs([state])
    series = StoredSeries(state, zone, catalog, {}, {})
    for column, string, history in zip_longest(columns, strings[: len(columns)], strings[len(columns) :]):
        if length := layout.entry_in(state, column).length:
            if string:
                series.columns[column] = string[: length * PACKED_POINT.size]
            if history:
                series.histories[column] = history
    return series
