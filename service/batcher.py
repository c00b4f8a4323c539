"""One batcher, two sources: requests, which are served at once, and the sweep of changed series."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import TypeAlias

from service.coalescer import Coalescer
from service.errors import unknown_series
from service.keeper import Keeper
from service.memo import Answer, cached_forecast
from service.metrics import Metrics
from service.pipeline import USUAL, Pipeline, Result, Wish
from service.registry import Registry
from service.right_of_way import RightOfWay
from service.served_model import ServedModel
from service.stores.contract import Store, Stored

_LOOKUPS_PER_READ = 256
_BATCHES_PER_CLAIM = 16

_Request: TypeAlias = tuple[Sequence[str], Wish]


class Batcher:
    """Every read starts after its request came, so an answer reflects every write acknowledged before it."""

    def __init__(self, store: Store, registry: Registry, keeper: Keeper, metrics: Metrics, batch_size: int) -> None:
        self._store, self._registry, self._keeper, self.batch_size = store, registry, keeper, batch_size
        self.right_of_way = RightOfWay()
        self._pipeline = Pipeline(store, keeper, metrics)
        self._lookups = Coalescer(self._look_up, _LOOKUPS_PER_READ, lanes=2)
        self._requests = Coalescer(self._serve, batch_size, lanes=2, on_wait=metrics.stage("queue").observe)

    def close(self) -> None:
        self._pipeline.close()

    async def forecast(self, series_id: str, wish: Wish = USUAL) -> Result:
        """From the cache where that is current."""
        stored = await self._lookups.submit(series_id)
        return self._cached(series_id, stored, wish) or (await self.compute([series_id], wish))[series_id]

    def compute(self, series_ids: Sequence[str], wish: Wish) -> asyncio.Future[dict[str, Result]]:
        """For up to one batch of series that were just written. The results may hold others' series too."""
        return self._requests.submit((series_ids, wish), len(series_ids))

    async def forecast_many(
        self, series_ids: Sequence[str], wish: Wish = USUAL, just_written: bool = False
    ) -> AsyncIterator[tuple[str, Result]]:
        """In order, with two batches under way, so that other requests get their turns in between."""
        under_way: list[tuple[Sequence[str], asyncio.Future[dict[str, Result]]]] = []
        chunks = [series_ids[at : at + self.batch_size] for at in range(0, len(series_ids), self.batch_size)]
        try:
            for number in range(len(chunks)):
                for chunk in chunks[number + len(under_way) : number + 2]:
                    work = self.compute(chunk, wish) if just_written else self._cached_or_computed(chunk, wish)
                    under_way.append((chunk, asyncio.ensure_future(work)))
                chunk, future = under_way.pop(0)
                results = await future
                for series_id in chunk:
                    yield series_id, results[series_id]
        finally:
            for _, future in under_way:
                future.cancel()

    async def sweep(self) -> None:
        """Forecasts every changed series, in full batches."""
        waiting: defaultdict[ServedModel, list[str]] = defaultdict(list)
        async for ids in self._store.claim_changed(self.batch_size * _BATCHES_PER_CLAIM):
            for model, routed in self._registry.lineup.by_route(ids).items():
                waiting[model] += routed
            for model, queue in waiting.items():
                whole = len(queue) - len(queue) % self.batch_size
                await self._sweep(queue[:whole], model)
                del queue[:whole]
        for model, queue in waiting.items():
            await self._sweep(queue, model)
        await self._keeper.flush()

    async def _sweep(self, ids: list[str], model: ServedModel) -> None:
        batches = [ids[at : at + self.batch_size] for at in range(0, len(ids), self.batch_size)]

        async def lane() -> None:
            while batches:
                found = await self._pipeline.read(batches.pop(), model)
                await self.right_of_way.give_way()
                await self._pipeline.answer(found, model, "sweep")

        # Two lanes, so that the store reads one batch while the model runs the other.
        for outcome in await asyncio.gather(lane(), lane(), return_exceptions=True):
            if outcome:
                raise outcome

    async def _look_up(self, series_ids: list[str]) -> list[Stored | None]:
        return await self._store.read(series_ids, ())

    def _cached(self, series_id: str, stored: Stored | None, wish: Wish) -> Result | None:
        if stored is None:
            return unknown_series(series_id)
        model = wish.model or self._registry.lineup.route(series_id)
        forecast = None if wish.all_levels else cached_forecast(stored, model)
        return Answer(series_id, stored, model, forecast) if forecast else None

    async def _cached_or_computed(self, series_ids: Sequence[str], wish: Wish) -> dict[str, Result]:
        found = zip(series_ids, await self._store.read(series_ids, ()), strict=True)
        results = {key: result for key, stored in found if (result := self._cached(key, stored, wish))}
        due = [series_id for series_id in series_ids if series_id not in results]
        return (await self.compute(due, wish)) | results if due else results

    async def _serve(self, requests: list[_Request]) -> list[dict[str, Result]]:
        wanted: defaultdict[Wish, list[str]] = defaultdict(list)
        for ids, wish in requests:
            wanted[wish] += ids
        results: dict[Wish, dict[str, Result]] = {wish: {} for wish in wanted}
        with self.right_of_way:
            for wish, all_ids in wanted.items():
                for routed, ids in self._registry.lineup.by_route(dict.fromkeys(all_ids)).items():
                    found = await self._pipeline.read(ids, wish.model or routed)
                    results[wish] |= await self._pipeline.answer(found, routed, "request", wish)
        return [results[wish] for _, wish in requests]
