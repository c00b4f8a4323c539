"""Forecasts as JSON."""

from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from forecast_core import clock
from forecast_core.errors import RollcastError
from forecast_core.forecast import timeline
from forecast_core.forecast_table import Timeline
from forecast_core.steps import Step
from forecast_core.wire import MAX_FORECASTS, SeriesError
from service.errors import TooLargeError
from service.memo import Answer
from service.pipeline import Result
from service.query import Query

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z
_IN_THE_PAST = "the whole forecast lies in the past: the series' newest value is that old"


def to_json(content: object) -> bytes:
    return orjson.dumps(content, option=_OPTIONS)


def limit_forecasts(series_ids: list[str]) -> None:
    if len(series_ids) > MAX_FORECASTS:
        raise TooLargeError(f"a request may ask for at most {MAX_FORECASTS} forecasts: split it")


def forecast_reply(answer: Answer, query: Query) -> dict[str, Any]:
    """A `ForecastReply`, with arrays for its lists."""
    forecast, model = answer.forecast, answer.model
    step, selection = forecast.step, query.selection_for(model)
    steps, as_of, timestamps, end = _times(step, model.zone, forecast.origin, forecast.first_lead, forecast.horizon)
    table: dict[str, Any] = selection.table(forecast, steps)
    if selection.has_all_rows:
        table["timestamp"] = timestamps
    return {
        "series_id": answer.series_id,
        "model": model.name,
        "model_version": model.version,
        "method": forecast.method,
        "as_of": as_of,
        "step": step.iso,
        "imputed": forecast.imputed,
        "notes": [*forecast.notes, _IN_THE_PAST] if end < clock.now() else forecast.notes,
        "forecast": table,
    }


class _Times(NamedTuple):
    steps: Timeline
    as_of: orjson.Fragment
    timestamps: orjson.Fragment
    end: int


@lru_cache(maxsize=1024)
def _times(step: Step, zone: str, origin: int, first_lead: int, horizon: int) -> _Times:
    """Encoded once for all the series that share them, since a timestamp takes longer to write than a number."""
    steps = timeline(step, zone, origin, horizon)
    as_of, timestamps = (orjson.Fragment(to_json(part)) for part in (steps[0], steps[first_lead:]))
    return _Times(steps, as_of, timestamps, steps.view(np.int64).item(-1) + step.duration)


async def forecasts_reply(results: AsyncIterator[tuple[str, Result]], query: Query) -> dict[str, Any]:
    """A `ForecastsReply`. Each forecast is encoded as it comes, so that none holds on to its batch's arrays."""
    forecasts: list[orjson.Fragment] = []
    errors: list[SeriesError] = []
    async for series_id, result in results:
        add_result(forecasts, errors, series_id, result, query)
    return {"forecasts": forecasts, "errors": errors}


def add_result(
    forecasts: list[orjson.Fragment], errors: list[SeriesError], series_id: str, result: Result, query: Query
) -> None:
    if isinstance(result, Answer):
        try:
            forecasts.append(orjson.Fragment(to_json(forecast_reply(result, query))))
            return
        except RollcastError as error:
            result = error
    errors.append({"series_id": series_id, "reason": str(result)})
