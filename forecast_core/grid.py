"""Lays raw points on a grid of steps, a batch of series at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import isnan

import numpy as np

from forecast_core.arrays import Floats, Ints, Mask
from forecast_core.clock import DAY, HOUR, MINUTE, SECOND
from forecast_core.coarsening import calendar_phase, coarsen
from forecast_core.file_options import Aggregate
from forecast_core.steps import Step
from forecast_core.table import POINT, Points, make_points

_ROUND_UNITS = np.array([DAY, HOUR, *np.array([30, 15, 5, 1]) * MINUTE, *np.array([30, 5, 1]) * SECOND, 1])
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
        if len(rows := self._irregular(axis, cells)):
            origins[rows] = _find_origins(axis[rows, -_PHASE_POINTS:], self.step.width)
            has_phase = ~np.isnan(cells[rows, -_PHASE_POINTS:]).any(axis=1) & (length >= _PHASE_POINTS)
            for row in rows[~(has_phase & self._place(axis, cells, rows, origins))].tolist():
                origins[row], steps, values = self.snap(columns[row])
                _scatter(cells[row], steps + length - 1, values)
        return origins, cells

    def steps_around(self, columns: Sequence[Points], origins: Ints, back: int, ahead: int) -> Floats:
        """[B, back + ahead] cells on other columns' grids, the origin being the last of the `back`."""
        width, length = self.step.width, back + ahead
        reach = np.array([-back * width + width // 2, (ahead + 1) * width - 1])
        bounds = self.step.from_axis(origins[:, None] + reach, self.zone)
        nearby = [
            points[slice(*points["time"].searchsorted(bound).tolist())]
            for points, bound in zip(columns, bounds, strict=True)
        ]
        axis, cells = self._stack(nearby, length)
        ends = origins + ahead * width
        if len(rows := self._irregular(axis, cells, ends)):
            is_whole = np.array([len(nearby[row]) <= length for row in rows.tolist()])
            for row in rows[~(is_whole & self._place(axis, cells, rows, ends))].tolist():
                _, steps, values = self.snap(nearby[row], int(origins[row]))
                _scatter(cells[row], steps + back - 1, values)
        return cells

    def have_readings(self, columns: Sequence[Points]) -> list[bool]:
        skips_days = self.step.unit == "weekdays"
        return [
            (len(points) > 0 and not skips_days and not isnan(points.item(-1)[1])) or len(self.readings(points)) > 0
            for points in columns
        ]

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
        own_origin = _find_origins(axis[None, -_PHASE_POINTS:], width).item() if origin is None else origin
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
        """The newest points, right-aligned. The padding lies one to a step before them, and has no readings."""
        padding, pieces, padded = _padding(length), [], {}
        for row, points in enumerate(columns):
            if len(points) < length:
                pieces.append(padding[len(points) :])
                padded[row] = length - len(points)
            pieces.append(points[-length:] if len(points) > length else points)
        # numpy joins records field by field, which takes twenty times as long.
        stacked = np.frombuffer(b"".join(pieces), POINT).reshape(-1, length)  # type: ignore[arg-type]
        axis, cells = self.step.to_axis(stacked["time"].copy(), self.zone), stacked["value"].copy()
        if self.step.unit == "weekdays":
            cells[self.step.skips(stacked["time"], self.zone)] = np.nan
        if padded:
            rows, sizes = np.array(list(padded)), np.array(list(padded.values()))[:, None]
            before = axis[rows[:, None], sizes % length] + (np.arange(length) - sizes) * self.step.width
            axis[rows] = np.where(np.arange(length) < sizes, before, axis[rows])
        return axis, cells

    def _irregular(self, axis: Ints, cells: Floats, ends: Ints | None = None) -> Ints:
        """The rows whose stacked points do not already sit one to a step, up to a reading at their end."""
        is_irregular = (axis[:, 1:] - axis[:, :-1] != self.step.width).any(axis=1) | np.isnan(cells[:, -1])
        rows: Ints = (is_irregular if ends is None else is_irregular | (axis[:, -1] != ends)).nonzero()[0]
        return rows

    def _place(self, axis: Ints, cells: Floats, rows: Ints, ends: Ints) -> Mask:
        """Moves these rows' cells to their nearest steps. False for a row whose points did not get a step each."""
        width, length = self.step.width, cells.shape[1]
        # With a spare cell at each side, for what falls outside.
        places = (axis[rows] - (ends[rows, None] - length * width - width // 2)) // width
        is_spread: Mask = (places[:, 1:] > places[:, :-1]).all(axis=1)
        places.clip(0, length + 1, out=places)
        places += np.arange(len(rows))[:, None] * (length + 2)
        placed = np.full(len(rows) * (length + 2), np.nan)
        placed[places.ravel()] = cells[rows].ravel()
        cells[rows] = placed.reshape(len(rows), -1)[:, 1:-1]
        return is_spread


@lru_cache(maxsize=64)
def _padding(length: int) -> Points:
    return make_points(np.zeros(length), np.nan)


def _scatter(cells: Floats, positions: Ints, values: Floats) -> None:
    first, end = positions.searchsorted((0, len(cells)))
    cells[:] = np.nan
    cells[positions[first:end]] = values[first:end]


def _find_origins(recent: Ints, width: int) -> Ints:
    """Where each row's last point belongs: at the row's own phase, or at a round time if that is within its jitter."""
    count = recent.shape[1]
    offsets = np.sort((recent - recent[:, -1:] + width // 2) % width) - width // 2
    typical = offsets[:, count // 2, None]
    origins = recent[:, -1:] + typical
    jitter = np.minimum(3 * np.sort(np.abs(offsets - typical))[:, count * 3 // 4, None], width // 8)
    units = _ROUND_UNITS[width >= _ROUND_UNITS]
    choices = (origins + units // 2) // units * units
    roundest: Ints = choices[np.arange(len(recent)), (np.abs(choices - origins) <= jitter).argmax(axis=1)]
    return roundest
