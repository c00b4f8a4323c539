"""Keeps the daily pattern on local time across a clock change.

Steps shorter than a day are evenly spaced in UTC, so a change moves yesterday's 08:00 to 23 or 25 hours ago.
Windows that span one are re-indexed to the wall clock on the way in, and back to UTC on the way out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.spec import ModelSpec
from rollcast_core.time.clock import DAY, clock_changes_within, utc_offsets


@dataclass(frozen=True)
class ClockShift:
    """How to move the windows that span a clock change between UTC and the wall clock."""

    rows: Ints
    """The windows that span a change."""
    history: Ints
    """[rows, context]: by how many steps the clock ran ahead of the origin's clock."""
    future: Ints
    """[rows, horizon]: the same."""
    steps_per_day: int

    @classmethod
    def find(cls, spec: ModelSpec, origins: Ints) -> Self | None:
        """Returns the shift for the windows that end at these origins, or None if none spans a change."""
        width = spec.step.width
        if spec.zone == "UTC" or spec.step.unit != "micros":
            return None
        offsets = np.arange(1 - spec.context, spec.horizon + 1) * width
        rows = np.flatnonzero(clock_changes_within(origins + offsets[0], origins + offsets[-1], spec.zone))
        if not len(rows):
            return None
        clocks = utc_offsets(origins[rows, None] + offsets, spec.zone)
        ahead = np.trunc((clocks - clocks[:, spec.context - 1, None]) / width).astype(np.int64)
        return cls(rows, ahead[:, : spec.context], ahead[:, spec.context :], DAY // width)

    def history_to_wall(self, cells: Floats) -> None:
        self._move(cells, -self.history)

    def future_to_wall(self, cells: Floats) -> None:
        self._move(cells, -self.future)

    def future_to_utc(self, cells: Floats) -> None:
        self._move(cells, self.future)

    def _move(self, cells: Floats, shift: Ints) -> None:
        """Re-indexes [B, channels, steps] in place. A step beyond either end is taken from a day nearer."""
        length = shift.shape[1]
        source = np.arange(length) + shift
        if self.steps_per_day <= length:
            source += self.steps_per_day * ((source < 0).astype(np.int64) - (source >= length))
        cells[self.rows] = np.take_along_axis(cells[self.rows], source.clip(0, length - 1)[:, None], axis=2)
