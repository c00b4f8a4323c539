"""Lays raw points on a grid of steps, a batch of series at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forecast_core.arrays import Floats, Ints, Mask
from forecast_core.clock import DAY, HOUR, MINUTE, SECOND
from forecast_core.coarsening import calendar_phase, coarsen
from forecast_core.file_options import Aggregate
from forecast_core.steps import Step
from forecast_core.table import Points

_ROUND_UNITS = (DAY, HOUR, 30 * MINUTE, 15 * MINUTE, 5 * MINUTE, MINUTE, 30 * SECOND, 5 * SECOND, SECOND)
_PHASE_POINTS = 15
_SPACING_POINTS = 200


@dataclass(frozen=True)
class Grid:
    step: Step
    zone: str
    aggregate: Aggregate | None = None

    def newest_steps(self, columns: Sequence[Points], length: int) -> tuple[Ints, Floats]:
        """Each column's origin (the axis position of its newest reading) and the [B, length] cells up to it.

        A cell with no reading is NaN. Every column must hold a reading.
        """
        axis, cells = self._stack(columns, length)
        origins = axis[:, -1].copy()
        for row in np.flatnonzero(~self._is_regular(columns, axis, cells)).tolist():
            origins[row], steps, values = self.snap(columns[row])
            _scatter(cells[row], steps + length - 1, values)
        return origins, cells

    def steps_around(self, columns: Sequence[Points], origins: Ints, back: int, ahead: int) -> Floats:
        """[B, back + ahead] cells on other columns' grids, the origin being the last of the `back`."""
        width = self.step.width
        reach = np.array([-back * width + width // 2, (ahead + 1) * width - 1])
        bounds = self.step.from_axis(origins[:, None] + reach, self.zone).tolist()
        nearby = [
            points[slice(*points["time"].searchsorted(bound))] for points, bound in zip(columns, bounds, strict=True)
        ]
        axis, cells = self._stack(nearby, back + ahead)
        in_place = self._is_regular(nearby, axis, cells) & (axis[:, -1] == origins + ahead * width)
        for row in np.flatnonzero(~in_place).tolist():
            _, steps, values = self.snap(nearby[row], int(origins[row]))
            _scatter(cells[row], steps + back - 1, values)
        return cells

    def readings(self, points: Points) -> Points:
        """The points that have a value and a place on this grid."""
        unusable = np.isnan(points["value"]) | self.step.skips(points["time"], self.zone)
        return points[~unusable] if unusable.any() else points

    def snap(self, points: Points, origin: int | None = None) -> tuple[int, Ints, Floats]:
        """The origin, and each reading's distance from it in steps, ascending, with its value."""
        points = self.readings(points)
        axis, values, width = self.step.to_axis(points["time"], self.zone), points["value"], self.step.width
        if not len(points):
            return origin or 0, axis, values
        own_origin = _find_origin(axis, width) if origin is None else origin
        steps = (axis - own_origin + width // 2) // width
        collisions = steps[1:] == steps[:-1]
        if collisions.any() and (self.aggregate or self.is_finer(axis)):
            phase = calendar_phase(self.step, points["time"][-1], self.zone) if origin is None else origin
            axis, values = coarsen(axis, values, width, phase, self.aggregate)
            own_origin = int(axis[-1]) if origin is None else origin
            steps = (axis - own_origin) // width
        return own_origin, steps, values

    def is_finer(self, axis: Ints) -> bool:
        gaps = np.diff(axis[-_SPACING_POINTS:])
        return 2 * int(np.count_nonzero(gaps < 0.75 * self.step.width)) > len(gaps)

    def _stack(self, columns: Sequence[Points], length: int) -> tuple[Ints, Floats]:
        """The newest points, right-aligned."""
        times = np.zeros((len(columns), length), dtype=np.int64)
        cells = np.full((len(columns), length), np.nan)
        for row, points in enumerate(columns):
            if count := min(len(points), length):
                newest = points[-count:]
                times[row, -count:], cells[row, -count:] = newest["time"], newest["value"]
        if self.step.unit == "weekdays":
            times[self.step.skips(times, self.zone)] = 0  # off the grid, so the row counts as irregular
        return self.step.to_axis(times, self.zone), cells

    def _is_regular(self, columns: Sequence[Points], axis: Ints, cells: Floats) -> Mask:
        """Rows whose stacked points already sit one to a step."""
        whole_steps = np.count_nonzero(axis[:, 1:] - axis[:, :-1] == self.step.width, axis=1)
        counts = np.minimum([len(points) for points in columns], axis.shape[1])
        regular: Mask = (whole_steps == counts - 1) & ~np.isnan(cells[:, -1])
        return regular


def _scatter(cells: Floats, positions: Ints, values: Floats) -> None:
    first, end = positions.searchsorted((0, len(cells)))
    cells[:] = np.nan
    cells[positions[first:end]] = values[first:end]


def _find_origin(axis: Ints, width: int) -> int:
    """Where the newest point belongs: at the series' own phase, or at a round time if that is within its jitter."""
    recent = axis[-_PHASE_POINTS:].tolist()
    offsets = sorted((position - recent[-1] + width // 2) % width - width // 2 for position in recent)
    typical = offsets[len(offsets) // 2]
    origin: int = recent[-1] + typical
    scatter = sorted(abs(offset - typical) for offset in offsets)[len(offsets) * 3 // 4]
    jitter = min(3 * scatter, width // 8)
    round_times = ((origin + unit // 2) // unit * unit for unit in _ROUND_UNITS if unit <= width)
    return next((time for time in round_times if abs(time - origin) <= jitter), origin)
