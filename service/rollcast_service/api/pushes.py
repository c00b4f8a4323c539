"""Answers `POST /observations`. Small requests for a forecast go the whole way together, as one."""

from collections.abc import Awaitable
from itertools import accumulate, pairwise, starmap
from typing import Any, TypeAlias

import orjson

from rollcast_core.wire import MAX_FORECASTS
from rollcast_service.api.outcome import Reply
from rollcast_service.api.parameters import Query
from rollcast_service.api.serialisation import add_forecasts, limit_forecasts
from rollcast_service.engine.coalescer import Coalescer, Linger
from rollcast_service.engine.registry import Registry
from rollcast_service.engine.runner import USUAL, Wish
from rollcast_service.engine.scheduler import Batcher
from rollcast_service.ingest.validation import Intake
from rollcast_service.ingest.writer import Writer
from rollcast_service.metrics import Metrics

# A batch costs as much as ten requests, whatever its size.
_LINGER = Linger(0.001, until_callers_return=True)


_Push: TypeAlias = tuple[list[Any], Query]


class Pushes:
    def __init__(self, registry: Registry, writer: Writer, batcher: Batcher, metrics: Metrics) -> None:
        self._registry, self._writer, self._batcher, self._metrics = registry, writer, batcher, metrics
        self._small = Coalescer(
            self._answer_together, batcher.batch_size, lanes=2, on_wait=metrics.stage("queue").observe, linger=_LINGER
        )

    def answer(self, items: list[Any], query: Query, wish: Wish) -> Awaitable[Reply]:
        if query.forecast and wish is USUAL and 0 < len(items) <= self._batcher.batch_size:
            return self._small.submit((items, query), len(items))
        return self._answer_alone(items, query, wish)

    async def _answer_alone(self, items: list[Any], query: Query, wish: Wish) -> Reply:
        intake = Intake(items, self._registry.lineup)
        if query.forecast and len(items) > MAX_FORECASTS:
            limit_forecasts(intake.series_ids())
        await intake.store(self._writer, self._metrics, for_sweep=not query.forecast or wish is not USUAL)
        reply = intake.reply()
        if query.forecast:
            reply["forecasts"], reply["errors"] = [], []
            async for series_ids, results in self._batcher.forecast_many(intake.series_ids(), wish, just_written=True):
                add_forecasts(reply, series_ids, results, query)
        return _encoded(reply)

    async def _answer_together(self, pushes: list[_Push]) -> list[Reply]:
        requests = list(starmap(range, pairwise([0, *accumulate(len(items) for items, _ in pushes)])))
        intake = Intake([item for items, _ in pushes for item in items], self._registry.lineup, requests)
        with self._batcher.right_of_way:
            await intake.store(self._writer, self._metrics, for_sweep=False)
            results = await self._batcher.compute(intake.series_ids(), USUAL)
        replies = []
        for rows, (_, query) in zip(requests, pushes, strict=True):
            reply = intake.reply(rows)
            reply["forecasts"], reply["errors"] = [], []
            add_forecasts(reply, intake.series_ids(rows), results, query)
            replies.append(_encoded(reply))
        return replies


def _encoded(reply: dict[str, Any]) -> Reply:
    """Of a `WriteReply`."""
    return 422 if reply["rejected"] else 200, orjson.dumps(reply)
