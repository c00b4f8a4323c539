"""Chosen series' forecasts as Prometheus gauges, to alert on what is about to happen."""

from dataclasses import replace

import numpy as np
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import Field
from starlette.responses import Response

from rollcast_core.arrays import Ints
from rollcast_core.errors import RollcastError
from rollcast_core.forecast.results import timeline
from rollcast_core.time.clock import EARLIEST, LATEST, SECOND
from rollcast_core.time.steps import Step
from rollcast_service.api.endpoints import Request, endpoint
from rollcast_service.api.parameters import ForecastQuery, Query
from rollcast_service.engine.encoding import EncodedForecast
from rollcast_service.engine.runner import DEFAULT_OPTIONS
from rollcast_service.errors import TooLargeError

_MAX_SERIES = 1000
_QUANTILES = {"0.1": "p10", "0.5": "value", "0.9": "p90"}


class GaugeQuery(Query):
    series: list[str] = Field(default_factory=list)
    """An id. Repeatable."""
    prefix: list[str] = Field(default_factory=list, max_length=20)
    """The start of some ids. Repeatable."""
    horizon: list[str] = Field(default_factory=list, max_length=8)
    """Such as `4h`, and by default the model's reach. Repeatable."""


class _Gauges(Collector):
    """A series that cannot answer is marked as such: failing the scrape would silence the others' alerts."""

    def __init__(self) -> None:
        self._values = _family("", "The forecast", "horizon", "quantile")
        self._as_of = _family("_as_of_seconds", "What horizons count from")
        self._available = _family("_available", "0 where the series has no forecast at this horizon", "horizon")

    def collect(self) -> list[Metric]:
        return [self._values, self._as_of, self._available]

    def add_origin(self, series_id: str, result: EncodedForecast | RollcastError) -> None:
        if isinstance(result, EncodedForecast) and result.model.targets:
            self._as_of.add_metric([series_id], _instants(result)[0] / SECOND)

    def add(self, series_id: str, result: EncodedForecast | RollcastError, horizon: str) -> None:
        """An empty `horizon` stands for the forecast's last step."""
        if not isinstance(result, EncodedForecast) or not result.model.targets:
            self._available.add_metric([series_id, horizon], 0)
            return
        leads, *_, closed = result.header
        step, instants = leads.step, _instants(result)
        ahead = instants[1:] - instants[0]
        span = min(Step.parse(horizon).duration, LATEST - EARLIEST) if horizon else ahead[-1]
        name, row = horizon or str(replace(step, count=step.count * leads.last)), int(np.abs(ahead - span).argmin())
        is_in_reach = ahead[0] - step.duration / 2 <= span <= ahead[-1] + step.duration / 2 and row not in closed
        self._available.add_metric([series_id, name], int(is_in_reach))
        if is_in_reach:
            table = result.first_table
            for quantile, column in _QUANTILES.items():
                self._values.add_metric([series_id, name, quantile], table[column][row])


def _instants(result: EncodedForecast) -> Ints:
    leads, zone, origin, *_ = result.header
    return timeline(leads, zone, origin).view(np.int64)


def _family(suffix: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"rollcast_forecast{suffix}", meaning, labels=("series_id", *labels))


@endpoint("GET", "/metrics/forecasts")
async def get_forecast_gauges(request: Request[GaugeQuery]) -> Response:
    """`rollcast_forecast{series_id, horizon, quantile}`, for up to 1,000 series."""
    service, query = request.service, request.query
    if not query.series and not query.prefix:
        raise RollcastError("choose the series, with ?series=ID or ?prefix=TEXT")
    for horizon in query.horizon:
        Step.parse(horizon)
    gauges = _Gauges()
    ids = set(query.series)
    for prefix in query.prefix:
        ids.update(await service.store.list_series(prefix, "", _MAX_SERIES + 1))
    if len(ids) > _MAX_SERIES:
        raise TooLargeError(f"a scrape may cover at most {_MAX_SERIES} series: split it, by longer prefixes")
    for series_ids, pending in service.scheduler.forecast_many(sorted(ids)):
        results = await pending
        for series_id in series_ids:
            gauges.add_origin(series_id, results[series_id])
        for horizon in dict.fromkeys(query.horizon or [""]):
            period_in = ForecastQuery(horizon=horizon or None).period
            reaching = await service.scheduler.extend(series_ids, results, DEFAULT_OPTIONS, period_in)
            for series_id in series_ids:
                gauges.add(series_id, reaching[series_id], horizon)
    return Response(generate_latest(gauges), media_type=CONTENT_TYPE_PLAIN_0_0_4)
