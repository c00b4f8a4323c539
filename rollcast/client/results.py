"""What the client returns and raises."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from forecast_core.errors import RollcastError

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
        super().__init__("\n".join(lines + ["  ..."] * (len(rejected) > _REJECTIONS_SHOWN)))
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

    @classmethod
    def from_reply(cls, reply: dict[str, Any]) -> Self:
        plain = {
            name: reply[name] for name in ("series_id", "model", "model_version", "method", "step", "imputed", "notes")
        }
        return cls(**plain, as_of=datetime.fromisoformat(reply["as_of"]), columns=reply["forecast"])

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each step ahead, with `timestamp` in UTC."""
        return to_frame(self.columns)


@dataclass(frozen=True)
class Forecasts:
    forecasts: dict[str, Forecast]
    errors: dict[str, str]
    """Why each of the other series has no forecast."""

    def to_pandas(self) -> "pd.DataFrame":
        """One long table, with a `series_id` column."""
        all_forecasts = self.forecasts.values()
        columns: dict[str, list[Any]] = {"series_id": [], "timestamp": []}
        columns |= {name: [] for forecast in all_forecasts for name in forecast.columns}
        for forecast in all_forecasts:
            rows = len(forecast.columns["timestamp"])
            own = forecast.columns | {"series_id": [forecast.series_id] * rows}
            for name, column in columns.items():
                column += own.get(name) or [None] * rows
        return to_frame(columns)


def to_frame(columns: dict[str, list[Any]]) -> "pd.DataFrame":
    import pandas as pd  # slow to load, and the command line does without

    return pd.DataFrame(columns | {"timestamp": pd.to_datetime(columns["timestamp"], utc=True, format="ISO8601")})
