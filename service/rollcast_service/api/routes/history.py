"""Reading a series back: its buffer, and all that it remembers."""

import asyncio
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import SeriesKind
from rollcast_core.history.table import Rules, as_kept, by_step, remembered
from rollcast_core.preprocess.kinds import detect_kind
from rollcast_core.preprocess.resampling import StepNumbering
from rollcast_core.table import LARGEST_NUMBER, NO_POINTS, POINT, VALUE, Points, category_code
from rollcast_core.time.clock import EARLIEST, LATEST
from rollcast_core.time.steps import Step
from rollcast_core.wire import MAX_REPLY_NUMBERS
from rollcast_service.api.endpoints import Request, endpoint
from rollcast_service.api.parameters import SeriesQuery, parse_time
from rollcast_service.api.serialisation import to_json
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.errors import TooLargeError, unknown_series
from rollcast_service.stores.contract import Catalog, StoredSeries

_LONGEST_STEP = Step.parse("100y")


class BufferQuery(SeriesQuery):
    feature: list[str] = Field(default_factory=list)
    """Only these features, or with a blank name none. Repeatable."""


class HistoryQuery(BufferQuery):
    step: str | None = None
    """A row for each such step, such as `1d`. By default the rows are as fine as they are kept."""
    start: str | None = None
    """The first timestamp wanted."""
    end: str | None = None
    """The last timestamp wanted."""


class Buffer(BaseModel):
    series_id: str
    timezone: str
    observations: dict[str, list[float | str | None]]


class History(BaseModel):
    series_id: str
    timezone: str
    kind: SeriesKind
    history: dict[str, list[float | str | None]]


@endpoint("GET", "/observations/{series_id}", reply=Buffer)
async def get_observations(request: Request[BufferQuery]) -> bytes:
    """The buffer, oldest first, with a column for each feature."""
    series_id, stored = await _read(request, with_history=False)
    capacity = request.service.writer.capacity
    columns = {name: np.frombuffer(points, POINT) for name, points in stored.columns.items()}
    values = columns.pop(VALUE, NO_POINTS)[-capacity:]
    columns = {name: _within_buffer(points, values, capacity) for name, points in columns.items()}
    table = _table(columns | {VALUE: values}, stored.catalog)
    zone = request.service.registry.models.route(series_id).zone_for(stored.zone)
    return to_json({"series_id": series_id, "timezone": zone, "observations": table})


@endpoint("GET", "/history/{series_id}", reply=History)
async def get_history(request: Request[HistoryQuery]) -> bytes:
    """All that is remembered, oldest first. Older points are combined by the rules of the series' kind."""
    series_id, stored = await _read(request, with_history=True)
    model = request.service.registry.models.route(series_id)
    return await asyncio.to_thread(_history_json, series_id, stored, model, request.query)


async def _read(request: Request[Any], with_history: bool) -> tuple[str, StoredSeries]:
    series_id, features = request.path_params["series_id"] or request.query.id, set[str]()
    while True:  # the first read tells which features there are
        [stored] = await request.service.store.read_each({series_id: [VALUE, *features]}, with_history)
        if stored is None:
            raise unknown_series(series_id)
        wanted = stored.catalog.keys() & (request.query.feature or stored.catalog)
        if wanted <= features:
            return series_id, stored
        features |= wanted


def _history_json(series_id: str, stored: StoredSeries, model: ServedModel, query: HistoryQuery) -> bytes:
    zone, step = model.zone_for(stored.zone), Step.parse(query.step) if query.step else None
    if step and step.duration > _LONGEST_STEP.duration:
        raise RollcastError(f"a step of {query.step} is too long: choose up to 100y")
    start, end = parse_time(query.start, zone), parse_time(query.end, zone)
    period = EARLIEST if start is None else start, LATEST if end is None else end
    values = np.frombuffer(stored.columns.get(VALUE, b""), POINT)
    kind = model.kind or detect_kind(values, model.aggregate).kind
    numbering = step and StepNumbering.local(step, zone, int(values["time"][-1]) if len(values) else 0)

    def column(name: str) -> Points:
        buffer = np.frombuffer(stored.columns.get(name, b""), POINT)
        rows = remembered(buffer, stored.histories.get(name, b""))
        rules = Rules(kind, model.aggregate) if name == VALUE or name in model.targets[1:] else Rules("level")
        points = by_step(rows, rules, numbering, period) if numbering else as_kept(rows, rules, zone)
        return points[(points["time"] >= period[0]) & (points["time"] <= period[1])]

    table = _table({name: column(name) for name in (VALUE, *stored.columns)}, stored.catalog)
    return to_json({"series_id": series_id, "timezone": zone, "kind": kind, "history": table})


def _table(columns: Mapping[str, Points], catalog: Catalog) -> dict[str, Any]:
    times = np.unique(np.concatenate([points["time"] for points in columns.values()]))
    if len(times) * (1 + len(columns)) > MAX_REPLY_NUMBERS:
        raise TooLargeError(f"a reply may hold at most {MAX_REPLY_NUMBERS} numbers: choose columns, with ?feature=NAME")

    def aligned(points: Points, texts: dict[float, str]) -> object:
        cells = np.full(len(times), np.nan)  # JSON null
        cells[times.searchsorted(points["time"])] = points["value"]
        return [texts.get(cell) if cell > LARGEST_NUMBER else cell for cell in cells.tolist()] if texts else cells

    table = {"timestamp": times.astype("datetime64[us]"), "value": aligned(columns[VALUE], {})}
    for name in sorted(columns.keys() - {VALUE}):
        texts = {category_code(text): text for text in catalog.get(name, {}).values()}
        table[f"features.{name}" if name in ("timestamp", "value") else name] = aligned(columns[name], texts)
    return table


def _within_buffer(feature: Points, values: Points, capacity: int) -> Points:
    """A feature's room for points ahead fills with old ones while it is not needed. Those are past the buffer."""
    if len(values) >= capacity:
        return feature[feature["time"].searchsorted(values["time"][0]) :]
    return feature if len(values) else feature[-capacity:]
