"""Reading forecasts."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from rollcast_core.errors import RollcastError, describe
from rollcast_core.table import MAX_ID_BYTES
from rollcast_core.wire import MAX_FORECASTS, MAX_REPLY_NUMBERS, ForecastReply, ForecastRequest, ForecastsReply
from rollcast_service.api.endpoints import Request, endpoint
from rollcast_service.api.parameters import ForecastQuery
from rollcast_service.api.serialisation import forecast_json, read_json, to_json
from rollcast_service.engine.encoding import ForecastResults
from rollcast_service.engine.runner import DEFAULT_OPTIONS, ForecastOptions
from rollcast_service.engine.scheduler import PendingForecasts
from rollcast_service.errors import TooLargeError, unknown_series

_forecast_request = TypeAdapter(ForecastRequest)
_REPLY_TOO_LARGE = f"a reply may hold at most {MAX_REPLY_NUMBERS} numbers: ask for fewer series, quantiles or steps"


@endpoint("GET", "/forecast/{series_id}", reply=ForecastReply)
async def get_forecast(request: Request[ForecastQuery]) -> bytes:
    """The forecast, reflecting every write acknowledged before this request."""
    service, series_id, options = request.service, request.path_params["series_id"], forecast_options(request)
    if len(series_id) > MAX_ID_BYTES:
        raise unknown_series(series_id)
    results = await service.scheduler.forecast([series_id], options)
    if request.query.has_period:
        results = await _extended(request, [series_id], results)
    if isinstance(result := results[series_id], RollcastError):
        raise result
    return forecast_json(series_id, result, request.query)


@endpoint("POST", "/forecast", body=ForecastRequest, reply=ForecastsReply)
async def post_forecast(request: Request[ForecastQuery]) -> bytes:
    """The forecasts of many series. Those that have none are listed under `errors`."""
    options, content = forecast_options(request), read_json(request.body, request.headers)
    if isinstance(content, dict):
        content = dict(islice(content.items(), 3))  # enough to name a wrong key, and each would make an error
    try:
        series_ids = _forecast_request.validate_python(content)["series_ids"]
    except ValidationError as error:
        raise RollcastError(f'the body must be {{"series_ids": [...]}}: {describe(error.errors()[:3])}') from None
    limit_reply(request, series_ids, options)
    return to_json(await list_forecasts(request, request.service.scheduler.forecast_many(series_ids, options)))


def forecast_options(request: Request[Any]) -> ForecastOptions:
    """Checks the whole query, so that a mistake in it is found before any work is done."""
    query, models = request.query, request.service.registry.models
    if query.has_period:
        query.period(models.zone)
    if query.model is None and not query.quantiles:
        return DEFAULT_OPTIONS
    return ForecastOptions(models.named(query.model) if query.model else None, query.levels)


def limit_reply(request: Request[Any], series_ids: Sequence[str], options: ForecastOptions) -> None:
    """Refuses what will plainly be too much. `list_forecasts` counts again where the steps depend on the series."""
    if len(series_ids) > MAX_FORECASTS:
        raise TooLargeError(f"a request may ask for at most {MAX_FORECASTS} forecasts: split it")
    if not request.query.has_period:
        routed = request.service.registry.models.by_route(series_ids)
        steps = sum((options.model or model).usual_horizon * len(ids) for model, ids in routed.items())
        if steps * (2 + len(options.levels)) > MAX_REPLY_NUMBERS:
            raise TooLargeError(_REPLY_TOO_LARGE)


async def list_forecasts(request: Request[Any], batches: PendingForecasts, on_refusal: str = "") -> dict[str, Any]:
    """A `ForecastsReply`."""
    forecasts, errors, numbers = list[bytes](), [], 0
    for series_ids, pending in batches:
        results, first = await pending, len(forecasts)
        if request.query.has_period:
            results = await _extended(request, series_ids, results)
        for series_id in series_ids:
            result = results[series_id]
            try:
                if not isinstance(result, RollcastError):
                    forecasts.append(forecast_json(series_id, result, request.query))
                    continue
            except RollcastError as error:
                result = error
            errors.append({"series_id": series_id, "reason": str(result)})
        numbers += sum(forecast.count(b",") for forecast in forecasts[first:])
        if numbers > 1.2 * MAX_REPLY_NUMBERS:  # the commas of the other fields are in the count
            raise TooLargeError(_REPLY_TOO_LARGE + on_refusal)
    return {"forecasts": list(map(orjson.Fragment, forecasts)), "errors": errors}


async def _extended(request: Request[Any], series_ids: Sequence[str], results: ForecastResults) -> ForecastResults:
    return await request.service.scheduler.extend(series_ids, results, forecast_options(request), request.query.period)
