"""Forecasts as the table that users see, over HTTP and on the command line."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollcast_core.arrays import Floats
from rollcast_core.errors import RollcastError
from rollcast_core.forecast.results import Forecasts, Leads, Timeline
from rollcast_core.spec import LEVELS

BAND = (0.1, 0.9)


def table_columns(forecasts: Forecasts, target: int = 0, levels: tuple[float, ...] = BAND) -> dict[str, NDArray[Any]]:
    """Returns every column of the table but the timestamps, by name. Each is [B, leads]."""
    if forecasts.labels:
        labels, probabilities = zip(*forecasts.labels, strict=True)
        return {"label": np.array(labels)[:, None], "probability": np.array(probabilities)[:, None]}
    quantiles = forecasts.quantiles[:, target]
    named = {"value": 0.5} | {f"p{level * 100:g}": level for level in levels}
    return {name: np.ascontiguousarray(_at_level(quantiles, level)) for name, level in named.items()}


def _at_level(quantiles: Floats, level: float) -> Floats:
    if level in LEVELS:
        return quantiles[:, LEVELS.index(level)]
    below, share = divmod(np.interp(level, LEVELS, range(len(LEVELS))), 1)
    lower, upper = quantiles[:, int(below)], quantiles[:, int(below) + 1]
    between: Floats = np.minimum(lower + share * (upper - lower), upper)
    return between


@dataclass(frozen=True)
class Period:
    """The rows of a forecast that were asked for, by a horizon or by a start and an end in UTC microseconds."""

    horizon: str | None = None
    start: int | None = None
    end: int | None = None

    def __post_init__(self) -> None:
        if self.horizon is not None and (self.start is not None or self.end is not None):
            raise RollcastError("give either horizon, or start and end")

    def rows(self, leads: Leads, timestamps: Timeline, closed: Collection[int] = ()) -> list[int]:
        """Returns the positions of those rows among the leads, without the ones at which the series is `closed`."""
        return sorted(set(range(len(timestamps))[self._span(leads, timestamps)]).difference(closed))

    def horizon_beyond(self, leads: Leads, as_of: int) -> str | None:
        """The horizon that these rows take, if that is more than the leads reach."""
        step = leads.step
        if self.horizon is not None:
            return self.horizon if step.steps_in(self.horizon) > leads.last else None
        last = self.start if self.end is None else self.end
        if last is None or last < as_of + (leads.last + 1) * step.duration:
            return None
        # With some to spare, since months differ in length and a coarser step starts earlier.
        steps = (last - as_of) // step.duration + 1
        return str(steps + steps // 100)

    def _span(self, leads: Leads, timestamps: Timeline) -> slice:
        if self.horizon is not None:
            steps = leads.step.steps_in(self.horizon)
            if not leads.first <= steps <= leads.last:
                raise RollcastError(f"horizon {steps} is beyond the model's reach: {leads.first} to {leads.last} steps")
            return slice(steps - leads.first + 1)
        instants = timestamps.astype(np.int64)
        start = instants[0] if self.start is None else self.start
        end = instants[-1] if self.end is None else self.end
        rows = slice(instants.searchsorted(start), instants.searchsorted(end, side="right"))
        if end >= instants[-1] + leads.step.duration or rows.start >= rows.stop:
            first, last = np.datetime_as_string(timestamps[[0, -1]], "s", "UTC")
            raise RollcastError(f"start and end are beyond the model's reach: choose times from {first} to {last}")
        return rows
