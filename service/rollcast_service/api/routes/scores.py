"""How good the forecasts have been."""

from datetime import datetime
from math import isnan
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel

from rollcast_core.errors import RollcastError
from rollcast_core.time.clock import to_datetime
from rollcast_service.api.routes.dependencies import Running
from rollcast_service.api.routes.series import NamedSeries
from rollcast_service.engine.answer import Answer
from rollcast_service.engine.cache import cached_answer, card_in
from rollcast_service.engine.scoring import ANOMALY_DISTANCE, Scorecards
from rollcast_service.service import Service
from rollcast_service.stores.contract import Ranking

router = APIRouter(tags=["scores"])

_SAVES_TRIED = 3


class Expected(BaseModel):
    timestamp: datetime
    value: float
    p10: float
    p90: float
    distance: float
    """Of the actual from the median, in widths of the band's wider half."""


class Scores(BaseModel):
    series_id: str
    model: str
    scored: int
    leads: tuple[int, int]
    """The first and the last step ahead that are scored. All between count alike."""
    mae: float | None
    seasonal_naive_mae: float | None
    skill: float | None
    """1 - mae / seasonal_naive_mae: above zero the model does better."""
    coverage: float | None
    """The share of actuals from p10 to p90."""
    anomalous: bool
    expected: Expected | None
    """What had been forecast for the newest point."""


class Ranked(BaseModel):
    series_id: str
    score: float


@router.get("/scores")
async def rank_series(
    service: Running, ranking: Ranking = "worst", limit: Annotated[int, Query(ge=1, le=100)] = 20
) -> list[Ranked]:
    """The worst series, by error relative to seasonal naive's, or the anomalous ones, by distance from the band."""
    return [Ranked(series_id=series_id, score=rank) for series_id, rank in await service.store.top(ranking, limit)]


@router.get("/scores/{series_id:text}")
async def get_scores(service: Running, series_id: NamedSeries) -> Scores:
    """The errors of the forecasts that had been issued for the actuals since received."""
    if not service.settings.scoring:
        raise RollcastError("scoring is switched off: start the service without --no-scoring")
    answer, memo = await _scored(service, series_id)
    leads = answer.heading.leads
    cards = Scorecards([card_in(memo)], leads)
    [card], expected = cards.cards, None
    (scored, in_band, error, naive_error), (low, median, high) = card["sums"].tolist(), card["expected"].tolist()
    if card["width"] and not isnan(median):
        [instant] = leads.step.from_axis(np.array([card["newest_at"]]), answer.model.zone).tolist()
        expected = Expected(timestamp=to_datetime(instant), value=median, p10=low, p90=high, distance=card["distance"])
    return Scores(
        series_id=series_id,
        model=answer.model.name,
        scored=scored,
        leads=(leads.first, leads.last),
        mae=error / scored if scored else None,
        seasonal_naive_mae=naive_error / scored if scored else None,
        skill=1 - cards.relative_errors().item() if scored else None,
        coverage=in_band / scored if scored else None,
        anomalous=bool(card["distance"] > ANOMALY_DISTANCE),
        expected=expected,
    )


async def _scored(service: Service, series_id: str) -> tuple[Answer, bytes]:
    """The current forecast and its memo. Saving that fails when an earlier forecast's memo gets in first."""
    for _ in range(_SAVES_TRIED):
        result = (await service.batcher.forecast([series_id]))[series_id]
        if not isinstance(result, Answer):
            raise result
        await service.keeper.flush()
        answer, found = result, await service.store.read([series_id], ())
        if cached_answer(answer.model, found.stamps[0], found.memos[0]):
            break
    return answer, found.memos[0]
