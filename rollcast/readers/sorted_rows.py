"""Puts rows in order of series and time, and tells what is odd about their times."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.table import LARGEST_NUMBER, Points, make_points
from rollcast_core.time.clock import DAY, EARLIEST, LATEST
from rollcast_core.time.step_inference import infer_shared_step
from rollcast_core.time.steps import Step

_STRAY_SHARE = 0.05
_STRAY_DISTANCE = 366 * DAY
_STRAY_STEPS = 20


@dataclass(frozen=True)
class SortedRows:
    """The series and the time of each row of a file, sorted by both."""

    order: Ints
    """The file's rows by series, then time, then place in the file. The other arrays follow it."""
    series_numbers: Ints
    """The number of each row's series."""
    times: Ints

    @classmethod
    def of_rows(cls, series_numbers: Ints, times: Ints) -> Self:
        order = np.lexsort((times, series_numbers))
        return cls(order, series_numbers[order], times[order])

    @cached_property
    def replaced(self) -> Mask:
        """The rows whose series and time come again further down the file."""
        return _is_repeated(self.series_numbers, self.times)

    def distinct_times(self) -> list[Ints]:
        """Returns the times of each series, without repeats."""
        starts = np.flatnonzero(np.diff(self.series_numbers[~self.replaced])) + 1
        return np.split(self.times[~self.replaced], starts)

    def step(self, zone: str) -> Step | None:
        """Returns the step that most rows keep to, or None if no series has two times."""
        return infer_shared_step(self.distinct_times(), zone)

    def count_gaps(self, step: Step, zone: str) -> int:
        """Counts the places where a series skips a step or more."""
        far_apart = np.diff(step.to_axis(self.times, zone)) > 1.5 * step.width
        return int(np.count_nonzero(far_apart & (self.series_numbers[1:] == self.series_numbers[:-1])))

    def points(self, values: Floats, series_count: int, add_up: bool = False) -> tuple[list[Points], int]:
        """A column's readings for each series, and how many were replaced by a different one at the same time."""
        series_numbers, times, values = self.series_numbers, self.times, values[self.order]
        if (missing := np.isnan(values)).any():
            series_numbers, times, values = series_numbers[~missing], times[~missing], values[~missing]
        replaced = _is_repeated(series_numbers, times)
        if add_up and replaced.any():
            firsts = np.flatnonzero(np.append(True, ~replaced[:-1]))
            sums = np.add.reduceat(values, firsts).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
            series_numbers, times, values, replaced = (
                series_numbers[firsts],
                times[firsts],
                sums,
                np.zeros(len(firsts), dtype=bool),
            )
        conflicts = int(np.count_nonzero(replaced[:-1] & (values[:-1] != values[1:])))
        if replaced.any():
            series_numbers, times, values = series_numbers[~replaced], times[~replaced], values[~replaced]
        points = make_points(times, values)
        bounds = np.searchsorted(series_numbers, np.arange(series_count + 1))
        return [points[start:end] for start, end in pairwise(bounds)], conflicts


def _is_repeated(series_numbers: Ints, times: Ints) -> Mask:
    repeated = np.zeros(len(times), dtype=bool)
    repeated[:-1] = (times[:-1] == times[1:]) & (series_numbers[:-1] == series_numbers[1:])
    return repeated


def find_strays(series_numbers: Ints, times: Ints) -> Mask:
    """The rows dated out of range, or among the few that lie far before or after all others."""
    in_range = (times > EARLIEST + DAY) & (times < LATEST - DAY)
    distinct = pl.Series(times).filter(in_range).unique().sort().to_numpy()
    if len(distinct) < 4:
        return ~in_range
    few = max(int(_STRAY_SHARE * len(distinct)), 1 if len(distinct) < 10 else 2)
    gaps = np.diff(distinct)
    span = int(distinct[-few - 1] - distinct[few])
    leaps = np.flatnonzero(gaps > max(span, _STRAY_DISTANCE, _STRAY_STEPS * int(np.median(gaps))))
    first = max(leaps[leaps < few] + 1, default=0)
    last = min(leaps[leaps >= len(gaps) - few], default=-1)
    far = (times < distinct[first]) | (times > distinct[last])
    if far.any():
        # A series that lies far from the others as a whole has simply been recorded at another time.
        far &= (np.bincount(series_numbers, weights=far) < np.bincount(series_numbers) / 2)[series_numbers]
    return np.where(in_range, far, True)
