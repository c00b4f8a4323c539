"""The changes from step to step of a batch of windows: one cheap pass that finds the few rows which need care."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class WindowStats:
    large: Ints
    """[rows]: how many changes are over a third of the largest. Few, where a reading is wild or the level jumps."""
    lowest: Floats
    highest: Floats
    """[rows]: of the cells."""

    @classmethod
    def of(cls, cells: Floats) -> Self:
        """Of [rows, context] cells with no NaN."""
        return cls(count_large_changes(cells, 3), cells.min(axis=1), cells.max(axis=1))

    def update(self, rows: list[int] | Ints, cells: Floats) -> None:
        """For the new [rows, context] cells of some rows."""
        new = self.of(cells)
        self.large[rows], self.lowest[rows], self.highest[rows] = new.large, new.lowest, new.highest


def count_large_changes(cells: Floats, ratio: float) -> Ints:
    """[rows]: the changes that the largest is no more than `ratio` times as large as. All, in a constant."""
    # One pass over all rows at once is twice as fast. A row's spare last change is zero, so it counts for nothing.
    flat, sizes = cells.ravel(), np.empty(cells.shape)
    np.subtract(flat[1:], flat[:-1], out=sizes.ravel()[:-1])
    sizes[:, -1] = 0
    np.abs(sizes, out=sizes)
    return count_by_row(sizes >= sizes.max(axis=1, keepdims=True) / ratio)


def count_by_row(flags: Mask) -> Ints:
    """As `flags.sum(axis=1)`, in a third of the time."""
    counts: Ints = np.bitwise_count(np.packbits(flags, axis=1)).sum(axis=1, dtype=np.int64)
    return counts
