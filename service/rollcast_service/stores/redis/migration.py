"""Moves the series of format 1, which had no namespaces, to their keys of format 2.

    rc:{p}s<id>             the state: the revision, an entry for each column (the value's first), the catalog
    rc:{p}r<column>NUL<id>  a ring of 16-byte points
    rc:{p}m<id>             the cache entry, with the scorecard
    rc:{p}ids, changed, worst, anomalous    the partition's indexes

A partition has the same hash tag in both formats, so one script moves a series whole. Each step can be repeated.
"""

import random
import struct
from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np
import orjson

from rollcast_core.table import POINT, VALUE
from rollcast_service.stores.contract import REVISION_BYTES, STORE_FORMAT, Catalog, Store, time_at
from rollcast_service.stores.migration import Progress, scorecard_in
from rollcast_service.stores.redis import layout
from rollcast_service.stores.redis.connection import Argument, RedisConnection
from rollcast_service.stores.redis.layout import ColumnEntry, Keyspace

_UNDER_WAY = "migrating_in_zone"
_SERIES_AT_A_TIME = 500
_COUNT = struct.Struct("<H")
_ENTRY = struct.Struct("<16xII")  # after a token and a time: the ring's slots, and the points written to it


class _OldSeries(NamedTuple):
    series_id: bytes
    revision: bytes
    catalog: Catalog
    rings: dict[str, tuple[int, int]]

    @classmethod
    def parse(cls, series_id: bytes, state: bytes) -> Self:
        if not state:  # deleted meanwhile, or evicted
            return cls(series_id, b"", {}, {VALUE: (0, 0)})
        entries_at = REVISION_BYTES + _COUNT.size
        catalog_at = entries_at + _COUNT.unpack_from(state, REVISION_BYTES)[0] * _ENTRY.size
        catalog = orjson.loads(state[catalog_at:] or b"{}")
        rings = dict(zip((VALUE, *catalog), _ENTRY.iter_unpack(state[entries_at:catalog_at]), strict=True))
        return cls(series_id, state[:REVISION_BYTES], catalog, rings)

    @property
    def work(self) -> int:
        return 4 + sum(2 + slots * POINT.itemsize // 1024 for slots, _ in self.rings.values())

    def keys(self, partition: bytes) -> list[bytes]:
        """Those of its frozen state, its cache entry and its rings."""
        kinds = [b"z", b"m", *(b"r%b\0" % column.encode() for column in self.rings)]
        return [partition + kind + self.series_id for kind in kinds]


async def migrate(store: Store, redis: RedisConnection, keys: Keyspace, zone: str) -> None:
    if (await store.read_settings()).get("format") == "1":
        await store.swap_setting(_UNDER_WAY, None, zone)
        await store.swap_setting("format", "1", str(STORE_FORMAT))
    if not (agreed_zone := (await store.read_settings()).get(_UNDER_WAY)):
        return
    # In a random order, so that replicas share the work.
    partitions = [(b"rc:{%02x}" % number, new) for number, new in enumerate(keys.partitions)]
    random.shuffle(partitions)
    counts = [await redis.run_in("migrate_seal", new, old, new) for old, new in partitions]
    progress = Progress(redis.address, sum(counts))
    for (old, new), count in zip(partitions, counts, strict=True):
        while frozen := await redis.run_in("migrate_freeze", new, old, new, _SERIES_AT_A_TIME):
            await _move(redis, old, new, [_OldSeries.parse(*pair) for pair in frozen], agreed_zone)
        progress.advance(count)
    await store.swap_setting(_UNDER_WAY, agreed_zone, None)
    progress.finish()


async def _move(redis: RedisConnection, old: bytes, new: bytes, batch: list[_OldSeries], zone: str) -> None:
    async def call(rows: Sequence[int]) -> Sequence[int]:
        old_keys = [batch[row].keys(old) for row in rows]
        values = iter(await redis.get_many([new], list(chain.from_iterable(old_keys))))
        arguments: list[Argument] = []
        for row, keys in zip(rows, old_keys, strict=True):
            series = batch[row]
            _, cache_entry, *rings = islice(values, len(keys))
            converted = _convert(series, cache_entry, rings, zone) if series.revision else {}
            arguments += (series.series_id, len(keys), len(converted), *keys)
            for kind, value in converted.items():
                arguments += (new + kind + series.series_id, value)
        await redis.run("migrate_move", [new], new, *arguments)
        return rows

    await redis.scatter([new] * len(batch), [series.work for series in batch], call)


def _convert(series: _OldSeries, cache_entry: bytes, rings: list[bytes], zone: str) -> dict[bytes, bytes]:
    """The values of the series' new keys, by their kind."""
    values, entries = {}, {}
    for (column, (ring_slots, written)), ring in zip(series.rings.items(), rings, strict=True):
        if points := _oldest_first(ring, ring_slots, written):
            length = len(points) // POINT.itemsize
            entries[column] = entry = ColumnEntry(time_at(points, -1), length, layout.slots_for(length))
            values[layout.points_kind(column)] = points.ljust(entry.slots * POINT.itemsize + 1, b"\0")
    if scorecard := scorecard_in(cache_entry):
        values[layout.SCORECARD] = scorecard
    return values | {layout.STATE: layout.pack_state(series.revision, entries, zone, series.catalog)}


def _oldest_first(ring: bytes, slots: int, written: int) -> bytes:
    head = written % max(slots, 1) * POINT.itemsize
    points = np.frombuffer(ring[:head] if written < slots else ring[head:] + ring[:head], POINT)
    # A ring that was evicted and then written to starts with zeros. One of them may be a real point only if the
    # ring is whole.
    if len(ring) < slots * POINT.itemsize or (points["time"][1:] <= points["time"][:-1]).any():
        points = points[points["time"] != 0]
    return points.tobytes()
