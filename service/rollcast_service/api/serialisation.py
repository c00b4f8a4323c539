"""Forecasts as JSON."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from rollcast_core.errors import RollcastError
from rollcast_core.forecast.results import Leads, Timeline, timeline
from rollcast_core.time import clock
from rollcast_core.wire import MAX_FORECASTS
from rollcast_service.api.parameters import Query
from rollcast_service.engine.answer import Answer, Result, read_heading
from rollcast_service.errors import TooLargeError

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z
_IN_THE_PAST = "the whole forecast lies in the past: the series' newest value is that old"


def to_json(content: object) -> bytes:
    return orjson.dumps(content, option=_OPTIONS)


def limit_forecasts(series_ids: list[str]) -> None:
    if len(series_ids) > MAX_FORECASTS:
        raise TooLargeError(f"a request may ask for at most {MAX_FORECASTS} forecasts: split it")


def forecast_json(series_id: str, answer: Answer, query: Query, now: int) -> bytes:
    """A `ForecastReply`."""
    model, lines = answer.model, answer.lines.split(b"\n")
    leads, timestamps, closed, end, usual, belated = _opening(model.name, model.version, model.zone, lines[0])
    table = lines[1 + query.target_in(model) if query.target else 1]
    reply = b'{"series_id":%b,%b,%b}' % (orjson.dumps(series_id), belated if end < now else usual, table[1:])
    if not query.period and not closed:
        return reply
    period, whole = query.period_in(model.options.timezone), orjson.loads(reply)
    rows = period.rows(leads, timestamps, closed)
    columns = {name: [column[row] for row in rows] for name, column in whole["forecast"].items()}
    return orjson.dumps(whole | {"forecast": columns})


class _Opening(NamedTuple):
    leads: Leads
    timestamps: Timeline
    closed: list[int]
    end: int
    usual: bytes
    """A reply, from after the series' id to the end of the timestamps."""
    belated: bytes
    """The same, for after the `end`."""


@lru_cache(maxsize=1024)
def _opening(model: str, version: str, zone: str, heading: bytes) -> _Opening:
    """Series of a fleet mostly share one."""
    leads, origin, imputed, method, kind, notes, closed = read_heading(heading)
    steps = timeline(leads, zone, origin)
    reply = {"model": model, "model_version": version, "method": method, "kind": kind}
    timing = {"as_of": steps[0], "step": leads.step.iso, "timezone": zone, "imputed": imputed}
    table = {"timestamp": orjson.Fragment(to_json(steps[1:]))}
    usual, belated = (
        to_json(reply | timing | {"notes": some, "forecast": table})[1:-2] for some in (notes, [*notes, _IN_THE_PAST])
    )
    return _Opening(leads, steps[1:], closed, steps.view(np.int64).item(-1) + leads.step.duration, usual, belated)


def add_forecasts(
    reply: dict[str, Any], series_ids: Iterable[str], results: Mapping[str, Result], query: Query
) -> None:
    """To the lists of a `ForecastsReply`."""
    forecasts, now = reply["forecasts"], clock.now()
    for series_id in series_ids:
        if isinstance(result := results[series_id], Answer):
            try:
                forecasts.append(orjson.Fragment(forecast_json(series_id, result, query, now)))
                continue
            except RollcastError as error:
                result = error
        reply["errors"].append({"series_id": series_id, "reason": str(result)})
