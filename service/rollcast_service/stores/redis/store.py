"""The store on Redis 7 or later, Valkey, or a cluster of either. No call is made for a single point or request."""

import heapq
import random
import struct
from collections.abc import AsyncIterator, Sequence
from itertools import chain
from typing import Any

from rollcast_service.stores.contract import (
    MEMO_KEY_BYTES,
    STORE_FORMAT,
    VALUE,
    Found,
    MemoUpdate,
    Ranking,
    Replacement,
    Run,
    Store,
    Stored,
    new_revision,
    require_readable,
)
from rollcast_service.stores.redis import layout
from rollcast_service.stores.redis.connection import RedisLink
from rollcast_service.stores.redis.layout import PARTITIONS, column_token, locate

# Redis serves nobody else while a script runs.
_RUNS_PER_CALL = 2500
_SERIES_PER_CALL = 256

_short, _long = struct.Struct("<H").pack, struct.Struct("<I").pack
_memo_head = struct.Struct(f"<Idd{MEMO_KEY_BYTES}sH").pack


class RedisStore(Store):
    def __init__(self, link: RedisLink) -> None:
        self._link = link

    async def close(self) -> None:
        await self._link.close()

    async def check_writable(self) -> None:
        for rows in self._link.by_node():
            await self._link.run("probe", PARTITIONS[rows[0]])

    async def settle_capacity(self, at_least: int, lower: bool = False) -> int:
        found_format, capacity = await self._link.run("settle", layout.SETTINGS_KEY, STORE_FORMAT, at_least, int(lower))
        require_readable(found_format, self._link.address)
        return int(capacity)

    async def append(self, runs: Sequence[Run], capacity: int, room: int, for_sweep: bool) -> tuple[list[int], int]:
        ids, partitions = locate([run[0] for run in runs])
        revision, created = new_revision(), 0
        refused: list[int] = []
        value_token, no_texts = column_token(VALUE), _short(0) + _long(0)

        async def call(rows: Sequence[int]) -> Sequence[int]:
            nonlocal created
            fields: list[bytes] = []
            for row in rows:
                _, column, points, texts = runs[row]
                token, middle = value_token, no_texts
                if column:
                    name = column.encode()
                    token, middle = column_token(column), _short(len(name)) + name + _long(len(texts)) + texts.encode()
                fields += (partitions[row], token, _short(len(ids[row])), ids[row], middle, _long(len(points)), points)
            share = room * len(rows) // len(runs)
            arguments = b"".join(fields), revision, capacity, share, int(for_sweep)
            reply = await self._link.run("append", partitions[rows[0]], *arguments)
            created += reply[0]
            refused.extend([rows[index] for index in reply[1:]])
            return rows

        await self._link.scatter(partitions, _RUNS_PER_CALL, call)
        return refused, created

    async def replace(self, replacements: Sequence[Replacement], capacity: int) -> list[bool]:
        revision, records = new_revision(), []
        ids, partitions = locate([replacement.series_id for replacement in replacements])
        for replacement, series_id, partition in zip(replacements, ids, partitions, strict=True):
            expected = replacement.basis.stamp if replacement.basis else b""
            state, writes = layout.next_state(replacement, revision, capacity)
            fields = [partition, _short(len(series_id)), series_id, _long(len(expected)), expected]
            fields += (_long(len(state)), state, _short(len(writes)))
            for column, ring_bytes, offset, points in writes:
                name = column.encode()
                fields += (_short(len(name)), name, _long(ring_bytes), _long(offset), _long(len(points)), points)
            records.append(b"".join(fields))

        async def call(rows: Sequence[int]) -> list[bool]:
            reply = await self._link.run("replace", partitions[rows[0]], b"".join([records[row] for row in rows]))
            return list(map(bool, reply))

        return list(await self._link.scatter(partitions, _SERIES_PER_CALL, call))

    async def read(self, series_ids: Sequence[str], columns: Sequence[str]) -> Found:
        ids, partitions = locate(series_ids)
        kinds = layout.key_kinds(columns)

        async def call(rows: Sequence[int]) -> list[tuple[bytes, ...]]:
            keys = [partitions[row] + kind + ids[row] for row in rows for kind in kinds]
            values = iter([value or b"" for value in await self._link.get_many(keys)])
            return list(zip(*[values] * len(kinds), strict=True))

        by_series = await self._link.scatter(partitions, _SERIES_PER_CALL, call)
        states, memos, *rings = zip(*by_series, strict=True) if by_series else [()] * len(kinds)
        points = (layout.oldest_first(column, states, some) for column, some in zip(columns, rings, strict=True))
        return Found(series_ids, states, layout.catalogs_in(states), dict(zip(columns, points, strict=True)), memos)

    async def delete(self, series_id: str, basis: Stored) -> bool:
        [name], [partition] = locate([series_id])
        keys = [partition + kind + name for kind in layout.key_kinds([VALUE, *basis.catalog])]
        return bool(await self._link.run("delete", partition, partition, name, basis.stamp, *keys))

    async def save_memos(self, updates: Sequence[MemoUpdate]) -> list[bool]:
        ids, partitions = locate([update[0] for update in updates])

        async def call(rows: Sequence[int]) -> list[bool]:
            fields: list[bytes] = []
            for row in rows:
                _, _, lasting, replaces, worst, anomalous = updates[row]
                fields += (partitions[row], _memo_head(lasting, worst, anomalous, replaces, len(ids[row])), ids[row])
            # Lua hashes every string that it makes, so the memos go apart and are never cut out of a longer one.
            memos = [updates[row][1] for row in rows]
            return list(map(bool, await self._link.run("save_memos", partitions[rows[0]], b"".join(fields), *memos)))

        return list(await self._link.scatter(partitions, _SERIES_PER_CALL, call))

    async def claim_changed(self, at_a_time: int) -> AsyncIterator[list[str]]:
        for rows in self._link.by_node():
            # In an order of its own, so that replicas start apart and no partition is always last.
            left = random.sample([PARTITIONS[row] for row in rows], len(rows))
            while left:
                emptied, *ids = await self._link.run("claim", left[0], b"".join(left), at_a_time)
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
            return await self._link.run("each_partition", PARTITIONS[rows[0]], partitions, command, index, *args)

        return await self._link.scatter(PARTITIONS, len(PARTITIONS), call)
