"""Query strings: the one parser, and the parameters that several routes share."""

from functools import cached_property, lru_cache
from typing import TypeVar, get_origin
from urllib.parse import parse_qs

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rollcast_core.errors import RollcastError, describe
from rollcast_core.forecast.table import BAND, Period
from rollcast_core.spec import LEVELS
from rollcast_service.ingest.timestamps import parse_timestamp

_MAX_QUANTILES = 20


class Query(BaseModel):
    """No parameters. A route that has some declares them as the fields of a subclass; a list may be repeated."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


QueryT = TypeVar("QueryT", bound=Query)


@lru_cache(maxsize=256)
def parse_query(query_type: type[QueryT], text: bytes) -> QueryT:
    """Refuses an unknown name and a repeated one, as either would be dropped in silence. A blank counts as left out."""
    fields, given = query_type.model_fields, dict[str, str | list[str]]()
    for name, values in parse_qs(text.decode(errors="replace"), keep_blank_values=True).items():
        if name not in fields:
            if query_type.model_config["extra"] == "forbid":
                raise RollcastError(f"unknown query parameter {name[:60]!r}: this takes {', '.join(fields) or 'none'}")
        elif get_origin(fields[name].annotation) is list:
            given[name] = values
        elif len(set(values)) > 1:
            raise RollcastError(f"the query parameter {name} has several values: give one")
        elif values[0]:
            given[name] = values[0]
    try:
        return query_type.model_validate(given)
    except ValidationError as error:
        raise RollcastError(describe(error.errors())) from None


class SeriesQuery(Query):
    id: str = ""
    """In place of the path's id, which is then empty: a browser resolves `.` and `..` in a path."""


class ForecastQuery(Query):
    horizon: str | None = None
    """Steps, or a duration such as `6h`."""
    start: str | None = None
    """The first timestamp wanted."""
    end: str | None = None
    """The last timestamp wanted."""
    quantiles: list[str] = Field(default_factory=list)
    """Levels from 0.05 to 0.95, such as `0.05,0.95`. Repeatable."""
    model: str | None = None
    """A model's name, in place of the series' route."""
    target: str | None = None
    """Which target of a model that has several."""

    @cached_property
    def levels(self) -> tuple[float, ...]:
        if not (text := ",".join(filter(None, self.quantiles))):
            return BAND
        try:
            levels = tuple(map(float, text.split(",", _MAX_QUANTILES - 1)))
        except ValueError:
            raise RollcastError(f"quantiles must be up to {_MAX_QUANTILES} numbers, such as 0.05,0.95") from None
        if not all(LEVELS[0] <= level <= LEVELS[-1] for level in levels):
            raise RollcastError(f"quantiles must lie from {LEVELS[0]} to {LEVELS[-1]}")
        return levels

    @cached_property
    def has_period(self) -> bool:
        return bool(self.horizon or self.start or self.end)

    def period(self, zone: str) -> Period:
        """The rows that are wanted. `zone` is that of a time with no offset."""
        return Period(self.horizon, parse_time(self.start, zone), parse_time(self.end, zone))


def parse_time(text: str | None, zone: str) -> int | None:
    # An offset's plus sign, left unescaped in a URL, arrives as a space.
    return parse_timestamp(text[:11] + text[11:].replace(" ", "+"), zone) if text else None
