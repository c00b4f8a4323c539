"""Cumulative meters and counters, which are forecast by their increments."""

import numpy as np

from forecast_core.arrays import Floats, Ints
from forecast_core.spec import LEVELS, MEDIAN

_MAX_RESETS = 2
_GLANCE_STEPS = 32
_MIN_RISES = 12
_POINTS_PER_RESET = 400
# How much of the distribution each quantile stands for.
_SHARES = np.diff([0, *np.convolve(LEVELS, [0.5, 0.5], "valid"), 1])


def to_increments(cells: Floats) -> tuple[Ints, Floats]:
    """Turns the counters among [rows, steps] into increments, in place. Returns their rows and last readings."""
    rows = _seldom_falling(cells[:, -_GLANCE_STEPS:])
    if len(rows):
        rows = rows[_seldom_falling(cells[rows])]
    if not len(rows):
        return rows, np.empty(0)
    readings = cells[rows]
    present, columns = ~np.isnan(readings), np.arange(cells.shape[1])
    previous = np.maximum.accumulate(np.where(present, columns, 0), axis=1)
    following = np.minimum.accumulate(np.where(present, columns, columns[-1])[:, ::-1], axis=1)[:, ::-1]
    before = np.take_along_axis(readings, previous[:, :-1], axis=1)
    after = np.take_along_axis(readings, following[:, 1:], axis=1)
    increments = (after - before) / (following[:, 1:] - previous[:, :-1])

    falls = (increments < 0) & present[:, 1:]
    is_counter = (
        (falls.sum(axis=1) <= 1 + (present.sum(axis=1) >= _POINTS_PER_RESET))
        & ~(falls & (after > before / 2)).any(axis=1)
        & ~(readings < 0).any(axis=1)
        & (((increments > 0) & present[:, 1:]).sum(axis=1) >= _MIN_RISES)
    )
    cells[rows[is_counter], 0] = np.nan
    cells[rows[is_counter], 1:] = np.where(increments < 0, np.nan, increments)[is_counter]
    return rows[is_counter], readings[np.arange(len(rows)), previous[:, -1]][is_counter]


def _seldom_falling(cells: Floats) -> Ints:
    rows: Ints = ((cells[:, 1:] < cells[:, :-1]).sum(axis=1) <= _MAX_RESETS).nonzero()[0]
    return rows


def future_increments(future: Floats, last_readings: Floats) -> Floats:
    increments = np.diff(future, axis=1, prepend=last_readings[:, None])
    return np.where(increments < 0, np.nan, increments)


def from_increments(quantiles: Floats, last_readings: Floats) -> Floats:
    """The readings that [rows, Q, H] ordered, non-negative increments add up to."""
    # Means add up where medians do not: the median increment of a rarely used meter is zero.
    expected = np.cumsum(_SHARES @ quantiles, axis=1)[:, None]
    spread = quantiles - quantiles[:, MEDIAN, None]
    # Between independent errors (power 2) and errors that move together (power 1).
    summed_spread = np.sign(np.array(LEVELS) - 0.5)[:, None] * np.cumsum(np.abs(spread) ** 1.25, axis=2) ** 0.8
    return last_readings[:, None, None] + np.maximum.accumulate(np.maximum(expected + summed_spread, 0), axis=2)
