"""What a window says that its forecast cannot do: pass a floor or a ceiling, or sell while the shop is closed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.file_options import SeriesKind
from rollcast_core.preprocess.window_stats import WindowStats, count_by_row
from rollcast_core.spec import MEDIAN, ModelSpec
from rollcast_core.time.schedules import closed_phases

_FEWEST_TOUCHES = 3
_TOUCHING_SHARE = 0.02
_GLANCE_STEPS = 48
_RESTING_SHARE = 0.3
_SHORTEST_FLATLINE = 24


class Bounds(NamedTuple):
    """The limits that each window's history puts on its forecast."""

    floor: Floats
    ceiling: Floats
    zero_below: Floats
    """Each field is [rows]. A forecast nearer to zero than this becomes zero: no shop makes a tenth of a sale."""

    @classmethod
    def of(cls, cells: Floats, stats: WindowStats, kinds: Sequence[SeriesKind], spec: ModelSpec) -> Self:
        """Finds the bounds of filled [rows, context] windows. One that has never been negative has a floor at zero."""
        lowest, highest = stats.lowest, stats.highest
        floor, ceiling = np.where(lowest < 0, -np.inf, 0.0), np.full(len(cells), np.inf)
        if spec.lowest is not None:  # which takes its place, for the first target
            floor[[row % len(spec.targets) == 0 and kind != "counter" for row, kind in enumerate(kinds)]] = -np.inf
        glance = count_by_row(cells[:, -_GLANCE_STEPS:] == lowest[:, None]) * (lowest != floor)
        for row in (glance > _GLANCE_STEPS // 12).nonzero()[0].tolist():
            if _comes_back(cells[row] == lowest[row]):
                floor[row] = lowest[row]

        touches = cells == highest[:, None]
        count = count_by_row(touches)
        for row in (count >= _FEWEST_TOUCHES).nonzero()[0].tolist():
            is_full_scale = highest[row] in (1, 100)
            if is_full_scale or (count[row] >= _TOUCHING_SHARE * cells.shape[1] and _comes_back(touches[row])):
                ceiling[row] = highest[row]

        zero_below = np.zeros(len(cells))
        # A counter's increments and a state's steps stand for means, which may well be tiny.
        if rows := [row for row in (lowest == 0).nonzero()[0].tolist() if kinds[row] not in ("counter", "state")]:
            is_zero = cells[rows] == 0
            smallest = np.where(is_zero, highest[rows, None], cells[rows]).min(axis=1)
            zero_below[rows] = np.where(count_by_row(is_zero) >= _RESTING_SHARE * cells.shape[1], smallest / 2, 0)
        return cls(floor, ceiling, zero_below)

    def apply(self, quantiles: Floats) -> None:
        """Clips [rows, Q, leads] quantiles to the bounds, in place."""
        np.maximum(quantiles, self.floor[:, None, None], out=quantiles)
        for row in (self.ceiling < np.inf).nonzero()[0].tolist():
            np.minimum(quantiles[row], self.ceiling[row], out=quantiles[row])
        if self.zero_below.any():
            quantiles[np.abs(quantiles) < self.zero_below[:, None, None]] = 0


def _comes_back(touches: Mask) -> bool:
    """Whether a series returns to its extreme. One that creeps up in whole numbers has only lately got there."""
    at = touches.nonzero()[0]
    return bool(at[0] < len(touches) * 3 // 4 and at[-1] - at[0] >= len(at))


def idle_steps(cells: Floats, steps: Ints, seasons: tuple[int, ...], leads: Ints) -> Mask:
    """[rows, leads]: the steps ahead at whose time of the day or week each window has always been zero."""
    is_idle, is_zero = np.zeros((len(cells), len(leads)), dtype=bool), cells == 0
    for season in seasons[:2]:
        is_idle |= closed_phases(is_zero, season, steps)[:, (leads - 1) % season]
    return is_idle


class Flatline(NamedTuple):
    """A series that had always moved, and then stopped dead."""

    steps: int
    value: float

    def apply(self, quantiles: Floats) -> None:
        """Holds one series' [Q, leads] median at the value. The band still reaches to where the series used to go."""
        quantiles[:MEDIAN] = np.minimum(quantiles[:MEDIAN], self.value)
        quantiles[MEDIAN] = self.value
        quantiles[MEDIAN + 1 :] = np.maximum(quantiles[MEDIAN + 1 :], self.value)


def find_flatlines(
    cells: Floats, steps: Ints, kinds: Sequence[SeriesKind], seasons: tuple[int, ...]
) -> dict[int, Flatline]:
    """Returns the flatlines by row. Only a series of the kind `level` can have one."""
    shortest = max(_SHORTEST_FLATLINE, seasons[0] if seasons and seasons[0] <= cells.shape[1] // 4 else 0)
    flatlines: dict[int, Flatline] = {}
    if cells.shape[1] < 2 * shortest:
        return flatlines
    for row in ((cells[:, -1] == cells[:, -2]) & (cells[:, -1] == cells[:, -shortest])).nonzero()[0].tolist():
        moves = np.diff(cells[row, -steps[row] :]).nonzero()[0]
        if kinds[row] != "level" or len(moves) < shortest or (still := int(steps[row] - 1 - moves[-1])) <= shortest:
            continue
        if len(moves) > 0.9 * moves[-1] and np.diff(moves).max() < shortest / 3:
            flatlines[row] = Flatline(still, cells[row, -1])
    return flatlines
