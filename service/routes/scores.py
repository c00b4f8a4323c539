"""How good the forecasts have been."""

from datetime import datetime
from math import isnan
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel

from forecast_core.clock import to_datetime
from forecast_core.errors import RollcastError
from service.memo import scorecard_in
from service.pipeline import Answer
from service.routes.dependencies import Running
from service.routes.series import NamedSeries
from service.stores.contract import Ranking

router = APIRouter(tags=["scores"])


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
    return [Ranked(series_id=series_id, score=score) for series_id, score in await service.store.top(ranking, limit)]


@router.get("/scores/{series_id:text}")
async def get_scores(service: Running, series_id: NamedSeries) -> Scores:
    """The errors of the forecasts that had been issued for the actuals since received."""
    if not service.settings.scoring:
        raise RollcastError("scoring is switched off: start the service without --no-scoring")
    answer = await service.batcher.forecast(series_id)
    if not isinstance(answer, Answer):
        raise answer
    forecast, model, memo = answer
    card, expected = scorecard_in(memo), None
    if not isnan(card.median):
        [instant] = forecast.step.from_axis(np.array([card.newest_at]), model.zone).tolist()
        expected = Expected(
            timestamp=to_datetime(instant), value=card.median, p10=card.low, p90=card.high, distance=card.distance
        )
    scored = card.scored
    return Scores(
        series_id=series_id,
        model=model.name,
        scored=scored,
        leads=(forecast.first_lead, forecast.horizon),
        mae=card.error / scored if scored else None,
        seasonal_naive_mae=card.naive_error / scored if scored else None,
        skill=1 - card.relative_error if scored else None,
        coverage=card.in_band / scored if scored else None,
        anomalous=card.is_anomalous,
        expected=expected,
    )
