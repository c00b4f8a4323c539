"""One batcher, two sources: requests, which are served at once, and the sweep of changed series."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import TypeAlias

from rollcast_service.engine.answer import Result
from rollcast_service.engine.cache import cached_answer
from rollcast_service.engine.coalescer import Coalescer
from rollcast_service.engine.keeper import Keeper
from rollcast_service.engine.registry import Registry
from rollcast_service.engine.right_of_way import RightOfWay
from rollcast_service.engine.runner import USUAL, Pipeline, Wish
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.errors import unknown_series
from rollcast_service.metrics import Metrics
from rollcast_service.stores.contract import Store

_BATCHES_PER_CLAIM = 16

_Request: TypeAlias = tuple[Sequence[str], Wish]


class Batcher:
    """Every read starts after its request came, so an answer reflects every write acknowledged before it."""

    def __init__(self, store: Store, registry: Registry, keeper: Keeper, metrics: Metrics, batch_size: int) -> None:
        self._store, self._registry, self._keeper, self.batch_size = store, registry, keeper, batch_size
        self.right_of_way = RightOfWay()
        self._pipeline = Pipeline(store, keeper, metrics)
        self._requests = Coalescer(self._serve, batch_size, lanes=2, on_wait=metrics.stage("queue").observe)

    def close(self) -> None:
        self._pipeline.close()

    async def cached(self, series_ids: Sequence[str], wishes: Sequence[Wish]) -> list[Result | None]:
        """None where there is no current forecast. Every wish must be one that `may_be_cached`."""
        found, lineup = await self._store.read(series_ids, ()), self._registry.lineup
        return [
            cached_answer(lineup.in_place_of(lineup.route(series_id), wish.model), stamp, memo)
            if stamp
            else unknown_series(series_id)
            for series_id, wish, stamp, memo in zip(series_ids, wishes, found.stamps, found.memos, strict=True)
        ]

    def compute(self, series_ids: Sequence[str], wish: Wish) -> asyncio.Future[dict[str, Result]]:
        """For up to one batch of series that are unlikely to be cached. The results may hold others' series too."""
        return self._requests.submit((series_ids, wish), len(series_ids))

    async def forecast(self, series_ids: Sequence[str], wish: Wish = USUAL) -> dict[str, Result]:
        """The same, from the cache where that is current."""
        cached = zip(series_ids, await self.cached(series_ids, [wish] * len(series_ids)), strict=True)
        results = {series_id: result for series_id, result in cached if result}
        due = [series_id for series_id in series_ids if series_id not in results]
        return (await self.compute(due, wish)) | results if due else results

    async def forecast_many(
        self, series_ids: Sequence[str], wish: Wish = USUAL, just_written: bool = False
    ) -> AsyncIterator[tuple[Sequence[str], dict[str, Result]]]:
        """A batch at a time and in order, with two under way, so that other requests get their turns in between."""
        work = self.compute if just_written or not wish.may_be_cached else self.forecast
        chunks = [series_ids[at : at + self.batch_size] for at in range(0, len(series_ids), self.batch_size)]
        under_way: list[asyncio.Future[dict[str, Result]]] = []
        try:
            for number, chunk in enumerate(chunks):
                under_way += [
                    asyncio.ensure_future(work(ids, wish)) for ids in chunks[number + len(under_way) : number + 2]
                ]
                yield chunk, await under_way.pop(0)
        finally:
            for future in under_way:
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

    async def _serve(self, requests: list[_Request]) -> list[dict[str, Result]]:
        wanted: defaultdict[Wish, list[str]] = defaultdict(list)
        for ids, wish in requests:
            wanted[wish] += ids
        results: dict[Wish, dict[str, Result]] = {wish: {} for wish in wanted}
        with self.right_of_way:
            for wish, all_ids in wanted.items():
                lineup = self._registry.lineup
                for routed, ids in lineup.by_route(dict.fromkeys(all_ids)).items():
                    model = lineup.in_place_of(routed, wish.model)
                    found = await self._pipeline.read(ids, model)
                    results[wish] |= await self._pipeline.answer(found, routed, "request", Wish(model, wish.levels))
        return [results[wish] for _, wish in requests]
