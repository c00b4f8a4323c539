"""Writing points and reading forecasts."""

from codecs import BOM_UTF8
from collections.abc import Awaitable
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from rollcast_core.errors import RollcastError, describe
from rollcast_core.table import MAX_ID_BYTES
from rollcast_core.wire import (
    MAX_POINTS,
    ForecastReply,
    ForecastRequest,
    ForecastsReply,
    Observation,
    WriteReply,
)
from rollcast_service.api.lean import Call, LeanRoute
from rollcast_service.api.outcome import Outcome, Reply
from rollcast_service.api.parameters import PARAMETERS, Query, parse_query
from rollcast_service.api.serialisation import add_forecasts, limit_forecasts, to_json
from rollcast_service.engine.runner import USUAL, Wish
from rollcast_service.errors import TooLargeError, WrongMediaError, unknown_series
from rollcast_service.service import Service

_forecast_request = TypeAdapter(ForecastRequest)


def post_observations(service: Service, call: Call) -> Awaitable[Reply]:
    """Stores one observation or an array of them. If some are bad the others are still stored, and the reply is 422."""
    query, wish = _query(service, call)
    content = _json(call)
    items = content if isinstance(content, list) else [content]
    if len(items) > MAX_POINTS:
        raise TooLargeError(f"a request may hold at most {MAX_POINTS} observations: split it")
    return service.pushes.answer(items, query, wish)


def get_forecast(service: Service, call: Call) -> Awaitable[Outcome]:
    """The forecast, reflecting every write acknowledged before this request."""
    query, wish = _query(service, call)
    if len(call.series_id) > MAX_ID_BYTES:
        raise unknown_series(call.series_id)
    return service.lookups.answer(call.series_id, query, wish)


async def post_forecast(service: Service, call: Call) -> Reply:
    """The forecasts of many series. Those that have none are listed under `errors`."""
    query, wish = _query(service, call)
    content = _json(call)
    if isinstance(content, dict) and isinstance(content.get("series_ids"), list):
        limit_forecasts(content["series_ids"])
    try:
        ids = _forecast_request.validate_python(content)["series_ids"]
    except ValidationError as error:
        raise RollcastError(f'the body must be {{"series_ids": [...]}}: {describe(error.errors()[:3])}') from None
    reply: dict[str, Any] = {"forecasts": [], "errors": []}
    async for series_ids, results in service.batcher.forecast_many(ids, wish):
        add_forecasts(reply, series_ids, results, query)
    return 200, to_json(reply)


def _query(service: Service, call: Call) -> tuple[Query, Wish]:
    lineup = service.registry.lineup
    query = parse_query(call.query, lineup.zone)
    if query.model is None and query.levels == USUAL.levels:
        return query, USUAL
    return query, Wish(lineup.named(query.model) if query.model else None, query.levels)


def _json(call: Call) -> Any:
    # The other types are those that a page from another site may send without asking first.
    if b"json" not in call.headers.get(b"content-type", b"json").partition(b";")[0].lower():
        raise WrongMediaError("the body must be JSON: send it with `Content-Type: application/json`")
    if call.headers.get(b"content-encoding", b"identity") != b"identity":
        raise WrongMediaError("the body must not be compressed")
    try:
        return from_json(call.body.removeprefix(BOM_UTF8))  # unlike orjson it reads NaN, which then costs one point
    except ValueError as error:
        raise RollcastError(f"the body is not valid JSON: {error}") from None


ROUTES = (
    LeanRoute(
        "POST",
        "/observations",
        "write",
        post_observations,
        Observation | list[Observation],
        WriteReply,
        {"forecast": "With `true`, the reply holds a forecast of each series written.", **PARAMETERS},
    ),
    LeanRoute("GET", "/forecast/{series_id}", "read", get_forecast, None, ForecastReply, PARAMETERS),
    LeanRoute("POST", "/forecast", "read", post_forecast, ForecastRequest, ForecastsReply, PARAMETERS),
)
