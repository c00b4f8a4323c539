"""What the client returns and raises."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import SeriesKind
from rollcast_core.time.clock import find_zone

if TYPE_CHECKING:
    import pandas as pd

_REJECTIONS_SHOWN = 5


class ServiceError(RollcastError):
    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status
        """None if the service could not be reached."""


class RejectedPoint(NamedTuple):
    position: int
    """Among all the points of the call."""
    observation: Mapping[str, Any]
    reason: str


class RejectedPointsError(RollcastError):
    """Raised after all points were sent. Those not listed here are stored."""

    def __init__(self, accepted: int, rejected: list[RejectedPoint]) -> None:
        lines = [f"{len(rejected):,} points were rejected and {accepted:,} stored:"] + [
            f"  {point.observation.get('series_id')} at {point.observation.get('timestamp')}: {point.reason}"
            for point in rejected[:_REJECTIONS_SHOWN]
        ]
        if len(rejected) > _REJECTIONS_SHOWN:
            lines.append("  ...")
        super().__init__("\n".join(lines))
        self.accepted, self.rejected = accepted, rejected

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can be raised in a process pool."""
        return type(self), (self.accepted, self.rejected)


@dataclass(frozen=True)
class Forecast:
    series_id: str
    model: str
    model_version: str
    method: Literal["model", "baseline"]
    as_of: datetime
    step: str
    imputed: int
    notes: list[str]
    columns: dict[str, list[Any]]
    kind: SeriesKind
    timezone: str

    @classmethod
    def from_reply(cls, reply: dict[str, Any]) -> Self:
        plain = {field.name: reply[field.name] for field in fields(cls) if field.name not in ("as_of", "columns")}
        return cls(**plain, as_of=datetime.fromisoformat(reply["as_of"]), columns=reply["forecast"])

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each step ahead. `timestamp` is in UTC, but for steps of a day or more in the series' zone."""
        return to_frame(self.columns, self.table_zone)

    @property
    def table_zone(self) -> str:
        """Days and months are local: in UTC, Berlin's January would start on 31 December."""
        return "UTC" if self.step.startswith("PT") else self.timezone


@dataclass(frozen=True)
class Forecasts:
    forecasts: dict[str, Forecast]
    errors: dict[str, str]
    """Why each of the other series has no forecast."""

    def to_pandas(self) -> "pd.DataFrame":
        """One long table, with a `series_id` column. Each series' timestamps are as in its own table."""
        all_forecasts = self.forecasts.values()
        columns: dict[str, list[Any]] = {"series_id": [], "timestamp": []}
        columns |= {name: [] for forecast in all_forecasts for name in forecast.columns}
        for forecast in all_forecasts:
            rows = len(forecast.columns["timestamp"])
            own = forecast.columns | {"series_id": [forecast.series_id] * rows}
            for name, column in columns.items():
                column += own.get(name) or [None] * rows
        zones = {one.table_zone for one in all_forecasts if one.columns["timestamp"]}
        if len(zones) <= 1:
            return to_frame(columns, zones.pop() if zones else "UTC")
        table = to_frame(columns, "UTC")
        times = [time for one in all_forecasts for time in _to_times(one.columns["timestamp"], one.table_zone)]
        return table.assign(timestamp=times)


def to_frame(columns: dict[str, list[Any]], zone: str) -> "pd.DataFrame":
    import pandas as pd  # slow to load, and the command line does without

    return pd.DataFrame(columns | {"timestamp": _to_times(columns["timestamp"], zone)})


def _to_times(stamps: list[str], zone: str) -> "pd.DatetimeIndex":
    import pandas as pd

    times = pd.to_datetime(stamps, utc=True, format="ISO8601")
    if zone == "UTC":
        return times
    by_name, by_tzdata = times.tz_convert(zone), times.tz_convert(find_zone(zone))
    # Where the system's rules give the same clock, the table keeps the zone that the caller's own tables have.
    return by_name if by_name.tz_localize(None).equals(by_tzdata.tz_localize(None)) else by_tzdata
