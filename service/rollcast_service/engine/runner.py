"""One batch, from the store through the model and back."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rollcast_core.forecast.forecaster import Outcome
from rollcast_core.forecast.results import Forecasts
from rollcast_core.forecast.table import BAND
from rollcast_core.table import POINT, Series
from rollcast_service.engine.answer import Answer, Result, to_lines
from rollcast_service.engine.cache import cached_answer
from rollcast_service.engine.keeper import Computed, Keeper
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.errors import unknown_series
from rollcast_service.metrics import Metrics
from rollcast_service.stores.contract import VALUE, Found, Store

# Handing a batch to a thread costs more than a quick one takes, so only slower ones leave the event loop.
_INLINE_SECONDS = 0.008


class Wish(NamedTuple):
    """What a request wants in place of a series' usual forecast."""

    model: ServedModel | None = None
    levels: tuple[float, ...] = BAND

    @property
    def may_be_cached(self) -> bool:
        return self.levels == BAND


USUAL = Wish()


class Pipeline:
    def __init__(self, store: Store, keeper: Keeper, metrics: Metrics) -> None:
        self._store, self._keeper, self._metrics = store, keeper, metrics
        # Two, so that one batch is prepared while the graph runs the other.
        self._threads = ThreadPoolExecutor(2, "model")

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    async def read(self, ids: list[str], model: ServedModel) -> Found:
        started = time.perf_counter()
        found = await self._store.read(ids, model.columns)
        self._metrics.stage("store").observe(time.perf_counter() - started)
        return found

    async def answer(self, found: Found, routed: ServedModel, source: str, wish: Wish = USUAL) -> dict[str, Result]:
        """Computes what is not cached. A series' usual forecast is then scored and cached."""
        model, may_be_cached = wish.model or routed, wish.may_be_cached
        results: dict[str, Result] = {}
        for series_id, stamp, memo in zip(found.ids, found.stamps, found.memos, strict=True):
            if not stamp:
                results[series_id] = unknown_series(series_id)
            elif may_be_cached and (answer := cached_answer(model, stamp, memo)):
                results[series_id] = answer
        due = found.take([row for row, key in enumerate(found.ids) if key not in results]) if results else found
        if not due.ids:
            return results
        self._metrics.batch_size(source).observe(len(due.ids))
        for rows, outcome in await self._forecast(_to_series(due), model):
            some = due if len(rows) == len(due.ids) else due.take(rows)
            if isinstance(outcome, Forecasts):
                lines = to_lines(outcome, wish.levels)
                results.update(zip(some.ids, map(Answer, [model] * len(rows), lines), strict=True))
                if model is routed and may_be_cached:
                    await self._keeper.keep(Computed.of(model, some, outcome, lines))
            else:
                results.update(dict.fromkeys(some.ids, outcome))
        return results

    async def _forecast(self, batch: list[Series], model: ServedModel) -> list[Outcome]:
        if model.device == "cpu" and model.cpu_seconds_per_series * len(batch) < _INLINE_SECONDS:
            return self._measured(batch, model)
        return await asyncio.wrap_future(self._threads.submit(self._measured, batch, model))

    def _measured(self, batch: list[Series], model: ServedModel) -> list[Outcome]:
        started = time.perf_counter()
        outcomes, metrics = model.forecast(batch), self._metrics
        metrics.stage("inference").observe(model.latest.inference_seconds)
        metrics.stage("preparation").observe(time.perf_counter() - started - model.latest.inference_seconds)
        for method in ("model", "baseline"):
            count = sum(outcome.methods.count(method) for _, outcome in outcomes if isinstance(outcome, Forecasts))
            metrics.forecasts(model.name, method).inc(count)
        return outcomes


def _to_series(found: Found) -> list[Series]:
    batch = [Series(np.frombuffer(points, POINT)) for points in found.columns[VALUE]]
    for row, catalog in enumerate(found.catalogs):
        if catalog:
            held = ((name, found.columns[name][row] if name in found.columns else b"") for name in catalog)
            batch[row].features = {name: np.frombuffer(points, POINT) for name, points in held}
    return batch
