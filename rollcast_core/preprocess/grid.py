"""Lays raw points on a grid of steps, a batch of series at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollcast_core.arrays import Floats, Ints, Marks, Mask
from rollcast_core.file_options import Aggregate, SeriesKind
from rollcast_core.preprocess.kinds import AGGREGATES, DetectedKind, detect_kind, plain_kind
from rollcast_core.preprocess.resampling import (
    Resampled,
    StepNumbering,
    add_up_events,
    downsample,
    hold_state,
    with_zeros_when_closed,
)
from rollcast_core.preprocess.strays import count_strays, describe_strays
from rollcast_core.table import LARGEST_NUMBER, Points, make_points
from rollcast_core.time import clock
from rollcast_core.time.clock import DAY, HOUR, MINUTE, SECOND
from rollcast_core.time.step_inference import is_regular, typical_spacing
from rollcast_core.time.steps import Step

_ROUND_UNITS = np.array([DAY, HOUR, *np.array([30, 15, 5, 1]) * MINUTE, *np.array([30, 5, 1]) * SECOND, 1])
_PHASE_POINTS = 15
_SPACING_POINTS = 200
_GAPPY_SHARE = 0.1
_MOST_STEPS = 5_000_000

PATCHED, WILD = 1, 2
"""Marks on a step: some of its finer points were estimated, or one was wild."""


class GridColumn(NamedTuple):
    """One column on the grid."""

    origin: int
    steps: Ints
    """Each value's distance from the origin, ascending."""
    values: Floats
    kind: SeriesKind
    marks: Marks | None = None
    notes: tuple[str, ...] = ()


class GridBatch(NamedTuple):
    """A batch of columns on the grid, each up to its own origin."""

    origins: Ints
    """[B]: the axis position of each column's newest reading."""
    cells: Floats
    """[B, length], with NaN where there is no reading."""
    kinds: list[SeriesKind]
    marks: Marks | None
    """[B, length], or None if no step is marked."""
    notes: dict[int, tuple[str, ...]]


@dataclass(frozen=True)
class Grid:
    """The rules that make one value for each step out of a column's raw points."""

    step: Step
    zone: str
    aggregate: Aggregate | None = None
    kind: SeriesKind | None = None

    def newest_steps(self, columns: Sequence[Points], length: int) -> GridBatch:
        """Lays out the newest `length` steps of each column. Every column must hold a reading."""
        axis, cells = self._stack(columns, length)
        origins, kinds = axis[:, -1].copy(), [self._plain_kind] * len(columns)
        marks, notes = None, {}
        if len(rows := self._irregular(axis, cells)):
            origins[rows] = _find_origins(axis[rows, -_PHASE_POINTS:], self.step.width)
            is_plain = self._are_plain(axis[rows], cells[rows]) & self._place(axis, cells, rows, origins)
            is_done = is_plain & ~self._may_end_in_a_stray(axis[rows, -2:])
            plain_grid = replace(self, kind=self._plain_kind)  # telling the kind takes half of a row's time
            for row, has_plain_kind in zip(rows[~is_done].tolist(), is_plain[~is_done].tolist(), strict=True):
                on_grid = (plain_grid if has_plain_kind else self).snap(columns[row], most=length)
                origins[row], kinds[row], notes[row] = on_grid.origin, on_grid.kind, on_grid.notes
                _scatter(cells[row], on_grid.steps + length - 1, on_grid.values, np.nan)
                if on_grid.marks is not None:
                    marks = np.zeros(cells.shape, np.int8) if marks is None else marks
                    _scatter(marks[row], on_grid.steps + length - 1, on_grid.marks, 0)
        return GridBatch(origins, cells, kinds, marks, notes)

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
            is_whole = np.array([len(nearby[row]) <= length for row in rows.tolist()]) & self._silence_is_unknown
            for row in rows[~(is_whole & self._place(axis, cells, rows, ends))].tolist():
                points = nearby[row] if self._silence_is_unknown else columns[row]
                on_grid = self.snap(points, int(origins[row]))
                _scatter(cells[row], on_grid.steps + back - 1, on_grid.values, np.nan)
        return cells

    def have_readings(self, columns: Sequence[Points]) -> list[bool]:
        """Tells for each column whether it has a value that falls on this grid."""
        skips_days = self.step.unit == "weekdays"
        return [
            (len(points) > 0 and not skips_days and not isnan(points["value"][-1])) or len(self.readings(points)) > 0
            for points in columns
        ]

    def readings(self, points: Points) -> Points:
        """The points that have a value and a place on this grid."""
        unusable = np.isnan(points["value"]) | self.step.skips(points["time"], self.zone)
        return points[~unusable] if unusable.any() else points

    def snap(self, points: Points, origin: int | None = None, most: int = _MOST_STEPS) -> GridColumn:
        """Lays one column on the grid by the rules of its kind, counting from its own origin or from another column's.

        Where silence is filled in, that is done for the `most` newest steps.
        """
        readings = self.readings(points)
        if not len(readings):
            return GridColumn(origin or 0, readings["time"], readings["value"], self._plain_kind)
        if origin is not None:
            return self._lay(readings, self._plain_kind, origin, most)
        detected = DetectedKind(self.kind) if self.kind else detect_kind(points, self.aggregate)
        notes = [detected.note] if detected.note else []
        if strays := count_strays(readings, has_rhythm=detected.kind not in ("state", "events")):
            notes.append(describe_strays(readings[-strays:]))
            readings = readings[:-strays]
        return self._lay(readings, detected.kind, None, most)._replace(notes=tuple(notes))

    def _lay(self, readings: Points, kind: SeriesKind, origin: int | None, most: int) -> GridColumn:
        times, values, width = readings["time"], readings["value"], self.step.width
        how = "last" if values.max() > LARGEST_NUMBER else self.aggregate or AGGREGATES[kind]  # categories
        numbering = (
            StepNumbering.local(self.step, self.zone, times[-1])
            if origin is None
            else StepNumbering(self.step, self.zone, origin)
        )
        through = None if origin is None else 0
        axis = self.step.to_axis(times, self.zone)
        own_origin = _find_origins(axis[None, -_PHASE_POINTS:], width).item() if origin is None else origin
        steps = (axis - own_origin + width // 2) // width
        if kind == "events" and how == "sum":
            resampled = add_up_events(readings, numbering, most, through)
        elif kind == "state" and how != "sum":
            resampled = hold_state(readings, numbering, how, most, through)
        elif (steps[1:] == steps[:-1]).any() and (
            self.aggregate or self.is_finer(axis) or (origin is None and _is_scattered(times))
        ):
            # A feature's kind is never told, and a counter's reading is its last.
            if origin is not None and not (self.aggregate or self.kind) and np.mean(np.diff(values) < 0) < 0.01:
                how = "last"
            resampled = downsample(readings, numbering, how, kind == "counter")
        else:
            resampled, numbering = Resampled(steps, values), StepNumbering(self.step, self.zone, own_origin)
        if kind == "amount":
            resampled = with_zeros_when_closed(resampled, numbering, most)
        newest = int(resampled.steps[-1]) if origin is None else 0
        return GridColumn(
            numbering.phase + newest * width, resampled.steps - newest, resampled.values, kind, _marks(resampled)
        )

    @property
    def _plain_kind(self) -> SeriesKind:
        return self.kind or plain_kind(self.aggregate)

    @property
    def _silence_is_unknown(self) -> bool:
        return self.kind not in ("state", "events")

    def _are_plain(self, axis: Ints, cells: Floats) -> Mask:
        """Whether these stacked rows are levels or counters with some jitter and a few gaps."""
        length, width = cells.shape[1], self.step.width
        if length < _PHASE_POINTS or self._plain_kind not in ("level", "counter"):
            return np.zeros(len(cells), dtype=bool)
        is_null = np.isnan(cells)
        points = length - is_null.argmin(axis=1)
        missing = (axis[:, -1] - axis[:, 0]) / width - (length - 1)
        is_full: Mask = (missing <= _GAPPY_SHARE * points) & ~is_null[:, -_PHASE_POINTS:].any(axis=1)
        return is_full

    def _may_end_in_a_stray(self, last_two: Ints) -> Mask:
        """A live feed that is back from an outage has leapt too, and a whole fleet may do so at once."""
        width, age = self.step.width, clock.now() - self.step.from_axis(last_two[:, -1], self.zone)
        may_be: Mask = (age < -MINUTE) | ((last_two[:, -1] - last_two[:, 0] > 2.5 * width) & (age > 2 * width))
        return may_be

    def is_finer(self, axis: Ints) -> bool:
        """Tells whether most of the newest points are clearly less than a step apart."""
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
        # Field by field, since numpy takes twenty times as long to join records.
        times, cells = (
            np.concatenate([piece[name] for piece in pieces]).reshape(-1, length) for name in ("time", "value")
        )
        if self.step.unit == "weekdays":
            cells[self.step.skips(times, self.zone)] = np.nan
        axis = self.step.to_axis(times, self.zone)
        if padded:
            rows, sizes = np.array(list(padded)), np.array(list(padded.values()))[:, None]
            before = axis[rows[:, None], sizes % length] + (np.arange(length) - sizes) * self.step.width
            axis[rows] = np.where(np.arange(length) < sizes, before, axis[rows])
        return axis, cells

    def _irregular(self, axis: Ints, cells: Floats, ends: Ints | None = None) -> Ints:
        """The rows whose stacked points do not already sit one to a step, up to a reading at their end."""
        # In one pass over all rows. The gap that leads to the next row does not count.
        is_odd = np.empty(axis.shape, dtype=bool)
        np.not_equal(np.diff(axis.ravel()), self.step.width, out=is_odd.ravel()[:-1])
        is_odd[:, -1] = np.isnan(cells[:, -1])
        if ends is not None:
            is_odd[:, -1] |= axis[:, -1] != ends
        return np.flatnonzero(is_odd.any(axis=1)) if is_odd.any() else np.empty(0, np.int64)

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


def _is_scattered(times: Ints) -> bool:
    """Whether points come at no regular spacing, so that two in a step are two readings and not jitter."""
    recent = times[-_SPACING_POINTS:]
    return not is_regular(np.diff(recent), typical_spacing(recent))


def _marks(resampled: Resampled) -> Marks | None:
    if not len(resampled.patched) and not len(resampled.wild):
        return None
    marks = np.zeros(len(resampled.steps), np.int8)
    marks[resampled.steps.searchsorted(resampled.patched)] = PATCHED
    marks[resampled.steps.searchsorted(resampled.wild)] = WILD
    return marks


def _scatter(cells: NDArray[Any], positions: Ints, values: NDArray[Any], blank: float) -> None:
    first, end = positions.searchsorted((0, len(cells)))
    cells[:] = blank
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
