"""The query string of the routes that answer with forecasts."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import parse_qsl

from rollcast_core.errors import RollcastError
from rollcast_core.forecast.table import BAND, Period
from rollcast_core.spec import LEVELS
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.ingest.timestamps import parse_timestamp

PARAMETERS = {
    "horizon": "Steps, or a duration such as `6h`.",
    "start": "The first timestamp wanted.",
    "end": "The last timestamp wanted.",
    "quantiles": "Levels from 0.05 to 0.95, such as `0.05,0.95`.",
    "model": "A model's name, in place of the series' route.",
    "target": "Which target of a model that has several.",
}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_MAX_QUANTILES = 20


@dataclass(frozen=True)
class Query:
    period: Period | None
    levels: tuple[float, ...]
    model: str | None
    target: str | None
    forecast: bool
    text: bytes

    def period_in(self, zone: str | None) -> Period:
        """A time with no offset is in the zone of the series' route, if that has one."""
        return (parse_query(self.text, zone) if zone else self).period or Period()

    def target_in(self, model: ServedModel) -> int:
        if self.target is None or self.target == "value":
            return 0
        if self.target not in model.targets:
            raise RollcastError(f"model {model.name} has no target {self.target!r}: it has {list(model.targets)}")
        return model.targets.index(self.target)


@lru_cache(maxsize=256)
def parse_query(query: bytes, zone: str) -> Query:
    given = dict(parse_qsl(query.decode(errors="replace")))
    if unknown := given.keys() - {*PARAMETERS, "forecast"}:
        raise RollcastError(f"unknown query parameter {min(unknown)[:60]!r}: choose from {', '.join(PARAMETERS)}")
    if (forecast := _FLAGS.get(given.get("forecast", "false").lower())) is None:
        raise RollcastError("forecast must be true or false")
    start, end = (_time(given[name], zone) if name in given else None for name in ("start", "end"))
    period = Period(given.get("horizon"), start, end)
    levels = _levels(given["quantiles"]) if "quantiles" in given else BAND
    return Query(
        None if period == Period() else period, levels, given.get("model"), given.get("target"), forecast, query
    )


def _time(text: str, zone: str) -> int:
    # An offset's plus sign, left unescaped in a URL, arrives as a space.
    return parse_timestamp(text[:11] + text[11:].replace(" ", "+"), zone)


def _levels(text: str) -> tuple[float, ...]:
    try:
        levels = tuple(map(float, text.split(",", _MAX_QUANTILES - 1)))
    except ValueError:
        raise RollcastError(f"quantiles must be up to {_MAX_QUANTILES} numbers, such as 0.05,0.95") from None
    if not all(LEVELS[0] <= level <= LEVELS[-1] for level in levels):
        raise RollcastError(f"quantiles must lie from {LEVELS[0]} to {LEVELS[-1]}")
    return levels
