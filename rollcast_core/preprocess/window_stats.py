"""Cheap statistics of a batch of windows, which find the few rows that need more care."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class WindowStats:
    """Each window's extremes, and how many large changes it has."""

    large: Ints
    """[rows]: how many changes are over a third of the largest. Few, where a reading is wild or the level jumps."""
    lowest: Floats
    highest: Floats
    """[rows]: each window's largest value, as `lowest` is its smallest."""

    @classmethod
    def of(cls, cells: Floats) -> Self:
        """Computes the statistics of [rows, context] cells that hold no NaN."""
        return cls(count_large_changes(cells, 3), cells.min(axis=1), cells.max(axis=1))

    def update(self, rows: list[int] | Ints, cells: Floats) -> None:
        """Computes the statistics of some rows again, from their new [rows, context] cells."""
        new = self.of(cells)
        self.large[rows], self.lowest[rows], self.highest[rows] = new.large, new.lowest, new.highest


def count_large_changes(cells: Floats, ratio: float) -> Ints:
    """[rows]: counts the changes that are at least 1 / `ratio` of the row's largest. In a constant, all are."""
    # One pass over all rows at once is twice as fast. A row's spare last change is zero, so it counts for nothing.
    flat, sizes = cells.ravel(), np.empty(cells.shape)
    np.subtract(flat[1:], flat[:-1], out=sizes.ravel()[:-1])
    sizes[:, -1] = 0
    np.abs(sizes, out=sizes)
    return count_by_row(sizes >= sizes.max(axis=1, keepdims=True) / ratio)


def count_by_row(flags: Mask) -> Ints:
    """Returns `flags.sum(axis=1)`, in a third of the time."""
    counts: Ints = np.bitwise_count(np.packbits(flags, axis=1)).sum(axis=1, dtype=np.int64)
    return counts
