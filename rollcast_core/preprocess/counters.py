"""Cumulative meters and counters, which are forecast by their increments."""

from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.preprocess.wild import LONGEST_GLITCH
from rollcast_core.preprocess.window_stats import count_by_row
from rollcast_core.spec import LEVELS, MEDIAN
from rollcast_core.time.schedules import reset_period
from rollcast_core.time.steps import Step

_MOST_FALLS = 0.3
"""A share of the steps. An idle meter whose last digit flickers falls this often."""
_GLANCE_STEPS = 96
_MIN_RISES = 12
_RISES_PER_FALL = 4
_RISES_PER_DOUBTFUL_DIP = 50
"""A growing level, such as yearly sales, has shallow dips too, and bad last years."""
# How much of the distribution each quantile stands for.
_SHARES = np.diff([0, *np.convolve(LEVELS, [0.5, 0.5], "valid"), 1])


class Register(NamedTuple):
    """A counter's readings, mended so that each fall is a restart."""

    readings: Floats
    """NaN where nothing was read, and in a dip."""
    dips: int
    """How many readings were in dips."""


def may_be_counters(cells: Floats) -> Ints:
    """The rows of filled [rows, steps] windows that seldom fall. Few get past this to `read_register`."""
    glance = cells[:, -_GLANCE_STEPS:]
    rows: Ints = (count_by_row(glance[:, 1:] < glance[:, :-1]) <= _MOST_FALLS * glance.shape[1]).nonzero()[0]
    if len(rows):
        own = np.diff(cells[rows])
        rises = count_by_row(own > 0)
        mean_rise = own.clip(min=0).sum(axis=1) / np.maximum(rises, 1)
        marked_falls = count_by_row(own < -mean_rise[:, None] / 4)
        rows = rows[(rises >= _MIN_RISES) & (_RISES_PER_FALL * marked_falls <= rises)]
    return rows


def never_fall(cells: Floats) -> Mask:
    """Which of [rows, steps] windows are counters with nothing to mend."""
    highest = np.fmax.accumulate(cells, axis=1)
    rises = (highest[:, 1:] > highest[:, :-1]).sum(axis=1)
    is_plain: Mask = ~((cells < highest) | (cells < 0)).any(axis=1) & (rises >= _MIN_RISES)
    return is_plain


def read_register(cells: Floats, step: Step, *, is_known: bool = False, is_likely: bool = False) -> Register | None:
    """Reads one series as a counter. Returns None if it is not `is_known` to be one and does not behave like one.

    A few rises will do for one that `is_likely`. One that is emptied on a schedule is none: its sawtooth will go on.
    """
    positions = np.flatnonzero(~np.isnan(cells))
    values = cells[positions]
    changes = np.diff(values)
    rises = np.sort(changes[changes > 0])
    if not is_known and (len(rises) < (1 if is_likely else _MIN_RISES) or values.min() < 0):
        return None
    large = rises[len(rises) * 9 // 10] if len(rises) else 0.0
    # Such as a last digit that flickers, or two sources that round differently.
    rounding = np.maximum(np.minimum(large / 8, values / 100), np.minimum(large, values / 1e4))
    falls = np.flatnonzero(-changes > rounding[:-1]) + 1
    if not is_known and (_RISES_PER_FALL * len(falls) > len(rises) or np.mean(changes < 0) > _MOST_FALLS):
        return None

    restarts: list[int] = []
    in_dip, doubtful_dips = np.zeros(len(values), dtype=bool), 0
    for fall in falls.tolist():
        if in_dip[fall]:
            continue
        if end := _end_of_dip(values, fall, rounding[fall - 1], large, is_used_to_restarts=len(restarts) > 1):
            in_dip[fall:end] = True
            is_plain = values[fall] == 0 or (end < len(values) and values[fall - 1] - values[fall] > 3 * large)
            doubtful_dips += not is_plain
        elif is_known or values[fall] <= max(values[fall - 1] / 2, 2 * large):
            restarts.append(fall)
        else:
            return None
    if not is_known:
        span = positions[-1] - positions[0] + 1
        is_scheduled = reset_period(positions[restarts] - positions[0], span, step)
        if is_scheduled or doubtful_dips > len(rises) // _RISES_PER_DOUBTFUL_DIP:
            return None
    mended = np.concatenate([np.fmax.accumulate(run) for run in np.split(np.where(in_dip, np.nan, values), restarts)])
    # Noise about a level seldom sets a record.
    if not is_known and 3 * np.count_nonzero(np.diff(mended[~in_dip]) > 0) < len(rises):
        return None
    readings = np.full(len(cells), np.nan)
    readings[positions[~in_dip]] = mended[~in_dip]
    return Register(readings, int(in_dip.sum()))


def _end_of_dip(values: Floats, fall: int, rounding: float, large_rise: float, is_used_to_restarts: bool) -> int | None:
    """Where the readings are back, if they come back in a leap. A restarted counter has to climb there."""
    before, since = values[fall - 1], values[fall:]
    is_back = since >= before - rounding
    if is_back.any():
        end = fall + int(is_back.argmax())
        depth = before - values[fall]
        is_leap = values[end] - values[end - 1] >= depth * 0.9 and (depth > 3 * large_rise or end == fall + 1)
        return end if is_leap else None
    # Too new to tell. A restarted counter would be small, and rising.
    is_stuck_at_zero = not since.any() and len(since) <= LONGEST_GLITCH and not is_used_to_restarts
    return len(values) if is_stuck_at_zero or (len(since) == 1 and since[0] > 3 * large_rise) else None


def to_increments(readings: Floats) -> Floats:
    """Returns the rise at each step of [rows, steps] counters.

    It is NaN at the first step, at a restart, and from a gap's start to its end.
    """
    increments = np.full(readings.shape, np.nan)
    increments[:, 1:] = readings[:, 1:] - readings[:, :-1]
    increments[increments < 0] = np.nan
    return increments


def fit_gaps_to_rises(increments: Floats, readings: Floats) -> None:
    """Scales the increments that were filled in for each gap, so that they add up to what the register rose by."""
    flat_readings, flat_increments = readings.ravel(), increments.ravel()
    present = np.flatnonzero(~np.isnan(flat_readings))
    before, after = present[:-1], present[1:]
    is_gap = (after - before > 1) & (before // readings.shape[1] == after // readings.shape[1])
    is_gap &= flat_readings[after] >= flat_readings[before]
    if not is_gap.any():
        return
    before, after = before[is_gap], after[is_gap]
    sizes, rises = after - before, flat_readings[after] - flat_readings[before]
    gap = np.repeat(np.arange(len(sizes)), sizes)
    at = np.arange(len(gap)) + (before + 1 - (sizes.cumsum() - sizes))[gap]
    # Evenly, where the season has nothing at that time.
    weights = flat_increments[at] + (rises / sizes)[gap] / 1000 + 1e-300
    flat_increments[at] = rises[gap] * (weights / np.bincount(gap, weights)[gap])


def present_readings(readings: Floats, increments: Floats) -> Floats:
    """[rows]: the newest sound reading of each register, carried to the last step by its filled increments."""
    since = (~np.isnan(readings[:, ::-1])).argmax(axis=1)
    present: Floats = readings[np.arange(len(readings)), -1 - since]
    for row in since.nonzero()[0]:
        present[row] += increments[row, -since[row] :].sum()
    return present


def future_increments(future: Floats, last_readings: Floats) -> Floats:
    """Returns the rise at each step of the [rows, leads] readings that follow `last_readings`. A restart is NaN."""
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
