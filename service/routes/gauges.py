"""Chosen series' forecasts as Prometheus gauges, to alert on what is about to happen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from forecast_core.errors import RollcastError
from forecast_core.forecast import timeline
from forecast_core.forecast_table import Selection
from forecast_core.steps import Step
from service.errors import TooLargeError
from service.pipeline import Answer
from service.routes.dependencies import Running

router = APIRouter(tags=["operations"])

MAX_SERIES = 1000
MAX_HORIZONS = 8
_QUANTILES = {"0.1": "p10", "0.5": "value", "0.9": "p90"}


@dataclass
class _Gauges(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


@router.get("/metrics/forecasts", response_class=Response)
async def get_forecast_gauges(
    service: Running,
    series: Annotated[list[str], Query(default_factory=list, description="An id. Repeatable.")],
    prefix: Annotated[list[str], Query(default_factory=list, max_length=20, description="Repeatable.")],
    horizon: Annotated[
        list[str],
        Query(default_factory=list, max_length=MAX_HORIZONS, description="Such as `4h`. Default: the model's reach."),
    ],
) -> Response:
    """`rollcast_forecast{series_id, horizon, quantile}`, for up to 1,000 series."""
    if not series and not prefix:
        raise RollcastError("choose the series, with ?series=ID or ?prefix=TEXT")
    spans = {text: Step.parse(text).duration for text in horizon}
    ids = set(series)
    for start in prefix:
        ids.update(await service.store.list_series(start, "", MAX_SERIES + 1))
    if len(ids) > MAX_SERIES:
        raise TooLargeError(f"a scrape may cover at most {MAX_SERIES} series: split it, by longer prefixes")

    values = GaugeMetricFamily("rollcast_forecast", "The forecast", labels=("series_id", "horizon", "quantile"))
    as_of = GaugeMetricFamily("rollcast_forecast_as_of_seconds", "What horizons count from", labels=("series_id",))
    async for series_id, answer in service.batcher.forecast_many(sorted(ids), None):
        if isinstance(answer, Answer) and answer.forecast.bands:
            forecast = answer.forecast
            steps = timeline(forecast.step, answer.model.zone, forecast.origin, forecast.horizon)
            table = Selection().table(forecast, steps, forecast.first_lead)
            as_of.add_metric([series_id], steps[0].astype(np.int64) / 1e6)
            for name, lead in _leads(spans, forecast.step, forecast.horizon):
                if lead < forecast.first_lead or lead > forecast.horizon:
                    raise RollcastError(f"{name} is beyond the reach of the forecast of {series_id!r}: raise --horizon")
                for quantile, column in _QUANTILES.items():
                    values.add_metric([series_id, name, quantile], table[column][lead - forecast.first_lead])
    return Response(generate_latest(_Gauges([values, as_of])), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _leads(spans: dict[str, int], step: Step, reach: int) -> Iterator[tuple[str, int]]:
    if not spans:
        yield str(Step(step.count * reach, step.unit)), reach
    for name, span in spans.items():
        yield name, max(round(span / step.duration), 1)
