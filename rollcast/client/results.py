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
    """The service refused a request, or could not be reached. The message gives the cause and the remedy.

    Attributes:
        status: The HTTP status of the refusal, or None if there was no answer.

    Example:
        try:
            client.forecast("boiler")
        except ServiceError as error:
            if error.status != 404:
                raise
    """

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status


class RejectedPoint(NamedTuple):
    """A point that the service did not store."""

    position: int
    """Its index among all the points of the call, from 0."""
    observation: Mapping[str, Any]
    """The point as it was sent."""
    reason: str
    """Why the service rejected it."""


class RejectedPointsError(RollcastError):
    """The service rejected some points of a push. All points were sent, and the others are stored.

    Attributes:
        accepted: The number of points stored.
        rejected: A `RejectedPoint` for each of the others.

    Example:
        try:
            client.push("boiler", readings)
        except RejectedPointsError as error:
            print([(point.position, point.reason) for point in error.rejected])
    """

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
    """The forecast of one series, as `Client.forecast` returns it.

    Example:
        forecast = client.forecast("boiler")
        print(forecast.method, forecast.notes)
        print(forecast.to_pandas())
    """

    series_id: str
    model: str
    """The name of the model that was asked."""
    model_version: str
    method: Literal["model", "baseline"]
    """`baseline` if the model could not be used, as with too little history. The notes say what stood in for it."""
    as_of: datetime
    """The step of the newest value, in UTC. The forecast continues from it."""
    step: str
    """The time between rows, as an ISO 8601 duration such as `PT1H`."""
    imputed: int
    """How many steps of the history lacked readings, and were filled in."""
    notes: list[str]
    """Remarks for the user, such as which readings were set aside or why a stand-in answered."""
    columns: dict[str, list[Any]]
    """The table by column.

    It has `timestamp`, `value` (the median) and a column for each quantile, such as `p10`. A classifier's has
    `timestamp`, `label` and `probability`.
    """
    kind: SeriesKind
    """What the series measures: `level`, `amount`, `counter`, `state` or `events`."""
    timezone: str
    """The zone whose days and months the steps follow."""

    @classmethod
    def from_reply(cls, reply: dict[str, Any]) -> Self:
        """Builds a forecast from the decoded JSON of `GET /forecast/{series_id}`."""
        plain = {field.name: reply[field.name] for field in fields(cls) if field.name not in ("as_of", "columns")}
        return cls(**plain, as_of=datetime.fromisoformat(reply["as_of"]), columns=reply["forecast"])

    def to_pandas(self) -> "pd.DataFrame":
        """Returns `columns` as a DataFrame with a row for each step ahead, and `timestamp` in `table_zone`."""
        return to_frame(self.columns, self.table_zone)

    @property
    def table_zone(self) -> str:
        """The zone of the timestamps in `to_pandas`: UTC for steps under a day, and otherwise the series' own.

        Days and months are local because, in UTC, Berlin's January would start on 31 December.
        """
        return "UTC" if self.step.startswith("PT") else self.timezone


@dataclass(frozen=True)
class Forecasts:
    """The forecasts of many series, as `Client.forecast_many` returns them.

    Example:
        result = client.forecast_many(["boiler", "pump"])
        for series_id, reason in result.errors.items():
            print(series_id, "has no forecast:", reason)
        print(result.to_pandas())
    """

    forecasts: dict[str, Forecast]
    """The forecasts by series id."""
    errors: dict[str, str]
    """For each of the other series, the reason why it has no forecast."""

    def to_pandas(self) -> "pd.DataFrame":
        """Returns all forecasts as one long DataFrame, with a `series_id` column.

        Each series' timestamps are as in its own `to_pandas`. If their zones differ, the column holds objects.
        """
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
    """Makes a DataFrame of a reply's columns, with `timestamp` converted to the zone."""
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
