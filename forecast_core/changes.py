"""The changes from step to step of a batch of windows: one cheap pass that finds the few rows which need care."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecast_core.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class Changes:
    steps: Floats
    """[rows, context - 1]"""
    large: Ints
    """[rows]: how many changes are over a third of the largest. Few, where a reading is wild or the level jumps."""
    lowest: Floats
    highest: Floats
    """[rows]: of the cells."""

    @classmethod
    def of(cls, cells: Floats) -> Self:
        """Of [rows, context] cells with no NaN."""
        steps = cells[:, 1:] - cells[:, :-1]
        return cls(steps, count_near_largest(steps, 3), cells.min(axis=1), cells.max(axis=1))

    def update(self, rows: list[int] | Ints, cells: Floats) -> None:
        """For the new [rows, context] cells of some rows."""
        new = self.of(cells)
        self.steps[rows], self.large[rows] = new.steps, new.large
        self.lowest[rows], self.highest[rows] = new.lowest, new.highest


def count_near_largest(changes: Floats, ratio: float) -> Ints:
    """[rows]: the changes that the largest is no more than `ratio` times as large as. All, in a constant."""
    sizes = np.abs(changes)
    return count_by_row(sizes >= sizes.max(axis=1, initial=0, keepdims=True) / ratio)


def count_by_row(flags: Mask) -> Ints:
    """As `flags.sum(axis=1)`, in a third of the time."""
    counts: Ints = np.bitwise_count(np.packbits(flags, axis=1)).sum(axis=1, dtype=np.int64)
    return counts
