"""Answers `POST /observations`. Small requests for a forecast go the whole way together, as one."""

from collections.abc import Awaitable
from typing import Any, NamedTuple

from forecast_core.wire import MAX_FORECASTS
from service.batcher import Batcher
from service.coalescer import Coalescer
from service.intake import Intake
from service.metrics import Metrics
from service.pipeline import USUAL, Wish
from service.query import Query
from service.registry import Registry
from service.replies import add_result, forecasts_reply, limit_forecasts
from service.writer import Writer

# Long enough for the callers just answered to come back. A batch costs as much as ten requests, whatever its size.
_LINGER_SECONDS = 0.001


class Push(NamedTuple):
    items: list[Any]
    query: Query


class Pushes:
    def __init__(self, registry: Registry, writer: Writer, batcher: Batcher, metrics: Metrics) -> None:
        self._registry, self._writer, self._batcher, self._metrics = registry, writer, batcher, metrics
        self._small = Coalescer(self._answer_together, batcher.batch_size, lanes=2, linger_seconds=_LINGER_SECONDS)

    def answer(self, push: Push, wish: Wish) -> Awaitable[dict[str, Any]]:
        """A `WriteReply`."""
        if push.query.forecast and wish is USUAL and 0 < len(push.items) <= self._batcher.batch_size:
            return self._small.submit(push, len(push.items))
        return self._answer_alone(push, wish)

    async def _answer_alone(self, push: Push, wish: Wish) -> dict[str, Any]:
        intake, query = Intake(push.items, self._registry.lineup), push.query
        if query.forecast and len(push.items) > MAX_FORECASTS:
            limit_forecasts(intake.series_ids())
        await intake.store(self._writer, self._metrics, for_sweep=not query.forecast or wish.model is not None)
        reply = intake.reply()
        if query.forecast:
            results = self._batcher.forecast_many(intake.series_ids(), wish, just_written=True)
            reply |= await forecasts_reply(results, query)
        return reply

    async def _answer_together(self, pushes: list[Push]) -> list[dict[str, Any]]:
        intake = Intake([item for push in pushes for item in push.items], self._registry.lineup)
        with self._batcher.right_of_way:
            await intake.store(self._writer, self._metrics, for_sweep=False)
            results = await self._batcher.compute(intake.series_ids(), USUAL)
        replies, first = [], 0
        for items, query in pushes:
            rows = range(first, first + len(items))
            reply = intake.reply(rows)
            reply["forecasts"], reply["errors"] = [], []
            for series_id in intake.series_ids(rows):
                add_result(reply["forecasts"], reply["errors"], series_id, results[series_id], query)
            replies.append(reply)
            first = rows.stop
        return replies
