"""Answers `GET /forecast/{series_id}`. Concurrent requests look in the cache together."""

from collections.abc import Awaitable
from typing import TypeAlias

from rollcast_core.errors import RollcastError
from rollcast_core.time import clock
from rollcast_service.api.outcome import Outcome
from rollcast_service.api.parameters import Query
from rollcast_service.api.serialisation import forecast_json
from rollcast_service.engine.answer import Answer, Result
from rollcast_service.engine.coalescer import Coalescer
from rollcast_service.engine.runner import Wish
from rollcast_service.engine.scheduler import Batcher

_LOOKUPS_PER_READ = 256

_Ask: TypeAlias = tuple[str, Query, Wish]


class Lookups:
    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher
        self._coalescer = Coalescer(self._look_up, _LOOKUPS_PER_READ, lanes=2)

    def answer(self, series_id: str, query: Query, wish: Wish) -> Awaitable[Outcome]:
        ask = series_id, query, wish
        return self._coalescer.submit(ask) if wish.may_be_cached else self._compute(ask)

    async def _look_up(self, asks: list[_Ask]) -> list[Outcome]:
        series_ids, _, wishes = zip(*asks, strict=True)
        results, now = await self._batcher.cached(series_ids, wishes), clock.now()
        return [
            _outcome(ask, result, now) if result else self._compute(ask)
            for ask, result in zip(asks, results, strict=True)
        ]

    async def _compute(self, ask: _Ask) -> Outcome:
        series_id, _, wish = ask
        results = await self._batcher.compute([series_id], wish)
        return _outcome(ask, results[series_id], clock.now())


def _outcome(ask: _Ask, result: Result, now: int) -> Outcome:
    try:
        return (200, forecast_json(ask[0], result, ask[1], now)) if isinstance(result, Answer) else result
    except RollcastError as error:
        return error
