"""Takes a plain course out of a window, so that it goes on whatever model forecasts the rest.

A course is the present slope of a series that moves one way but for jumps, as a disk or a leak does, or the
sawtooth of one that is emptied on a schedule.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_core.arrays import Floats, Ints, Mask
from forecast_core.changes import Changes, count_by_row, count_large_changes
from forecast_core.schedules import reset_period
from forecast_core.spec import LEVELS, MEDIAN, ModelSpec

_FEWEST_STEPS = 24
_JUMP = 6.0
"""Times the change that one step in ten exceeds."""
_BURSTS = 4
"""So many jumps one way are how the series moves."""
_SCREEN_BLOCKS = 40
_SMALLEST_ADVANCE = 0.55
"""A share of the span of the values."""
_LARGEST_SETBACK = 0.12
"""A share of the whole advance."""
_STEADY_BLOCKS = 8
_STEADY_RANGE = 0.5
"""How far a steady trend's slopes may lie from their mean, as a share of it."""
_HALF_SPANS = (3, 4, 6, 9, 14, 21, 32, 48)
_NEW_SLOPE = 6.0
_SAME_SLOPE = 3.0
"""Both in standard deviations of the window's slopes over as many steps."""
_NORMAL_QUANTILES = np.array([-1.645, -1.282, -0.674, 0, 0.674, 1.282, 1.645])
assert len(_NORMAL_QUANTILES) == len(LEVELS)


@dataclass(frozen=True)
class Courses:
    rows: Ints
    ahead: Floats
    """[rows, horizon]: what was taken out, continued."""
    doubt: Floats
    """[rows, horizon]: its standard error."""

    def add_to(self, quantiles: Floats) -> None:
        """Puts the courses back into [all rows, Q, leads] ordered quantiles, whose leads end at the horizon."""
        own, leads = quantiles[self.rows], quantiles.shape[2]
        median = own[:, MEDIAN, None]
        spread = np.hypot(own - median, _NORMAL_QUANTILES[:, None] * self.doubt[:, None, -leads:])
        quantiles[self.rows] = median + self.ahead[:, None, -leads:] + np.sign(_NORMAL_QUANTILES)[:, None] * spread


class _Trends(NamedTuple):
    is_found: Mask
    slope: Floats
    error: Floats
    rest: Floats
    """[rows, context]: the series without its trend, about the level that the trend has reached."""


def take_out_courses(cells: Floats, changes: Changes, steps: Ints, may_trend: Mask, spec: ModelSpec) -> Courses | None:
    """Changes filled [rows, context] windows in place. Only the newest `steps` of each are real."""
    context, leads = spec.context, np.arange(1, spec.horizon + 1)
    if context < _FEWEST_STEPS:
        return None
    may_trend = may_trend & (steps >= _FEWEST_STEPS)
    found: list[tuple[Ints, Floats, Floats]] = []
    is_one_way, joined = _moves_one_way(cells, changes.highest - changes.lowest), cells
    rows = (may_trend & (changes.large <= context // 10)).nonzero()[0]
    has_jumped = np.zeros(len(cells), dtype=bool)  # a short history is otherwise left to the model
    is_uneven = may_trend & (steps < context)
    if len(rows):
        is_uneven[rows] |= count_large_changes(cells[rows], _JUMP) <= context // 10
    if len(rows := is_uneven.nonzero()[0]):
        joined = cells.copy()
        joined[rows], jumps = _without_jumps(cells[rows], steps[rows])
        has_jumped[rows] = jumps.any(axis=1)
        was_one_way = is_one_way[rows]
        is_one_way[rows] = _moves_one_way(joined[rows], np.ptp(joined[rows], axis=1))
        for at in (count_by_row(jumps) > 1).nonzero()[0].tolist():
            row, length = rows[at], steps[rows[at]]
            resets = jumps[at, 1 - length :].nonzero()[0] + 1
            is_rise = cells[row, resets - length] > cells[row, resets - length - 1]
            rises, falls = resets[is_rise], resets[~is_rise]
            period = reset_period(rises, length, spec.step) or reset_period(falls, length, spec.step)
            # Without their edges, the tops of a square wave would pass for a trend.
            if period or (min(len(rises), len(falls)) >= _BURSTS - 1 and not was_one_way[at]):
                may_trend[row] = False
            if period and all(season % period for season in spec.seasons[:2]):  # else every model sees it as it is
                ahead = _take_out_sawtooth(cells[row], period, length)[(leads - 1) % period]
                found.append((rows[[at]], ahead[None], np.zeros((1, len(leads)))))

    rows = (may_trend & is_one_way & ((steps >= 2 * _FEWEST_STEPS) | has_jumped)).nonzero()[0]
    for length in set(steps[rows].tolist()):
        group = rows[steps[rows] == length]
        is_found, slope, error, rest = _fit(joined[group, -length:], context, spec.seasons)
        if is_found.any():
            cells[group[is_found]] = rest[is_found]
            found.append((group[is_found], slope[is_found, None] * leads, error[is_found, None] * leads))
    return Courses(*map(np.concatenate, zip(*found, strict=True))) if found else None


def _without_jumps(cells: Floats, steps: Ints) -> tuple[Floats, Mask]:
    """The windows as if each jump had always been there, level over their padding; and where the jumps were."""
    is_real = np.arange(cells.shape[1] - 1, 0, -1) < steps[:, None]
    changes = np.diff(cells) * is_real
    sizes = np.abs(changes)
    large = np.sort(sizes)[np.arange(len(sizes)), -1 - (steps - 1) // 10]
    is_jump = sizes > _JUMP * large[:, None]
    # One that is much like an ordinary change beside it is part of a steep stretch.
    ordinary = np.pad(np.where(is_jump, 0, changes), ((0, 0), (1, 1))) * 2
    is_jump &= np.maximum(ordinary[:, :-2] * changes, ordinary[:, 2:] * changes) < changes**2
    drift = np.where(is_jump, 0, changes).sum(axis=1)
    for sign in (1, -1):
        is_along = is_jump & (sign * changes > 0)
        along = is_along.sum(axis=1)
        is_undone = sign * drift < -0.3 * (sizes * is_along).sum(axis=1)
        are_bursts = (along >= _BURSTS) & (4 * along >= 3 * is_jump.sum(axis=1)) & ~is_undone
        is_jump &= ~(is_along & are_bursts[:, None])
    usual = (changes * ~is_jump).sum(axis=1) / np.maximum((is_real & ~is_jump).sum(axis=1), 1)
    joined = np.repeat(cells[:, -1:], cells.shape[1], axis=1)
    joined[:, :-1] -= np.where(is_jump, usual[:, None], changes)[:, ::-1].cumsum(axis=1)[:, ::-1]
    return joined, is_jump


def _take_out_sawtooth(cells: Floats, period: int, steps: int) -> Floats:
    """Returns the cycle that comes next."""
    cycles = np.median(cells[-(min(steps // period, 3) * period) :].reshape(-1, period), axis=0)
    tooth: Floats = cycles - cycles.mean()
    rest = cells[-steps:] - tooth[np.arange(-steps, 0) % period]
    cells[:] = _padded(rest[None], len(cells), ())[0]
    return tooth


def _moves_one_way(cells: Floats, span: Floats) -> Mask:
    """Whether each row covers most of the `span` of its values from start to end, with no marked setback."""
    size = max(cells.shape[1] // _SCREEN_BLOCKS, 3)
    advance = cells[:, -3:] @ np.full(3, 1 / 3) - cells[:, :size] @ np.full(size, 1 / size)
    is_one_way: Mask = (np.abs(advance) > _SMALLEST_ADVANCE * span) & (span > 0)
    # A cycle that is shorter than a block leaves no setback in the means, but covers its span early.
    if len(rows := is_one_way.nonzero()[0]):
        is_one_way[rows] = np.ptp(cells[rows, : 4 * size], axis=1) < np.abs(advance[rows]) * 0.75
    if len(rows := is_one_way.nonzero()[0]):
        blocks = cells[rows, cells.shape[1] % size :].reshape(len(rows), -1, size)
        means = blocks.sum(axis=2) / (size * advance[rows, None])
        is_one_way[rows] = (np.maximum.accumulate(means, axis=1) - means).max(axis=1) < _LARGEST_SETBACK
    return is_one_way


def _fit(series: Floats, context: int, seasons: tuple[int, ...]) -> _Trends:
    """A slope that has just set in, or else a steady one, or else the same of the newer half."""
    last = series[:, -1:]
    series = series - last  # the sums would lose a small slope on a high level
    sums = np.pad(series[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
    trends = _steady_trend(series, sums, context, seasons)
    _prefer_new_slope(trends, series, sums, seasons)
    trends.rest[:] += last
    if series.shape[1] >= max(2 * _FEWEST_STEPS, context // 2) and len(rows := (~trends.is_found).nonzero()[0]):
        newer = _fit((series + last)[rows, series.shape[1] // 2 :], context, seasons)
        for whole, part in zip(trends, newer, strict=True):
            whole[rows] = part
    return trends


def _block_means(sums: Floats, size: int) -> Floats:
    """Newest first, from the running sums of a series that is counted back from its end."""
    return np.diff(sums[:, ::size]) / size


def _steady_trend(series: Floats, sums: Floats, context: int, seasons: tuple[int, ...]) -> _Trends:
    length = series.shape[1]
    size = length // _STEADY_BLOCKS
    # Over whole seasons, a cycle adds nothing to a slope.
    size = next((max(size // season, 1) * season for season in seasons if season <= length // 4), size)
    means = _block_means(sums, size)
    slopes = -np.diff(means) / size
    mean = slopes.mean(axis=1, keepdims=True)
    is_steady = (np.abs(slopes - mean) < _STEADY_RANGE * np.abs(mean)).all(axis=1)
    # Where each block's slope carries over to the next, the trend bends through their means. Elsewhere it is a line.
    spread = slopes.var(axis=1)
    carried = 1 - (np.diff(slopes) ** 2).mean(axis=1) / np.maximum(2 * spread, 1e-300)
    bend = (2 * carried - 0.7).clip(0, 1)[:, None]
    ages = np.arange(length)[::-1]
    place = (ages - (size - 1) / 2) / size
    block = place.astype(np.int64).clip(0, slopes.shape[1] - 1)
    trend = bend * (means[:, block] - slopes[:, block] * (place - block) * size) - (1 - bend) * mean * ages
    slope = (mean + bend * (slopes[:, :1] - mean))[:, 0]
    return _Trends(is_steady, slope, np.sqrt(spread), _padded(series - trend + trend[:, -1:], context, seasons))


def _prefer_new_slope(trends: _Trends, series: Floats, sums: Floats, seasons: tuple[int, ...]) -> None:
    """Takes the longest straight stretch at the end whose slope is unlike those before, where there is one."""
    lowest, highest = np.full(len(series), -np.inf), np.full(len(series), np.inf)
    for half in (half for half in _HALF_SPANS if half <= series.shape[1] // 8):
        slopes = -np.diff(_block_means(sums, half)) / half
        slope, usual = slopes[:, 0], _median(slopes)
        error = _spread(slopes, usual)
        edges = np.arange(5) * half // 2
        parts = -np.diff(np.diff(sums[:, edges]) / np.diff(edges)) / ((edges[2:] - edges[:-2]) / 2)
        novelty = np.abs(slope - usual)
        is_straight = np.abs(parts - slope[:, None]).max(axis=1) < 0.4 * novelty
        is_new = (novelty > _NEW_SLOPE * error) & is_straight & (lowest <= slope) & (slope <= highest)
        leeway = _SAME_SLOPE * error + 0.02 * novelty
        lowest, highest = np.maximum(lowest, slope - leeway), np.minimum(highest, slope + leeway)
        if len(rows := is_new.nonzero()[0]):
            rest = series[rows, -2 * half :] - slope[rows, None] * np.arange(1 - 2 * half, 1)
            trends.rest[rows] = _padded(rest, trends.rest.shape[1], seasons)
            trends.is_found[rows], trends.slope[rows] = True, slope[rows]
            # A slope that has changed once may change again.
            trends.error[rows] = np.hypot(error, novelty / (2 * half) ** 0.5)[rows]


def _spread(slopes: Floats, usual: Floats) -> Floats:
    """Their standard deviation, but for a change of slope. The median misses rare ticks, which the turns show."""
    turns = np.sort(np.abs(slopes[:, 2:] - slopes[:, :-2]))[:, :-3]
    spread: Floats = np.maximum(1.48 * _median(np.abs(slopes - usual[:, None])), np.sqrt((turns**2).mean(axis=1) / 2))
    return spread


def _median(rows: Floats) -> Floats:
    """`np.median` takes several times as long on small arrays."""
    return np.sort(rows)[:, rows.shape[1] // 2]


def _padded(rest: Floats, context: int, seasons: tuple[int, ...]) -> Floats:
    """Repeated to the left, in whole seasons where it holds one."""
    length = rest.shape[1]
    period = next((length // season * season for season in seasons if season <= length), length)
    return np.concatenate([rest[:, np.arange(length - context, 0) % period], rest], axis=1)
