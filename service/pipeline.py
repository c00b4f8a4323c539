"""One batch, from the store through the model and back."""

import asyncio
import logging
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import numpy as np

from forecast_core.errors import RollcastError
from forecast_core.forecast import Forecast
from forecast_core.forecaster import Outcome
from forecast_core.table import NO_POINTS, POINT, Series
from service.errors import unknown_series
from service.keeper import Keeper
from service.memo import Answer, cached_forecast
from service.metrics import Metrics
from service.served_model import ServedModel
from service.stores.contract import VALUE, Store, Stored

log = logging.getLogger(__name__)

# Handing a batch to a thread costs more than a quick one takes, so only slower ones leave the event loop.
_INLINE_SECONDS = 0.008


Result: TypeAlias = Answer | RollcastError
Found: TypeAlias = Iterable[tuple[str, Stored | None]]


class Wish(NamedTuple):
    """What a request wants that a series' usual forecast may not have."""

    model: ServedModel | None = None
    """In place of the series' route."""
    all_levels: bool = False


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
        return zip(ids, found, strict=True)

    async def answer(self, found: Found, routed: ServedModel, source: str, wish: Wish = USUAL) -> dict[str, Result]:
        """Computes what is not cached. New forecasts by the series' own route are scored and cached."""
        model = wish.model or routed
        results: dict[str, Result] = {}
        due: dict[str, Stored] = {}
        for series_id, stored in found:
            if stored is None:
                results[series_id] = unknown_series(series_id)
            elif not wish.all_levels and (forecast := cached_forecast(stored, model)):
                results[series_id] = Answer(series_id, stored, model, forecast)
            else:
                due[series_id] = stored
        if due:
            self._metrics.batch_size(source).observe(len(due))
            outcomes = await self._forecast([_to_series(stored) for stored in due.values()], model)
            computed = []
            for (series_id, stored), outcome in zip(due.items(), outcomes, strict=True):
                if isinstance(outcome, Forecast):
                    results[series_id] = answer = Answer(series_id, stored, model, outcome)
                    computed.append(answer)
                else:
                    results[series_id] = outcome
            if computed and model is routed:
                await self._keeper.keep(computed)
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
        methods = [outcome.method for outcome in outcomes if isinstance(outcome, Forecast)]
        for method in ("model", "baseline"):
            metrics.forecasts(model.name, method).inc(methods.count(method))
        return outcomes


def _to_series(stored: Stored) -> Series:
    columns = stored.columns
    target = np.frombuffer(columns.get(VALUE, b""), POINT)
    if not stored.catalog:
        return Series(target)
    features = {name: np.frombuffer(columns[name], POINT) if name in columns else NO_POINTS for name in stored.catalog}
    return Series(target, features)
