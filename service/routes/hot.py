"""Writing points and reading forecasts."""

from codecs import BOM_UTF8
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from forecast_core.errors import RollcastError, describe
from forecast_core.table import MAX_ID_BYTES
from forecast_core.wire import (
    MAX_FORECASTS,
    MAX_POINTS,
    ForecastReply,
    ForecastRequest,
    ForecastsReply,
    Observation,
    WriteReply,
)
from service.errors import TooLargeError, WrongMediaError, unknown_series
from service.intake import Intake
from service.lean import Call, LeanRoute, Reply
from service.pipeline import USUAL, Answer, Wish
from service.query import PARAMETERS, Query, parse_query
from service.replies import add_result, forecast_reply, forecasts_reply, to_json
from service.state import Service

_forecast_request = TypeAdapter(ForecastRequest)


async def post_observations(service: Service, call: Call) -> Reply:
    """Stores one observation or an array of them. If some are bad the others are still stored, and the reply is 422."""
    query, wish = _query(service, call)
    content = _json(call)
    items = content if isinstance(content, list) else [content]
    if len(items) > MAX_POINTS:
        raise TooLargeError(f"a request may hold at most {MAX_POINTS} observations: split it")
    intake = Intake(items, service.registry.lineup)
    if query.forecast and len(items) > MAX_FORECASTS:
        _limit_forecasts(intake.series_ids())
    await intake.store(service.writer, service.metrics, for_sweep=not query.forecast or wish.model is not None)

    reply: dict[str, Any] = {"accepted": intake.accepted, "rejected": intake.rejected()}
    if query.forecast:
        ids = intake.series_ids()
        if len(ids) == 1:  # the usual case, which does without the machinery of the other
            reply["forecasts"], reply["errors"] = [], []
            results = await service.batcher.compute(ids, wish)
            add_result(reply["forecasts"], reply["errors"], ids[0], results[ids[0]], query)
        else:
            reply |= await forecasts_reply(service.batcher.forecast_many(ids, wish, just_written=True), query)
    return 422 if intake.rejections else 200, to_json(reply)


async def get_forecast(service: Service, call: Call) -> Reply:
    """The forecast, reflecting every write acknowledged before this request."""
    query, wish = _query(service, call)
    if len(call.series_id) > MAX_ID_BYTES:
        raise unknown_series(call.series_id)
    result = await service.batcher.forecast(call.series_id, wish)
    if not isinstance(result, Answer):
        raise result
    return 200, to_json(forecast_reply(call.series_id, result, query))


async def post_forecast(service: Service, call: Call) -> Reply:
    """The forecasts of many series. Those that have none are listed under `errors`."""
    query, wish = _query(service, call)
    content = _json(call)
    if isinstance(content, dict) and isinstance(content.get("series_ids"), list):
        _limit_forecasts(content["series_ids"])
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


def _limit_forecasts(ids: list[str]) -> None:
    if len(ids) > MAX_FORECASTS:
        raise TooLargeError(f"a request may ask for at most {MAX_FORECASTS} forecasts: split it")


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
