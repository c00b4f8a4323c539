"""Takes one batch from the store through a model."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import NamedTuple

import numpy as np

from rollcast_core.forecast.features import MOST_FEATURES, choose_features, newest_reading
from rollcast_core.forecast.groups import ForecastGroup, renumbered, split_off_needing_history
from rollcast_core.forecast.results import Forecasts
from rollcast_core.forecast.table import BAND
from rollcast_core.table import POINT, VALUE, Series
from rollcast_service.engine.cache import NewForecasts, cached_result
from rollcast_service.engine.encoding import EncodedForecast, ForecastResults, encode_forecasts
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.metrics import Metrics
from rollcast_service.stores.contract import SeriesBatch, Store

# Handing a batch to a thread costs more than a quick one takes, so only slower ones leave the event loop.
_INLINE_SECONDS = 0.008


class ForecastOptions(NamedTuple):
    """What a request wants in place of its series' route and the usual band."""

    model: ServedModel | None = None
    levels: tuple[float, ...] = BAND
    horizon: str | None = None

    @property
    def may_be_cached(self) -> bool:
        return self.levels == BAND and not self.horizon


DEFAULT_OPTIONS = ForecastOptions()


class Runner:
    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store, self._metrics = store, metrics
        # Two, so that one batch is prepared while the graph runs the other.
        self._threads = ThreadPoolExecutor(2, "model")

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    async def read(self, series_ids: Sequence[str], model: ServedModel) -> SeriesBatch:
        with self._metrics.stage("store").time():
            return await self._store.read(series_ids, model.columns, with_history=model.is_builtin)

    async def run(
        self, batch: SeriesBatch, model: ServedModel, options: ForecastOptions, source: str
    ) -> tuple[ForecastResults, list[NewForecasts]]:
        """A result for every series, and the forecasts that had to be computed as they were not in the cache."""
        results: ForecastResults = {}
        for series_id, revision, entry in zip(batch.ids, batch.revisions, batch.cache_entries, strict=True):
            if result := cached_result(series_id, model, revision, entry if options.may_be_cached else b""):
                results[series_id] = result
        due = batch.take([row for row, key in enumerate(batch.ids) if key not in results]) if results else batch
        if not due.ids:
            return results, []
        self._metrics.batch_size(source).observe(len(due.ids))
        new_forecasts = []
        for rows, forecasts in await self._forecast_with_histories(due, model, options.horizon):
            some = due if len(rows) == len(due.ids) else due.take(rows)
            if isinstance(forecasts, Forecasts):
                lines = encode_forecasts(forecasts, options.levels)
                encoded = map(EncodedForecast, repeat(model), lines, repeat(bool(options.horizon)))
                results.update(zip(some.ids, encoded, strict=True))
                new_forecasts.append(NewForecasts.of(model, some, forecasts, lines))
            else:
                results.update(dict.fromkeys(some.ids, forecasts))
        return results, new_forecasts

    async def _forecast_with_histories(
        self, stored: SeriesBatch, model: ServedModel, horizon: str | None
    ) -> list[ForecastGroup]:
        """Histories that did not come with the batch are fetched only where a buffer turns out to be too short."""
        batch = _to_series(stored, model)
        if model.is_builtin and any(stored.catalogs):
            with self._metrics.stage("store").time():
                await self._add_features({key: one for key, one in zip(stored.ids, batch, strict=True) if one.features})
        groups, rows = split_off_needing_history(await self._forecast(batch, model, horizon))
        if not rows:
            return groups
        with self._metrics.stage("store").time():
            fetched = await self._store.read_each({stored.ids[row]: model.columns for row in rows}, with_history=True)
        for row, one in zip(rows, fetched, strict=True):
            batch[row].histories = one.histories if one else {}
        again = await self._forecast([batch[row] for row in rows], model, horizon)
        return groups + renumbered(again, rows)

    async def _add_features(self, batch: dict[str, Series]) -> None:
        """Reads the features that the built-in model takes of each series, with their histories."""
        wanted = {key: tuple(series.features) for key, series in batch.items()}
        if wide := [key for key, names in wanted.items() if len(names) > MOST_FEATURES]:
            for key, newest in zip(wide, await self._store.read_newest_times(wide), strict=True):
                wanted[key] = choose_features(newest, newest_reading(batch[key].target) or 0)
        for series, stored in zip(batch.values(), await self._store.read_each(wanted, with_history=True), strict=True):
            if stored:
                columns = {name: np.frombuffer(points, POINT) for name, points in stored.columns.items()}
                series.features = {**series.features, **columns}
                series.histories = {**(series.histories or {}), **stored.histories}

    async def _forecast(self, batch: list[Series], model: ServedModel, horizon: str | None) -> list[ForecastGroup]:
        if model.device == "cpu" and model.expected_seconds(batch, horizon) < _INLINE_SECONDS:
            return self._forecast_and_measure(batch, model, horizon)
        return await asyncio.wrap_future(self._threads.submit(self._forecast_and_measure, batch, model, horizon))

    def _forecast_and_measure(
        self, batch: list[Series], model: ServedModel, horizon: str | None
    ) -> list[ForecastGroup]:
        started = time.perf_counter()
        groups, metrics = model.forecast(batch, horizon), self._metrics
        metrics.stage("inference").observe(model.latest.inference_seconds)
        metrics.stage("preparation").observe(time.perf_counter() - started - model.latest.inference_seconds)
        for method in ("model", "baseline"):
            count = sum(result.methods.count(method) for _, result in groups if isinstance(result, Forecasts))
            metrics.forecasts(model.name, method).inc(count)
        return groups


def _to_series(stored: SeriesBatch, model: ServedModel) -> list[Series]:
    zones = {zone: model.zone_for(zone) for zone in set(stored.zones)}
    rows = zip(stored.columns[VALUE], stored.zones, strict=True)
    batch = [Series(np.frombuffer(points, POINT), {}, None, zones[zone]) for points, zone in rows]
    if stored.histories:
        for row, series in enumerate(batch):
            series.histories = {name: column[row] for name, column in stored.histories.items() if column[row]}
    for row, catalog in enumerate(stored.catalogs):
        if catalog:
            held = ((name, stored.columns[name][row] if name in stored.columns else b"") for name in catalog)
            batch[row].features = {name: np.frombuffer(points, POINT) for name, points in held}
    return batch
