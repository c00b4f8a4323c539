"""A forecast as the table that users see, over HTTP and on the command line."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from forecast_core.arrays import Floats
from forecast_core.errors import RollcastError
from forecast_core.forecast import Forecast
from forecast_core.spec import LEVELS, MEDIAN

Table: TypeAlias = dict[str, NDArray[Any] | list[Any]]
Timeline: TypeAlias = NDArray[np.datetime64]


@dataclass(frozen=True)
class Selection:
    """The rows and columns that were asked for."""

    horizon: str | None = None
    start: int | None = None
    end: int | None = None
    quantiles: tuple[float, ...] = (0.1, 0.9)
    target: int = 0

    def __post_init__(self) -> None:
        if not all(LEVELS[0] <= level <= LEVELS[-1] for level in self.quantiles):
            raise RollcastError(f"quantiles must lie from {LEVELS[0]} to {LEVELS[-1]}")
        if self.horizon is not None and (self.start is not None or self.end is not None):
            raise RollcastError("give either horizon, or start and end")

    @cached_property
    def is_band(self) -> bool:
        """Whether a cached forecast has the columns."""
        return self.quantiles == (0.1, 0.9)

    @cached_property
    def has_all_rows(self) -> bool:
        return self.horizon is None and self.start is None and self.end is None

    def table(self, forecast: Forecast, timeline: Timeline) -> Table:
        """`timeline` starts at `as_of`; the forecast's rows start at its first lead."""
        timestamps = timeline[forecast.first_lead :]
        table: Table = {"timestamp": timestamps}
        if forecast.label:
            table |= {"label": [forecast.label[0]], "probability": [forecast.label[1]]}
        elif self.is_band:
            band = forecast.band[self.target]
            table["value"], table["p10"], table["p90"] = band[1], band[0], band[2]
        else:
            assert forecast.quantiles is not None
            quantiles = forecast.quantiles[self.target]
            table["value"] = quantiles[MEDIAN]
            for name, below, share in self._columns:
                table[name] = _between(quantiles[below], quantiles[below + 1], share) if share else quantiles[below]
        if self.has_all_rows:
            return table
        rows = self._rows(forecast, timestamps)
        return {name: column[rows] for name, column in table.items()}

    @cached_property
    def _columns(self) -> list[tuple[str, int, float]]:
        """Each column's name, the level at or below it, and how far it lies towards the next."""
        places = np.interp(self.quantiles, LEVELS, range(len(LEVELS))).tolist()
        return [(f"p{level * 100:g}", int(at), at % 1) for level, at in zip(self.quantiles, places, strict=True)]

    def _rows(self, forecast: Forecast, timestamps: Timeline) -> slice:
        if self.horizon is not None:
            steps, first_lead, reach = forecast.step.steps_in(self.horizon), forecast.first_lead, forecast.horizon
            if not first_lead <= steps <= reach:
                raise RollcastError(f"horizon {steps} is beyond the model's reach: {first_lead} to {reach} steps")
            return slice(steps - first_lead + 1)
        instants = timestamps.astype(np.int64)
        start = instants[0] if self.start is None else self.start
        end = instants[-1] if self.end is None else self.end
        rows = slice(instants.searchsorted(start), instants.searchsorted(end, side="right"))
        if end >= instants[-1] + forecast.step.duration or rows.start >= rows.stop:
            first, last = np.datetime_as_string(timestamps[[0, -1]], "s", "UTC")
            raise RollcastError(f"start and end are beyond the model's reach: choose times from {first} to {last}")
        return rows


def _between(lower: Floats, upper: Floats, share: float) -> Floats:
    return np.minimum(lower + share * (upper - lower), upper)
