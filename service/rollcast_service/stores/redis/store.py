"""The store on Redis 7 or later, Valkey, or a cluster of either. No call is made for a single point or request."""

import heapq
import random
import struct
from collections.abc import AsyncIterator, Sequence
from itertools import chain
from typing import Any

from rollcast_service.stores.contract import (
    CACHE_KEY_BYTES,
    STORE_FORMAT,
    VALUE,
    Appended,
    CacheUpdate,
    ColumnWrite,
    Ranking,
    Replacement,
    SeriesBatch,
    Store,
    StoredSeries,
    new_write_id,
    require_readable,
)
from rollcast_service.stores.redis import layout
from rollcast_service.stores.redis.connection import RedisConnection
from rollcast_service.stores.redis.layout import PARTITIONS, column_token, locate

# Redis serves nobody else while a script writes.
_COLUMNS_PER_CALL = 2500
_SERIES_PER_CALL = 256

_short, _long = struct.Struct("<H").pack, struct.Struct("<I").pack
_cache_head = struct.Struct(f"<Idd{CACHE_KEY_BYTES}sH").pack


class RedisStore(Store):
    def __init__(self, redis: RedisConnection) -> None:
        self._redis = redis

    async def aclose(self) -> None:
        await self._redis.close()

    async def check_writable(self) -> None:
        for rows in self._redis.by_node():
            await self._redis.run("probe", PARTITIONS[rows[0]])

    async def settle_capacity(self, at_least: int, lower: bool = False) -> int:
        found_format, capacity = await self._redis.run(
            "settle", layout.SETTINGS_KEY, STORE_FORMAT, at_least, int(lower)
        )
        require_readable(found_format, self._redis.address)
        return int(capacity)

    async def append(self, writes: Sequence[ColumnWrite], capacity: int, room: int, for_sweep: bool) -> Appended:
        ids, partitions = locate([write.series_id for write in writes])
        write_id, created = new_write_id(), 0
        to_merge: list[ColumnWrite] = []
        value_token, no_texts = column_token(VALUE), _short(0) + _long(0)

        async def call(rows: Sequence[int]) -> Sequence[int]:
            nonlocal created
            fields: list[bytes] = []
            for row in rows:
                _, column, points, texts = writes[row]
                token, middle = value_token, no_texts
                if column:
                    name = column.encode()
                    token, middle = column_token(column), _short(len(name)) + name + _long(len(texts)) + texts.encode()
                fields += (partitions[row], token, _short(len(ids[row])), ids[row], middle, _long(len(points)), points)
            share = room * len(rows) // len(writes)
            arguments = b"".join(fields), write_id, capacity, share, int(for_sweep)
            reply = await self._redis.run("append", partitions[rows[0]], *arguments)
            created += reply[0]
            to_merge.extend([writes[rows[index]] for index in reply[1:]])
            return rows

        await self._redis.scatter(partitions, _COLUMNS_PER_CALL, call)
        return Appended(to_merge, created)

    async def replace(self, replacements: Sequence[Replacement], capacity: int) -> list[bool]:
        write_id, records = new_write_id(), []
        ids, partitions = locate([replacement.series_id for replacement in replacements])
        for replacement, series_id, partition in zip(replacements, ids, partitions, strict=True):
            expected = replacement.basis.revision if replacement.basis else b""
            state, writes = layout.next_state(replacement, write_id, capacity)
            fields = [partition, _short(len(series_id)), series_id, _long(len(expected)), expected]
            fields += (_long(len(state)), state, _short(len(writes)))
            for column, ring_bytes, offset, points in writes:
                name = column.encode()
                fields += (_short(len(name)), name, _long(ring_bytes), _long(offset), _long(len(points)), points)
            records.append(b"".join(fields))

        async def call(rows: Sequence[int]) -> list[bool]:
            reply = await self._redis.run("replace", partitions[rows[0]], b"".join([records[row] for row in rows]))
            return list(map(bool, reply))

        return list(await self._redis.scatter(partitions, _SERIES_PER_CALL, call))

    async def read(self, series_ids: Sequence[str], columns: Sequence[str]) -> SeriesBatch:
        ids, partitions = locate(series_ids)
        kinds = layout.key_kinds(columns)

        async def call(rows: Sequence[int]) -> list[tuple[bytes, ...]]:
            keys = [partitions[row] + kind + ids[row] for row in rows for kind in kinds]
            values = iter([value or b"" for value in await self._redis.get_many(keys)])
            return list(zip(*[values] * len(kinds), strict=True))

        by_series = await self._redis.scatter(partitions, _SERIES_PER_CALL, call)
        states, entries, *rings = zip(*by_series, strict=True) if by_series else [()] * len(kinds)
        points = (layout.oldest_first(column, states, some) for column, some in zip(columns, rings, strict=True))
        return SeriesBatch(
            series_ids, states, layout.catalogs_in(states), dict(zip(columns, points, strict=True)), entries
        )

    async def delete(self, series_id: str, basis: StoredSeries) -> bool:
        [name], [partition] = locate([series_id])
        keys = [partition + kind + name for kind in layout.key_kinds([VALUE, *basis.catalog])]
        return bool(await self._redis.run("delete", partition, partition, name, basis.revision, *keys))

    async def save_cache(self, updates: Sequence[CacheUpdate]) -> list[bool]:
        ids, partitions = locate([update.series_id for update in updates])

        async def call(rows: Sequence[int]) -> list[bool]:
            fields: list[bytes] = []
            for row in rows:
                _, _, durable, replaces, worst, anomalous = updates[row]
                fields += (partitions[row], _cache_head(durable, worst, anomalous, replaces, len(ids[row])), ids[row])
            # Lua hashes every string that it makes, so the entries go apart and are never cut out of a longer one.
            entries = [updates[row].entry for row in rows]
            return list(map(bool, await self._redis.run("save_cache", partitions[rows[0]], b"".join(fields), *entries)))

        return list(await self._redis.scatter(partitions, _SERIES_PER_CALL, call))

    async def claim_changed(self, at_a_time: int) -> AsyncIterator[list[str]]:
        for rows in self._redis.by_node():
            # In an order of its own, so that replicas start apart and no partition is always last.
            left = random.sample([PARTITIONS[row] for row in rows], len(rows))
            while left:
                emptied, *ids = await self._redis.run("claim", left[0], b"".join(left), at_a_time)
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

    async def _on_each_partition(self, command: str, index: str, *args: bytes | str | int) -> Sequence[Any]:
        async def call(rows: Sequence[int]) -> Any:
            partitions = b"".join(PARTITIONS[row] for row in rows)
            return await self._redis.run("each_partition", PARTITIONS[rows[0]], partitions, command, index, *args)

        return await self._redis.scatter(PARTITIONS, len(PARTITIONS), call)
