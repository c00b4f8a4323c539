"""Chosen series' forecasts as Prometheus gauges, to alert on what is about to happen."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rollcast_core.errors import RollcastError
from rollcast_core.forecast.results import timeline
from rollcast_core.time.clock import EARLIEST, LATEST, SECOND
from rollcast_core.time.steps import Step
from rollcast_service.api.routes.dependencies import Running
from rollcast_service.engine.answer import Answer, Result
from rollcast_service.errors import TooLargeError

router = APIRouter(tags=["operations"])

MAX_SERIES = 1000
MAX_HORIZONS = 8
_QUANTILES = {"0.1": "p10", "0.5": "value", "0.9": "p90"}


class _Gauges(Collector):
    """A series that cannot answer is marked as such: failing the scrape would silence the others' alerts."""

    def __init__(self, spans: dict[str, int]) -> None:
        self._spans = spans
        self._values = _family("", "The forecast", "horizon", "quantile")
        self._as_of = _family("_as_of_seconds", "What horizons count from")
        self._available = _family("_available", "0 where the series has no forecast at this horizon", "horizon")

    def collect(self) -> list[Metric]:
        return [self._values, self._as_of, self._available]

    def add(self, series_id: str, result: Result) -> None:
        if not isinstance(result, Answer) or not result.model.targets:
            for name in self._spans or [""]:
                self._available.add_metric([series_id, name], 0)
            return
        leads, origin, *_, closed = result.heading
        table, instants = result.first_table, timeline(leads, result.model.zone, origin).view(np.int64)
        step, ahead = leads.step, instants[1:] - instants[0]
        self._as_of.add_metric([series_id], instants[0] / SECOND)
        for name, span in (self._spans or {str(replace(step, count=step.count * leads.last)): ahead[-1]}).items():
            row = int(np.abs(ahead - span).argmin())
            is_in_reach = ahead[0] - step.duration / 2 <= span <= ahead[-1] + step.duration / 2 and row not in closed
            self._available.add_metric([series_id, name], int(is_in_reach))
            for quantile, column in _QUANTILES.items() if is_in_reach else ():
                self._values.add_metric([series_id, name, quantile], table[column][row])


def _family(suffix: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"rollcast_forecast{suffix}", meaning, labels=("series_id", *labels))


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
    spans = {text: _span(text) for text in horizon}
    ids = set(series)
    for start in prefix:
        ids.update(await service.store.list_series(start, "", MAX_SERIES + 1))
    if len(ids) > MAX_SERIES:
        raise TooLargeError(f"a scrape may cover at most {MAX_SERIES} series: split it, by longer prefixes")

    gauges = _Gauges(spans)
    async for series_ids, results in service.batcher.forecast_many(sorted(ids)):
        for series_id in series_ids:
            gauges.add(series_id, results[series_id])
    return Response(generate_latest(gauges), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _span(text: str) -> int:
    return min(Step.parse(text).duration, LATEST - EARLIEST)
