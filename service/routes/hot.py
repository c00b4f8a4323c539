"""Writing points and reading forecasts."""

from codecs import BOM_UTF8
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from forecast_core.errors import RollcastError, describe
from forecast_core.table import MAX_ID_BYTES
from forecast_core.wire import (
    MAX_POINTS,
    ForecastReply,
    ForecastRequest,
    ForecastsReply,
    Observation,
    WriteReply,
)
from service.errors import TooLargeError, WrongMediaError, unknown_series
from service.lean import Call, LeanRoute, Reply
from service.memo import Answer
from service.pipeline import USUAL, Wish
from service.pushes import Push
from service.query import PARAMETERS, Query, parse_query
from service.replies import forecast_reply, forecasts_reply, limit_forecasts, to_json
from service.state import Service

_forecast_request = TypeAdapter(ForecastRequest)


async def post_observations(service: Service, call: Call) -> Reply:
    """Stores one observation or an array of them. If some are bad the others are still stored, and the reply is 422."""
    query, wish = _query(service, call)
    content = _json(call)
    items = content if isinstance(content, list) else [content]
    if len(items) > MAX_POINTS:
        raise TooLargeError(f"a request may hold at most {MAX_POINTS} observations: split it")
    reply = await service.pushes.answer(Push(items, query), wish)
    return 422 if reply["rejected"] else 200, to_json(reply)


async def get_forecast(service: Service, call: Call) -> Reply:
    """The forecast, reflecting every write acknowledged before this request."""
    query, wish = _query(service, call)
    if len(call.series_id) > MAX_ID_BYTES:
        raise unknown_series(call.series_id)
    result = await service.batcher.forecast(call.series_id, wish)
    if not isinstance(result, Answer):
        raise result
    return 200, to_json(forecast_reply(result, query))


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
    return 200, to_json(await forecasts_reply(service.batcher.forecast_many(ids, wish), query))


def _query(service: Service, call: Call) -> tuple[Query, Wish]:
    lineup = service.registry.lineup
    query = parse_query(call.query, lineup.zone)
    if query.model is None and query.selection.is_band:
        return query, USUAL
    return query, Wish(lineup.named(query.model) if query.model else None, not query.selection.is_band)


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
