"""Removes a clear trend from a window, so that the trend continues whichever model forecasts the rest.

A trend here is the present slope of a series that moves one way but for jumps, as a filling disk does, or the sawtooth
of one that is emptied on a schedule. The history before a lone, huge jump is moved to the new level.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.preprocess.trends import FEWEST_STEPS, fit_trends, moves_one_way, padded
from rollcast_core.preprocess.wild import LONGEST_GLITCH
from rollcast_core.preprocess.window_stats import WindowStats, count_by_row, count_large_changes
from rollcast_core.spec import LEVELS, MEDIAN, ModelSpec
from rollcast_core.time.schedules import reset_period

_JUMP = 6.0
"""Times the change that one step in ten exceeds."""
_BURSTS = 4
"""So many jumps one way are how the series moves."""
_DWARFING = 5.0
"""A window's range, in times its range without the jump."""
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf(level) for level in LEVELS])


@dataclass(frozen=True)
class RemovedTrends:
    """The trends that `detrend` took out of some rows of a batch, continued over the horizon."""

    rows: Ints
    ahead: Floats
    """[rows, horizon]: what was taken out, continued."""
    standard_error: Floats
    """[rows, horizon]: its standard error."""

    def add_to(self, quantiles: Floats) -> None:
        """Adds the trends back to [all rows, Q, leads] ordered quantiles, whose leads end at the horizon."""
        own, leads = quantiles[self.rows], quantiles.shape[2]
        median = own[:, MEDIAN, None]
        spread = np.hypot(own - median, _NORMAL_QUANTILES[:, None] * self.standard_error[:, None, -leads:])
        quantiles[self.rows] = median + self.ahead[:, None, -leads:] + np.sign(_NORMAL_QUANTILES)[:, None] * spread


def detrend(cells: Floats, stats: WindowStats, steps: Ints, may_trend: Mask, spec: ModelSpec) -> RemovedTrends | None:
    """Removes the trends from filled [rows, context] windows in place, and returns them, or None if there are none.

    Only the newest `steps` of each window are real, and the rest is padding.
    """
    if spec.context < FEWEST_STEPS:
        return None
    may_trend = may_trend & (steps >= FEWEST_STEPS)
    is_long = steps >= 2 * FEWEST_STEPS  # a shorter history is left to the model, unless it has jumped
    is_one_way = moves_one_way(cells, stats.highest - stats.lowest)
    is_trending, joined = may_trend & is_long & is_one_way, cells
    found: list[RemovedTrends] = []
    if len(rows := _uneven_rows(cells, stats, steps, may_trend)):
        joined = cells.copy()
        joined[rows], jumps = _without_jumps(cells[rows], steps[rows])
        jump_counts = count_by_row(jumps)
        is_trending[rows] = moves_one_way(joined[rows], np.ptp(joined[rows], axis=1))
        is_trending[rows] &= is_long[rows] | (jump_counts > 0)
        # A jump that a cycle or a known input may yet undo is left for the model to see.
        spans_its_cycles = steps[rows] > max(spec.step.seasons[:2], default=0)
        is_lone = (jump_counts == 1) & spans_its_cycles & (not any(spec.known_channels))
        shifted = rows[is_lone & _has_moved_for_good(cells[rows], joined[rows], jumps)]
        cells[shifted] = joined[shifted]
        for at in (jump_counts > 1).nonzero()[0].tolist():
            row = rows[at]
            rises, falls = _rises_and_falls(cells[row, -steps[row] :], jumps[at, 1 - steps[row] :])
            period = reset_period(rises, steps[row], spec.step) or reset_period(falls, steps[row], spec.step)
            # Without their edges, the tops of a square wave would pass for a trend.
            if period or (min(len(rises), len(falls)) >= _BURSTS - 1 and not is_one_way[row]):
                is_trending[row] = False
            if period and all(season % period for season in spec.seasons[:2]):  # else every model sees it as it is
                ahead = np.resize(_remove_sawtooth(cells[row], period, steps[row]), (1, spec.horizon))
                found.append(RemovedTrends(rows[[at]], ahead, np.zeros_like(ahead)))
    found += _remove_trends(cells, joined, is_trending.nonzero()[0], steps, spec)
    if not found:
        return None
    return RemovedTrends(
        *map(np.concatenate, zip(*((one.rows, one.ahead, one.standard_error) for one in found), strict=True))
    )


def _uneven_rows(cells: Floats, stats: WindowStats, steps: Ints, may_trend: Mask) -> Ints:
    """Those that are padded, or may hold a jump."""
    context = cells.shape[1]
    is_uneven = may_trend & (steps < context)
    if len(rows := (may_trend & (stats.large <= context // 10)).nonzero()[0]):
        is_uneven[rows] |= count_large_changes(cells[rows], _JUMP) <= context // 10
    return np.flatnonzero(is_uneven)


def _has_moved_for_good(cells: Floats, joined: Floats, jumps: Mask) -> Mask:
    """Whether a jump has lasted, and dwarfs all else. Left in, it would pull the forecast back to the old level."""
    dwarfs: Mask = np.ptp(cells, axis=1) > _DWARFING * np.ptp(joined, axis=1)
    return dwarfs & ~jumps[:, -LONGEST_GLITCH:].any(axis=1)


def _rises_and_falls(cells: Floats, jumps: Mask) -> tuple[Ints, Ints]:
    """The steps that one series has jumped up to, and down to."""
    after = jumps.nonzero()[0] + 1
    is_rise = cells[after] > cells[after - 1]
    return after[is_rise], after[~is_rise]


def _remove_trends(cells: Floats, joined: Floats, rows: Ints, steps: Ints, spec: ModelSpec) -> list[RemovedTrends]:
    """Of these rows, where the same windows `joined` over their jumps have one."""
    found = []
    for length in set(steps[rows].tolist()):
        group, leads = rows[steps[rows] == length], np.arange(1, spec.horizon + 1)
        is_found, slope, error, rest = fit_trends(joined[group, -length:], spec.context, spec.seasons)
        if is_found.any():
            cells[group[is_found]] = rest[is_found]
            found.append(RemovedTrends(group[is_found], slope[is_found, None] * leads, error[is_found, None] * leads))
    return found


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


def _remove_sawtooth(cells: Floats, period: int, steps: int) -> Floats:
    """Returns the cycle that comes next."""
    cycles = np.median(cells[-(min(steps // period, 3) * period) :].reshape(-1, period), axis=0)
    tooth: Floats = cycles - cycles.mean()
    rest = cells[-steps:] - tooth[np.arange(-steps, 0) % period]
    cells[:] = padded(rest[None], len(cells), ())[0]
    return tooth
