"""JSON bodies in, and forecasts out."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic_core import from_json

from rollcast_core.errors import RollcastError
from rollcast_core.forecast.results import Timeline, timeline
from rollcast_core.forecast.table import Period
from rollcast_core.time import clock
from rollcast_core.wire import MAX_JSON_CONTAINERS
from rollcast_service.api.parameters import ForecastQuery
from rollcast_service.engine.encoding import EncodedForecast, ForecastHeader, read_header
from rollcast_service.errors import MediaTypeError, TooLargeError

to_json = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z)
_IN_THE_PAST = "the whole forecast lies in the past: the series' newest value is that old"


def read_json(body: bytes, headers: dict[bytes, bytes]) -> Any:
    # The other types are those that a page from another site may send without asking first.
    if b"json" not in headers.get(b"content-type", b"json").partition(b";")[0].lower():
        raise MediaTypeError("the body must be JSON: send it with `Content-Type: application/json`")
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise MediaTypeError("the body must not be compressed")
    if len(body) > MAX_JSON_CONTAINERS and body.count(b"{") + body.count(b"[") > MAX_JSON_CONTAINERS:
        raise TooLargeError(f"a body may hold at most {MAX_JSON_CONTAINERS} objects and arrays: split the request")
    try:
        return from_json(body.removeprefix(BOM_UTF8))  # unlike orjson it reads NaN, which then costs one point
    except ValueError as error:
        raise RollcastError(f"the body is not valid JSON: {error}") from None


def forecast_json(series_id: str, forecast: EncodedForecast, query: ForecastQuery) -> bytes:
    """A `ForecastReply`."""
    model, lines = forecast.model, forecast.lines.split(b"\n")
    start = _reply_start(model.name, model.version, lines[0])
    table = lines[1 + model.target_index(query.target) if query.target else 1]
    fields = start.json_when_past if start.forecast_end < clock.now() else start.json
    reply = b'{"series_id":%b,%b,%b}' % (orjson.dumps(series_id), fields, table[1:])
    if not query.has_period and not start.header.closed:
        return reply
    period = Period() if forecast.has_asked_horizon and query.horizon else query.period(start.header.zone)
    rows = period.rows(start.header.leads, start.timestamps, start.header.closed)
    whole = orjson.loads(reply)
    columns = {name: [column[row] for row in rows] for name, column in whole["forecast"].items()}
    return orjson.dumps(whole | {"forecast": columns})


class _ReplyStart(NamedTuple):
    header: ForecastHeader
    timestamps: Timeline
    forecast_end: int
    json: bytes
    """A reply, from after the series' id to the end of the timestamps."""
    json_when_past: bytes


@lru_cache(maxsize=1024)
def _reply_start(model: str, version: str, header_line: bytes) -> _ReplyStart:
    """Series of a fleet mostly share one."""
    header = read_header(header_line)
    step, times = header.leads.step, timeline(header.leads, header.zone, header.origin)
    reply = {"model": model, "model_version": version, "method": header.method, "kind": header.kind}
    timing = {"as_of": times[0], "step": step.iso, "timezone": header.zone, "imputed": header.imputed}

    def with_notes(notes: Sequence[str]) -> bytes:
        return to_json(reply | timing | {"notes": notes, "forecast": {"timestamp": times[1:]}})[1:-2]

    end = times.view(np.int64).item(-1) + step.duration
    return _ReplyStart(header, times[1:], end, with_notes(header.notes), with_notes([*header.notes, _IN_THE_PAST]))
