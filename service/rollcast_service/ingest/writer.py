"""Gets points into the store. Concurrent requests share each round trip."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import starmap

import numpy as np

from rollcast_core.table import POINT
from rollcast_service.engine.coalescer import Coalescer
from rollcast_service.errors import UnavailableError
from rollcast_service.ingest.merge import Column, Merger, Refusal, Refusals, Writes, text_token
from rollcast_service.metrics import Metrics
from rollcast_service.stores.contract import PACKED_POINT, VALUE, Run, Store

_RUNS_PER_FLUSH = 20_000
_SERIES_PER_MERGE = 256
_CONTENTION_SECONDS = 3.0


class Writer:
    def __init__(self, store: Store, metrics: Metrics, max_series: int, reads_values: Callable[[str], bool]) -> None:
        self._store, self._metrics, self._max_series, self._reads_values = store, metrics, max_series, reads_values
        self.capacity = 0
        self.series_count = 0
        """As last counted, plus those created here since."""
        # One lane, so that writes reach the store in the order they came.
        self._coalescer = Coalescer(self._flush, _RUNS_PER_FLUSH)

    def write(self, writes: Writes) -> asyncio.Future[Refusals]:
        """Done when every point that is not refused is stored. The refusals may cover other requests' points too."""
        return self._coalescer.submit(writes, len(writes.points))

    async def held_among(self, times: dict[str, set[int]]) -> dict[str, set[int]]:
        """Those of each series' times at which it has a value, for the series that have some."""
        held, all_ids = {}, list(times)
        for first in range(0, len(all_ids), _SERIES_PER_MERGE):
            found = await self._store.read(all_ids[first : first + _SERIES_PER_MERGE], [VALUE])
            for series_id, points in zip(found.ids, found.columns[VALUE], strict=True):
                if both := times[series_id].intersection(np.frombuffer(points, POINT)["time"].tolist()):
                    held[series_id] = both
        return held

    async def delete(self, series_id: str) -> bool:
        deadline = time.monotonic() + _CONTENTION_SECONDS
        while stored := next(iter(await self._store.read([series_id], ()))):
            if await self._store.delete(series_id, stored):
                self.series_count -= 1
                return True
            await _back_off(deadline)
        return False

    async def _flush(self, requests: list[Writes]) -> list[Refusals]:
        started = time.perf_counter()
        writes = requests[0] if len(requests) == 1 else _combined(requests)
        pack = PACKED_POINT.pack
        runs: list[Run] = [
            (
                *column,
                pack(*next(iter(points.items())))
                if len(points) == 1
                else b"".join(starmap(pack, sorted(points.items()))),
                _tokens(column, writes) if column[1] else "",
            )
            for column, points in writes.points.items()
        ]
        refusals: Refusals = {}
        if runs:
            room = max(self._max_series - self.series_count, 0)
            left, created = await self._store.append(runs, self.capacity, room, writes.for_sweep)
            self.series_count += created
            if left:
                refusals = await self._merge([runs[index] for index in left], writes)
        self._metrics.stage("store").observe(time.perf_counter() - started)
        return [refusals] * len(requests)

    async def _merge(self, runs: list[Run], writes: Writes) -> Refusals:
        """Reads, merges and writes back, again if another replica wrote in between."""
        by_series: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        for series_id, column, points, _ in runs:
            by_series[series_id][column] = points
        by_columns: defaultdict[frozenset[str], list[str]] = defaultdict(list)
        for series_id, columns in by_series.items():
            by_columns[frozenset((VALUE, *columns))].append(series_id)

        # Another replica may have raised the capacity, and this one must not trim what that one keeps.
        self.capacity = await self._store.settle_capacity(0) or self.capacity
        merger = Merger(self.capacity, writes.texts, {})
        for names, all_ids in by_columns.items():
            for first in range(0, len(all_ids), _SERIES_PER_MERGE):
                ids, deadline = all_ids[first : first + _SERIES_PER_MERGE], time.monotonic() + _CONTENTION_SECONDS
                while ids := await self._merge_once(merger, ids, list(names), by_series):
                    await _back_off(deadline)
        return merger.refusals

    async def _merge_once(
        self, merger: Merger, ids: list[str], columns: list[str], runs: dict[str, dict[str, bytes]]
    ) -> list[str]:
        """Returns the series that changed meanwhile."""
        replacements = []
        room = self._max_series - self.series_count
        for series_id, stored in zip(ids, await self._store.read(ids, columns), strict=True):
            room -= stored is None
            if stored is None and room < 0:
                full = Refusal(
                    f"the store holds its limit of {self._max_series} series: delete some, or raise --max-series"
                )
                merger.refusals.update({(series_id, column): full for column in runs[series_id]})
            elif (merged := merger.merge(series_id, stored, runs[series_id], self._reads_values(series_id))).columns:
                replacements.append(merged)
        applied = await self._store.replace(replacements, merger.capacity) if replacements else []
        outcomes = list(zip(replacements, applied, strict=True))
        self.series_count += sum(done and replacement.basis is None for replacement, done in outcomes)
        return [replacement.series_id for replacement, done in outcomes if not done]


def _combined(requests: list[Writes]) -> Writes:
    combined = Writes(for_sweep=any(request.for_sweep for request in requests))
    for request in requests:
        for column, points in request.points.items():
            if (earlier := combined.points.setdefault(column, points)) is not points:
                earlier.update(points)
        for column, texts in request.texts.items():
            combined.texts.setdefault(column, set()).update(texts)
    return combined


def _tokens(column: Column, writes: Writes) -> str:
    return " ".join([text_token(column[1], text) for text in writes.texts.get(column, ())])


async def _back_off(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise UnavailableError("other replicas keep rewriting the same series: try again shortly")
    await asyncio.sleep(random.random() * 0.002)
