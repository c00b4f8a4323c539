"""Summaries: the rows of a history. Each stands for one point or for a run of them, and holds what every kind needs."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.table import LARGEST_NUMBER, Points
from rollcast_core.time.clock import HOUR, MINUTE, SECOND

Bits: TypeAlias = NDArray[np.uint64]

# A summary of up to 5 minutes, an hour or a day tells in 64 bits which parts of that time had a point.
_LONGEST_SPANS = np.array([5 * MINUTE, HOUR])
_BIT_WIDTHS = np.array([5 * SECOND, MINUTE, 30 * MINUTE])
_ALL_BITS = np.uint64(2**64 - 1)


class Summaries(NamedTuple):
    """Each field is [rows], and the rows are in time order."""

    first: Ints
    last: Ints
    """The times of the oldest and the newest point, to the second."""
    size: Ints
    """The number of points."""
    total: Floats
    peak: Floats
    final: Floats
    """The newest value. It is the only field that holds categories."""
    area: Floats
    """The integral from `first` to `last`, with each value held until the next."""
    seen: Bits
    """Tells a point that fills a hole from one that was sent before. It is zero for a single point."""

    @classmethod
    def of(cls, points: Points) -> "Summaries":
        """Returns a row for each point that has a value."""
        has_value = ~np.isnan(points["value"])
        times, values = to_the_second(points["time"][has_value]), points["value"][has_value]
        numbers, count = np.where(values > LARGEST_NUMBER, 0, values), len(values)
        ones, area, seen = np.ones(count, np.int64), np.zeros(count), np.zeros(count, np.uint64)
        return cls(times, times.copy(), ones, numbers, numbers.copy(), values, area, seen)

    @classmethod
    def joined(cls, parts: Iterable["Summaries"]) -> "Summaries":
        """Returns the rows of all parts, in time order."""
        rows = cls(*map(np.concatenate, zip(*parts, strict=True)))
        is_in_order = (rows.first[1:] >= rows.first[:-1]).all()
        return rows if is_in_order else rows.take(rows.first.argsort(kind="stable"))

    @property
    def rows(self) -> int:
        return len(self.first)

    @property
    def mean(self) -> Floats:
        return self.total / self.size

    def take(self, rows: Ints | Mask | slice) -> "Summaries":
        return Summaries._make(field[rows] for field in self)

    def have_seen(self, rows: Ints, times: Ints) -> Mask:
        """Whether each of these rows may hold a point at this time, which lies within it."""
        bits = _bits(times, times, _bit_width(self.last[rows] - self.first[rows]))
        has_seen: Mask = (self.size[rows] == 1) | (self.seen[rows] & bits != 0)
        return has_seen

    def combined(self, is_start: Mask) -> "Summaries":
        """Makes one row of each run that begins where `is_start`. Rows that overlap in time always become one."""
        if not self.rows:
            return self
        reach = np.maximum.accumulate(self.last)
        is_start = np.append(True, is_start[1:] & (self.first[1:] > reach[:-1]))
        if is_start.all():
            return self
        starts, run = np.flatnonzero(is_start), is_start.cumsum() - 1
        ends = np.append(starts[1:], self.rows) - 1
        first, last, size = self.first[starts], reach[ends], np.add.reduceat(self.size, starts)

        newest = self.final[np.maximum.accumulate(np.where(self.last == reach, np.arange(self.rows), 0))]
        pauses = np.append(np.maximum(self.first[1:] - reach[:-1], 0) * ~is_start[1:], 0)
        area = np.add.reduceat(self.area + np.where(newest > LARGEST_NUMBER, 0, newest) * pauses, starts)

        width = _bit_width(last - first)[run]
        has_own_bits = (self.size > 1) & (_bit_width(self.last - self.first) == width)
        seen = np.bitwise_or.reduceat(np.where(has_own_bits, self.seen, _bits(self.first, self.last, width)), starts)
        total, peak = np.add.reduceat(self.total, starts), np.maximum.reduceat(self.peak, starts)
        return Summaries(first, last, size, total, peak, newest[ends], area, seen * (size > 1))


def to_the_second(times: Ints) -> Ints:
    return (times + SECOND // 2) // SECOND * SECOND


def starts_of_runs(keys: Ints) -> Mask:
    """Whether each key differs from the one before it."""
    is_start = np.ones(len(keys), dtype=bool)
    is_start[1:] = keys[1:] != keys[:-1]
    return is_start


def _bit_width(spans: Ints) -> Ints:
    return _BIT_WIDTHS[_LONGEST_SPANS.searchsorted(spans)]


def _bits(first: Ints, last: Ints, width: Ints) -> Bits:
    """The bits from one time to another. They count round from the epoch, so they do not depend on a row's start."""
    lowest, highest = (first + width // 2) // width, (last + width // 2) // width
    ones = _ALL_BITS >> np.maximum(63 - (highest - lowest), 0).astype(np.uint64)
    turn = (lowest % 64).astype(np.uint64)
    bits: Bits = ones << turn | ones >> (np.uint64(64) - turn) % np.uint64(64)
    return bits
