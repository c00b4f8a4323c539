"""What a window says that its forecast cannot do: pass a floor or a ceiling, or sell while the shop is closed."""

import numpy as np

from forecast_core.arrays import Floats, Ints, Mask
from forecast_core.changes import count_by_row
from forecast_core.schedules import closed_phases
from forecast_core.spec import MEDIAN

_FEWEST_TOUCHES = 3
_TOUCHING_SHARE = 0.02
_RESTING_SHARE = 0.3
_SHORTEST_FLATLINE = 24


def keep_within_limits(quantiles: Floats, cells: Floats, lowest: Floats, highest: Floats) -> None:
    """Clips [rows, Q, leads] quantiles at the extreme of each window that sits at its extreme."""
    passes = (
        (quantiles[:, -1].max(axis=1) > highest, highest, np.minimum),
        (quantiles[:, 0].min(axis=1) < lowest, lowest, np.maximum),
    )
    for is_passed, extreme, clip in passes:
        if len(rows := is_passed.nonzero()[0]):
            touches = cells[rows] == extreme[rows, None]
            is_often = count_by_row(touches) >= _FEWEST_TOUCHES
            if len(rows := rows[is_often]):
                rows = rows[_is_limit(touches[is_often], extreme[rows])]
                quantiles[rows] = clip(quantiles[rows], extreme[rows, None, None])


def _is_limit(touches: Mask, extreme: Floats) -> Mask:
    """A full scale, such as 100 or 1.0, or a value that the series keeps coming back to and never passes."""
    is_full_scale = (extreme == 1) | (extreme == 100)
    length = touches.shape[1]
    visits = count_by_row(touches[:, 1:] & ~touches[:, :-1])
    # A series that creeps up in whole numbers is at its highest too, but has only lately got there.
    is_old = touches.argmax(axis=1) < length * 3 // 4
    is_limit: Mask = is_full_scale | (is_old & (visits > 1) & (count_by_row(touches) >= _TOUCHING_SHARE * length))
    return is_limit


def zero_when_idle(quantiles: Floats, cells: Floats, steps: Ints, seasons: tuple[int, ...], leads: Ints) -> Floats:
    """Makes [rows, Q, leads] quantiles zero at each time of the day or week at which their window always was."""
    is_zero = cells == 0
    for season in seasons[:2]:
        quantiles = quantiles * ~closed_phases(is_zero, season, steps)[:, None, (leads - 1) % season]
    return quantiles


def without_crumbs(quantiles: Floats, cells: Floats) -> Floats:
    """A window that is often zero and otherwise at least some amount, such as one sale, is not a crumb of that."""
    smallest = np.where(cells > 0, cells, np.inf).min(axis=1)
    rests = (count_by_row(cells == 0) >= _RESTING_SHARE * cells.shape[1]) & (smallest < np.inf)
    return np.where(quantiles < np.where(rests, smallest / 2, 0)[:, None, None], 0, quantiles)


def find_flatlines(changes: Floats, steps: Ints, seasons: tuple[int, ...]) -> dict[int, int]:
    """For each window that had always moved and then stopped dead, the number of steps that it has stood still."""
    shortest = max(_SHORTEST_FLATLINE, seasons[0] if seasons and seasons[0] <= changes.shape[1] // 4 else 0)
    flatlines = {}
    for row in np.flatnonzero(~changes[:, -shortest:].any(axis=1)).tolist():
        moves = np.flatnonzero(changes[row, 1 - steps[row] :])
        if len(moves) >= shortest and len(moves) > 0.9 * moves[-1] and np.diff(moves).max() < shortest / 3:
            flatlines[row] = int(steps[row] - 1 - moves[-1])
    return flatlines


def hold(quantiles: Floats, value: float) -> None:
    """Makes one series' [Q, leads] median this value. The band still reaches to where the series used to go."""
    quantiles[:MEDIAN] = np.minimum(quantiles[:MEDIAN], value)
    quantiles[MEDIAN] = value
    quantiles[MEDIAN + 1 :] = np.maximum(quantiles[MEDIAN + 1 :], value)
