"""How good the forecasts have been."""

from datetime import datetime
from math import isnan

import numpy as np
from pydantic import BaseModel, Field

from rollcast_core.errors import RollcastError
from rollcast_core.table import VALUE
from rollcast_core.time.clock import to_datetime
from rollcast_service.api.endpoints import Request, endpoint
from rollcast_service.api.parameters import Query, SeriesQuery
from rollcast_service.engine.cache import cached_result
from rollcast_service.engine.encoding import EncodedForecast
from rollcast_service.engine.scoring import ANOMALY_DISTANCE, Scorecards
from rollcast_service.service import Service
from rollcast_service.stores.contract import Ranking

_SAVES_TRIED = 3


class RankingQuery(Query):
    ranking: Ranking = "worst"
    limit: int = Field(20, ge=1, le=100)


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
    window: int
    """The newest of the scored steps, which the errors and the coverage are of."""
    leads: list[int]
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


@endpoint("GET", "/scores")
async def rank_series(request: Request[RankingQuery]) -> list[Ranked]:
    """The worst series, by error relative to seasonal naive's, or the anomalous ones, by distance from the band."""
    top = await request.service.store.top(request.query.ranking, request.query.limit)
    return [Ranked(series_id=series_id, score=score) for series_id, score in top]


@endpoint("GET", "/scores/{series_id}")
async def get_scores(request: Request[SeriesQuery]) -> Scores:
    """The errors of the forecasts that had been issued for the actuals since received."""
    service, series_id = request.service, request.path_params["series_id"] or request.query.id
    if not service.settings.scoring:
        raise RollcastError("scoring is switched off: start the service without --no-scoring")
    forecast, scorecard = await _scored(service, series_id)
    leads = forecast.header.leads
    cards = Scorecards([scorecard], leads)
    [card], expected = cards.cards, None
    (scored, in_band, error, naive_error), (low, median, high) = (
        cards.recent_sums[0].tolist(),
        card["expected"].tolist(),
    )
    if card["width"] and not isnan(median):
        [instant] = leads.step.from_axis(np.array([card["newest_at"]]), forecast.header.zone).tolist()
        expected = Expected(timestamp=to_datetime(instant), value=median, p10=low, p90=high, distance=card["distance"])
    return Scores(
        series_id=series_id,
        model=forecast.model.name,
        scored=scored + card["forgotten"],
        window=scored,
        leads=[leads.first, leads.last],
        mae=error / scored if scored else None,
        seasonal_naive_mae=naive_error / scored if scored else None,
        skill=1 - cards.relative_errors().item() if scored else None,
        coverage=in_band / scored if scored else None,
        anomalous=bool(card["distance"] > ANOMALY_DISTANCE),
        expected=expected,
    )


async def _scored(service: Service, series_id: str) -> tuple[EncodedForecast, bytes]:
    """The current forecast and the scorecard. Saving them fails when an earlier forecast's scores get in first."""
    for _ in range(_SAVES_TRIED):
        result = (await service.scheduler.forecast([series_id]))[series_id]
        if isinstance(result, RollcastError):
            raise result
        await service.scheduler.flush()
        forecast, stored = result, await service.store.read([series_id], [VALUE])
        if cached_result(series_id, forecast.model, stored.revisions[0], stored.cache_entries[0]):
            break
    return forecast, stored.scorecards[0]
