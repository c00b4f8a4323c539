"""One series' forecast as the service passes it on and caches it: already JSON, so that it is encoded only once."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import SeriesKind
from rollcast_core.forecast.results import Forecasts, Leads, Method, timeline
from rollcast_core.forecast.table import Period, table_columns
from rollcast_core.time.steps import Step
from rollcast_service.engine.served_model import ServedModel


@dataclass(slots=True)
class EncodedForecast:
    model: ServedModel
    lines: bytes
    """JSON: a header, and for each target a table without its timestamps."""
    has_asked_horizon: bool = False
    """Whether it was computed for a request's own horizon, perhaps at a coarser step."""

    @property
    def header(self) -> "ForecastHeader":
        return read_header(self.lines.partition(b"\n")[0])

    def horizon_for(self, period_in: Callable[[str], Period]) -> str | None:
        """The longer horizon that a period takes, if the model can give one. `period_in` takes the series' zone."""
        if not self.model.has_open_horizon:
            return None
        leads, zone, origin, *_ = self.header
        try:
            return period_in(zone).horizon_beyond(leads, timeline(leads, zone, origin).view(np.int64).item(0))
        except RollcastError:  # such as no whole number of steps, which the reply will say
            return None

    @property
    def first_table(self) -> Any:
        return orjson.loads(self.lines.split(b"\n")[1])


ForecastResults: TypeAlias = dict[str, EncodedForecast | RollcastError]
"""By series id: its forecast, or why it has none."""


class ForecastHeader(NamedTuple):
    leads: Leads
    zone: str
    origin: int
    imputed: int
    method: Method
    kind: SeriesKind
    notes: list[str]
    closed: list[int]
    """The rows of the tables that a reply leaves out."""


def encode_forecasts(forecasts: Forecasts, levels: tuple[float, ...]) -> list[bytes]:
    step, first, last = forecasts.leads
    leads = orjson.Fragment(orjson.dumps((step.count, step.unit, step.split, first, last)))
    closed = map(forecasts.closed.get, range(len(forecasts)), repeat(()))
    counts = forecasts.origins.tolist(), forecasts.imputed.tolist()
    fields = *counts, forecasts.methods, forecasts.kinds, forecasts.notes, closed
    headers = map(orjson.dumps, zip([leads] * len(forecasts), [forecasts.zone] * len(forecasts), *fields, strict=True))
    targets = range(forecasts.quantiles.shape[1] or 1)
    tables = (_tables(table_columns(forecasts, target, levels)) for target in targets)
    return list(map(b"\n".join, zip(headers, *tables, strict=True)))


def read_header(line: bytes) -> ForecastHeader:
    (count, unit, split, first, last), *others = orjson.loads(line)
    return ForecastHeader(Leads(Step(count, unit, split), first, last), *others)


def _tables(columns: dict[str, NDArray[Any]]) -> list[bytes]:
    template = b"{%b}" % b",".join(b'"%b":[%%b]' % name.encode() for name in columns)
    return list(map(template.__mod__, zip(*map(_cells_by_row, columns.values()), strict=True)))


def _cells_by_row(column: NDArray[Any]) -> list[bytes]:
    if column.dtype.kind == "U":
        return [orjson.dumps(row)[1:-1] for row in column.tolist()]
    return orjson.dumps(column, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].split(b"],[")
