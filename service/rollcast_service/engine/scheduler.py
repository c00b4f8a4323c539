"""Decides what is batched with what, what goes first, and how long anything waits."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from rollcast_core.forecast.table import Period
from rollcast_service.engine.batch_queue import BatchQueue
from rollcast_service.engine.cache import CacheWriter, NewForecasts, cached_result
from rollcast_service.engine.encoding import EncodedForecast, ForecastResults
from rollcast_service.engine.registry import Registry
from rollcast_service.engine.runner import DEFAULT_OPTIONS, ForecastOptions, Runner
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.errors import UnavailableError
from rollcast_service.ingest.validation import ObservationBatch
from rollcast_service.ingest.writer import Writer
from rollcast_service.metrics import Metrics
from rollcast_service.settings import Settings
from rollcast_service.stores.contract import SeriesBatch, Store

log = logging.getLogger(__name__)

_POINTS_PER_WRITE = 20_000
_SERIES_PER_CACHE_CALL = 256
_MAX_UNSAVED = 1024
_SWEEP_BATCHES_PER_CLAIM = 16
# While requests keep coming, the sweep leaves the core idle in between, so that the store need not queue for one.
_SWEEP_PAUSE_SECONDS = 0.01
_LONGEST_SWEEP_WAIT_SECONDS = 0.05


class _Request(NamedTuple):
    series_ids: Sequence[str]
    options: ForecastOptions


PendingForecasts: TypeAlias = Iterable[tuple[Sequence[str], Awaitable[ForecastResults]]]
"""Each batch of ids, with its results."""


class Scheduler:
    """Owns a queue for each kind of job: write, look up in the cache, run the model, write and run, save to the cache.

    Every read starts after its request came, so a forecast reflects every write acknowledged before it.
    """

    def __init__(self, store: Store, registry: Registry, writer: Writer, metrics: Metrics, settings: Settings) -> None:
        self._store, self._registry, self._writer, self._batch_size = store, registry, writer, settings.batch_size
        self._runner, queued = Runner(store, metrics), metrics.stage("queue").observe
        self._writes = BatchQueue(writer.write, _POINTS_PER_WRITE)
        self._lookups = BatchQueue(self._look_up, _SERIES_PER_CACHE_CALL, concurrency=2, fill_seconds=0.001)
        self._runs = BatchQueue(self._run, self._batch_size, concurrency=2, observe_wait=queued)
        # A batch of the model costs as much as ten requests whatever its size, so it pays to wait for the callers.
        self._pushes = BatchQueue(self._write_and_run, self._batch_size, 2, fill_seconds=0.003, observe_wait=queued)
        save = CacheWriter(store, metrics, settings.scoring).save
        self._saves = BatchQueue(save, _SERIES_PER_CACHE_CALL, 2, fill_seconds=0.05, callers_return=False)
        self._unsaved: set[asyncio.Future[None]] = set()
        self._has_had_requests, self._sweep_turn = False, asyncio.Lock()

    async def close(self) -> None:
        await self.flush()
        self._runner.close()

    def write(self, observations: ObservationBatch) -> asyncio.Future[None]:
        """Done once each observation is either stored or among the batch's rejections."""
        return self._writes.submit(observations, len(observations))

    async def write_and_forecast(self, observations: ObservationBatch, options: ForecastOptions) -> PendingForecasts:
        """Small requests take both steps as one job, which keeps their batch together."""
        if len(observations) > self._batch_size:
            await self.write(observations)
            return self.forecast_many(observations.series_ids(), options, just_written=True)
        await (results := self._pushes.submit((observations, options), len(observations)))
        return [(observations.series_ids(), results)]

    async def forecast(
        self, series_ids: Sequence[str], options: ForecastOptions = DEFAULT_OPTIONS, just_written: bool = False
    ) -> ForecastResults:
        """For up to one batch of series, from the cache where it is current. The results may hold other series too."""
        cached: ForecastResults = {}
        if options.may_be_cached and not just_written:
            cached = await self._lookups.submit(_Request(series_ids, options), len(series_ids))
            if len(cached) == len(series_ids):
                return cached
            series_ids = [series_id for series_id in series_ids if series_id not in cached]
        computed = await self._runs.submit(_Request(series_ids, options), len(series_ids))
        return computed | cached if cached else computed

    async def extend(
        self,
        series_ids: Sequence[str],
        results: ForecastResults,
        options: ForecastOptions,
        period_in: Callable[[str], Period],
    ) -> ForecastResults:
        """Makes each forecast again that ends before the period does, where its model can."""
        by_horizon: defaultdict[str, list[str]] = defaultdict(list)
        for series_id in series_ids:
            result = results[series_id]
            if isinstance(result, EncodedForecast) and (horizon := result.horizon_for(period_in)):
                by_horizon[horizon].append(series_id)
        for horizon, ids in by_horizon.items():
            longer = await self.forecast(ids, options._replace(horizon=horizon))
            results = results | {series_id: longer[series_id] for series_id in ids}
        return results

    def forecast_many(
        self, series_ids: Sequence[str], options: ForecastOptions = DEFAULT_OPTIONS, just_written: bool = False
    ) -> PendingForecasts:
        """Only the next batch is queued early, so that other requests get their turns."""
        batches = self._in_batches(series_ids)
        ahead: list[asyncio.Task[ForecastResults]] = []
        try:
            for number, ids in enumerate(batches):
                results = ahead.pop() if ahead else self.forecast(ids, options, just_written)
                if number + 1 < len(batches):
                    ahead.append(asyncio.create_task(self.forecast(batches[number + 1], options, just_written)))
                yield ids, results
        finally:
            for task in ahead:
                task.cancel()

    async def sweep(self) -> None:
        """Forecasts and caches every series that has changed, in full batches, behind the requests."""
        waiting: defaultdict[ServedModel, list[str]] = defaultdict(list)
        async for ids in self._store.claim_changed(self._batch_size * _SWEEP_BATCHES_PER_CLAIM):
            for model, routed in self._registry.models.by_route(ids).items():
                queue = waiting[model] + routed
                whole = len(queue) - len(queue) % self._batch_size
                waiting[model] = queue[whole:]
                await self._sweep(queue[:whole], model)
        for model, queue in waiting.items():
            await self._sweep(queue, model)
        await self.flush()

    async def flush(self) -> None:
        """Waits until the forecasts computed so far are scored and cached."""
        if self._unsaved:
            self._saves.stop_filling()
            await asyncio.wait(self._unsaved)

    async def _look_up(self, requests: list[_Request]) -> list[ForecastResults]:
        stored = await self._store.read([series_id for request in requests for series_id in request.series_ids], ())
        rows, models = zip(stored.revisions, stored.cache_entries, strict=True), self._registry.models
        return [
            {
                series_id: result
                for series_id in series_ids
                if (result := cached_result(series_id, models.choose(series_id, options.model), *next(rows)))
            }
            for series_ids, options in requests
        ]

    async def _write_and_run(self, pushes: list[tuple[ObservationBatch, ForecastOptions]]) -> list[ForecastResults]:
        await self._writer.write([observations for observations, _ in pushes])
        return await self._run([_Request(observations.series_ids(), options) for observations, options in pushes])

    async def _run(self, requests: list[_Request]) -> list[ForecastResults]:
        self._has_had_requests, models = True, self._registry.models
        wanted: defaultdict[ForecastOptions, dict[str, None]] = defaultdict(dict)
        for series_ids, options in requests:
            wanted[options] |= dict.fromkeys(series_ids)
        results: dict[ForecastOptions, ForecastResults] = {options: {} for options in wanted}
        for options, all_ids in wanted.items():
            for routed, ids in models.by_route(all_ids).items():
                model = models.choose(ids[0], options.model)
                batch = await self._runner.read(ids, model)
                should_save = model is routed and options.may_be_cached
                results[options] |= await self._compute(batch, model, options, "request", should_save)
        return [results[request.options] for request in requests]

    async def _sweep(self, series_ids: list[str], model: ServedModel) -> None:
        batches = self._in_batches(series_ids)

        async def work() -> None:
            while batches:
                batch = await self._runner.read(batches.pop(), model)
                await self._yield_to_requests()
                await self._compute(batch, model, DEFAULT_OPTIONS, "sweep", should_save=True)

        # Two at once, so that the store reads one batch while the model runs the other.
        for error in await asyncio.gather(work(), work(), return_exceptions=True):
            if error:
                raise error

    async def _yield_to_requests(self) -> None:
        """A request needs many turns of the event loop, and a batch of the sweep would lengthen each of them."""
        async with self._sweep_turn:
            pause, self._has_had_requests = _SWEEP_PAUSE_SECONDS if self._has_had_requests else 0, False
            await asyncio.sleep(pause)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_SWEEP_WAIT_SECONDS):
                    await self._runs.is_idle.wait()
                    await self._pushes.is_idle.wait()

    async def _compute(
        self, batch: SeriesBatch, model: ServedModel, options: ForecastOptions, source: str, should_save: bool
    ) -> ForecastResults:
        results, new_forecasts = await self._runner.run(batch, model, options, source)
        for new in new_forecasts if should_save else ():
            await self._save(new)
        return results

    async def _save(self, new: NewForecasts) -> None:
        """Saving goes on behind the request, which waits only while that is far behind."""
        saving = self._saves.submit(new, len(new.ids))
        self._unsaved.add(saving)
        saving.add_done_callback(self._after_saving)
        if self._saves.queued_size > _MAX_UNSAVED:
            await asyncio.wait([saving])

    def _after_saving(self, saving: asyncio.Future[None]) -> None:
        """A lost cache entry is computed again, and its actuals are scored then."""
        self._unsaved.discard(saving)
        if not isinstance(error := saving.exception(), UnavailableError | None):
            log.error("forecasts could not be cached", exc_info=error)

    def _in_batches(self, series_ids: Sequence[str]) -> list[Sequence[str]]:
        return [series_ids[at : at + self._batch_size] for at in range(0, len(series_ids), self._batch_size)]
