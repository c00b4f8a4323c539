"""Gets points into the store."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import starmap
from math import nan

import numpy as np

from rollcast_core.table import POINT, VALUE
from rollcast_service.engine.registry import Registry
from rollcast_service.errors import UnavailableError
from rollcast_service.ingest.merge import ColumnRejection, Merger, Writes, text_token
from rollcast_service.ingest.validation import ObservationBatch
from rollcast_service.metrics import Metrics
from rollcast_service.stores.contract import PACKED_POINT, ColumnWrite, Store, StoredSeries

_SERIES_PER_READ = 256
_COLUMNS_PER_MERGE = 2048
_CONTENTION_SECONDS = 3.0
_TURN_SECONDS = 0.01
"""A history takes milliseconds to change, so other requests get their turns in between."""


class Writer:
    def __init__(self, store: Store, registry: Registry, metrics: Metrics, max_series: int) -> None:
        self._store, self._registry, self._metrics, self._max_series = store, registry, metrics, max_series
        self.capacity = 0
        self.series_count = 0
        """As last counted, plus those created here since."""

    async def write(self, batches: list[ObservationBatch]) -> list[None]:
        """Stores several requests' observations at once, and adds to each request's rejections."""
        started = time.perf_counter()
        await self._check_against_stored(batches)
        writes = Writes.combine([batch.writes for batch in batches])
        async for series_id, stored in self._read(writes.withdrawals, [VALUE]):
            held = np.frombuffer(stored.columns.get(VALUE, b"") if stored else b"", POINT)["time"].tolist()
            for withdrawn in writes.withdrawals[series_id].intersection(held):
                writes.points.setdefault((series_id, VALUE), {}).setdefault(withdrawn, nan)
        merger = await self._append_or_merge(writes) if writes.points else None
        self._metrics.stage("store").observe(time.perf_counter() - started)
        for batch in batches:
            if merger and (merger.rejections or merger.too_old):
                batch.note_unstored(merger.rejections, merger.too_old)
                self._metrics.too_old.inc(batch.too_old)
            for kind, _ in batch.rejections.values():
                self._metrics.rejected(kind).inc()
        self._metrics.accepted.inc(sum(batch.accepted for batch in batches))
        return [None] * len(batches)

    async def delete(self, series_id: str) -> bool:
        deadline = time.monotonic() + _CONTENTION_SECONDS
        while stored := next(iter(await self._store.read([series_id], ()))):
            if await self._store.delete(series_id, stored):
                self.series_count -= 1
                return True
            await _back_off(deadline)
        return False

    async def _check_against_stored(self, batches: list[ObservationBatch]) -> None:
        """Only features, and timestamps with no offset, depend on what a series holds."""
        ids = {series_id for batch in batches for series_id, column in batch.writes.points if column}
        ids.update(*(batch.ids_with_local_times for batch in batches))
        if not ids:
            return
        found = {series_id: stored async for series_id, stored in self._read(ids, ()) if stored}
        zones = {series_id: stored.zone for series_id, stored in found.items()}
        features = defaultdict(set, {series_id: set(stored.catalog) for series_id, stored in found.items()})
        for batch in batches:
            batch.read_in_own_zones(zones)
            batch.limit_features(features)

    async def _read(self, ids: Iterable[str], columns: Sequence[str]) -> AsyncIterator[tuple[str, StoredSeries | None]]:
        ids = list(ids)
        for first in range(0, len(ids), _SERIES_PER_READ):
            batch = await self._store.read(ids[first : first + _SERIES_PER_READ], columns)
            for pair in zip(batch.ids, batch, strict=True):
                yield pair

    async def _append_or_merge(self, writes: Writes) -> Merger | None:
        tokens = {key: " ".join(text_token(key[1], text) for text in texts) for key, texts in writes.texts.items()}
        columns = [ColumnWrite(*key, _pack(points), tokens.get(key, "")) for key, points in writes.points.items()]
        room, zone = max(self._max_series - self.series_count, 0), self._registry.models.zone
        to_merge, new_series = await self._store.append(columns, self.capacity, room, writes.for_sweep, zone)
        self.series_count += new_series
        return await self._merge(to_merge, writes) if to_merge else None

    async def _merge(self, to_merge: list[ColumnWrite], writes: Writes) -> Merger:
        """Reads, merges and writes back, again if another replica wrote in between."""
        by_series: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        for series_id, column, points, _ in to_merge:
            by_series[series_id][column] = points

        # Another replica may have raised the capacity, and this one must not trim what that one keeps.
        self.capacity = await self._store.settle_capacity(0) or self.capacity
        merger = Merger(self.capacity, writes.texts)
        for part in _in_parts(by_series):
            ids = await self._merge_once(merger, part, by_series)
            deadline = time.monotonic() + _CONTENTION_SECONDS
            while ids:
                await _back_off(deadline)
                ids = await self._merge_once(merger, ids, by_series)
        return merger

    async def _merge_once(self, merger: Merger, ids: list[str], points: dict[str, dict[str, bytes]]) -> list[str]:
        """Returns the series that changed meanwhile."""
        replacements, resumed = [], time.monotonic()
        room, models = self._max_series - self.series_count, self._registry.models
        columns = {series_id: list({VALUE, *points[series_id]}) for series_id in ids}
        for series_id, stored in zip(ids, await self._store.read_each(columns, with_history=True), strict=True):
            room -= stored is None
            model = models.route(series_id)
            zone = model.zone_for(stored.zone if stored else None)
            if stored is None and room < 0:
                reason = f"the store holds its limit of {self._max_series} series: delete some, or raise --max-series"
                merger.rejections.update({(series_id, column): ColumnRejection(reason) for column in points[series_id]})
            elif (merged := merger.merge(series_id, stored, points[series_id], zone, bool(model.targets))).columns:
                replacements.append(merged)
            if time.monotonic() > resumed + _TURN_SECONDS:
                await asyncio.sleep(0)
                resumed = time.monotonic()
        applied = await self._store.replace(replacements, models.zone) if replacements else []
        outcomes = list(zip(replacements, applied, strict=True))
        self.series_count += sum(done and replacement.basis is None for replacement, done in outcomes)
        return [replacement.series_id for replacement, done in outcomes if not done]


def _in_parts(by_series: dict[str, dict[str, bytes]]) -> Iterator[list[str]]:
    """So that what is read at once stays small, however many columns a series has."""
    part, columns = list[str](), 0
    for series_id, points in by_series.items():
        part.append(series_id)
        columns += len(points)
        if len(part) == _SERIES_PER_READ or columns >= _COLUMNS_PER_MERGE:
            yield part
            part, columns = [], 0
    if part:
        yield part


def _pack(points: dict[int, float]) -> bytes:
    if len(points) == 1:  # as in most writes
        return PACKED_POINT.pack(*points, *points.values())
    return b"".join(starmap(PACKED_POINT.pack, sorted(points.items())))


async def _back_off(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise UnavailableError("other replicas keep rewriting the same series: try again shortly")
    await asyncio.sleep(random.random() * 0.002)
