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
class Timeline:
    order: Ints
    """The file's rows by series, then time, then place in the file. The other arrays follow it."""
    owners: Ints
    """The number of each row's series."""
    times: Ints

    @classmethod
    def of_rows(cls, owners: Ints, times: Ints) -> Self:
        order = np.lexsort((times, owners))
        return cls(order, owners[order], times[order])

    @cached_property
    def replaced(self) -> Mask:
        """The rows whose series and time come again further down the file."""
        return _is_repeated(self.owners, self.times)

    def distinct_times(self) -> list[Ints]:
        starts = np.flatnonzero(np.diff(self.owners[~self.replaced])) + 1
        return np.split(self.times[~self.replaced], starts)

    def step(self, zone: str) -> Step | None:
        return infer_shared_step(self.distinct_times(), zone)

    def count_gaps(self, step: Step, zone: str) -> int:
        far_apart = np.diff(step.to_axis(self.times, zone)) > 1.5 * step.width
        return int(np.count_nonzero(far_apart & (self.owners[1:] == self.owners[:-1])))

    def points(self, values: Floats, series_count: int, add_up: bool = False) -> tuple[list[Points], int]:
        """A column's readings for each series, and how many were replaced by a different one at the same time."""
        owners, times, values = self.owners, self.times, values[self.order]
        if (missing := np.isnan(values)).any():
            owners, times, values = owners[~missing], times[~missing], values[~missing]
        replaced = _is_repeated(owners, times)
        if add_up and replaced.any():
            firsts = np.flatnonzero(np.append(True, ~replaced[:-1]))
            sums = np.add.reduceat(values, firsts).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
            owners, times, values, replaced = owners[firsts], times[firsts], sums, np.zeros(len(firsts), dtype=bool)
        conflicts = int(np.count_nonzero(replaced[:-1] & (values[:-1] != values[1:])))
        if replaced.any():
            owners, times, values = owners[~replaced], times[~replaced], values[~replaced]
        points = make_points(times, values)
        bounds = np.searchsorted(owners, np.arange(series_count + 1))
        return [points[start:end] for start, end in pairwise(bounds)], conflicts


def _is_repeated(owners: Ints, times: Ints) -> Mask:
    repeated = np.zeros(len(times), dtype=bool)
    repeated[:-1] = (times[:-1] == times[1:]) & (owners[:-1] == owners[1:])
    return repeated


def find_strays(owners: Ints, times: Ints) -> Mask:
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
        far &= (np.bincount(owners, weights=far) < np.bincount(owners) / 2)[owners]
    return np.where(in_range, far, True)
