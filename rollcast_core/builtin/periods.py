"""Finds a cycle that the step does not suggest, such as a compressor's or that of a job which runs every 50 minutes."""

import numpy as np

from rollcast_core.arrays import Floats32, Ints
from rollcast_core.builtin.layout import Seasons

_SEARCHED_STEPS = 500
_SHORTEST, _FEWEST_CYCLES = 3, 4
_FEWEST_STEPS = 48
_CLEAR = 0.4
"""The squared change over a cycle, as a share of that over any other distance that competes with it."""
_AS_GOOD = 0.15
"""How much of a dip's depth a shorter lag may lack, and still be the cycle that the best lag is a multiple of."""


def find_periods(history: Floats32, steps: Ints, seasons: Seasons) -> dict[int, float]:
    """Returns the rows of [rows, context] windows that have such a cycle, each with its length in steps."""
    recent = history[:, -_SEARCHED_STEPS:]
    if recent.shape[1] < _FEWEST_STEPS:
        return {}

    def change(lag: float) -> Floats32:
        moves = recent[:, round(lag) :] - recent[:, : -round(lag)]
        return np.asarray(np.einsum("ij,ij->i", moves, moves) / moves.shape[1])

    usual = [season for season in seasons if 1 < season < 0.75 * recent.shape[1]]
    by_season = np.min([change(season) for season in usual] or [np.full(len(recent), np.inf)], axis=0)
    is_open = steps >= _FEWEST_STEPS
    if usual:  # most series keep to their season, and are spared the search
        is_open &= by_season > _CLEAR / 2 * change(usual[0] // 2)
    if not len(rows := is_open.nonzero()[0]):
        return {}
    lengths = np.minimum(steps[rows], recent.shape[1])
    changes = _squared_changes(recent[rows], lengths)
    lags = np.arange(1, changes.shape[1] + 1, dtype=np.float32)
    before = changes.cumsum(axis=1) / lags
    depths = changes / (before + 1e-6)
    depths[(lags < _SHORTEST) | (lags * _FEWEST_CYCLES > lengths[:, None]) | (before < 1e-4)] = 1
    best = depths.argmin(axis=1)
    at_best = np.arange(len(rows)), best
    periods = {}
    for at in ((depths[at_best] < _CLEAR) & (changes[at_best] < _CLEAR * by_season[rows])).nonzero()[0].tolist():
        period = _shortest_cycle(changes[at], before[at, best[at]], int(best[at]) + 1)
        if all(abs(period - season) > 0.5 for season in seasons):
            periods[int(rows[at])] = period
    return periods


def _shortest_cycle(changes: Floats32, usual: float, best: int) -> float:
    """The shortest whole part of the best lag at all of whose multiples the series comes back nearly as well."""
    before, lowest, after = changes.take([best - 2, best - 1, best], mode="clip").tolist()
    bend = before - 2 * lowest + after
    # A parabola through the dip finds its bottom between two steps. Rounding lets like series share a layout.
    exact = best + (round(2 * (before - after) / bend) / 4 if lowest < min(before, after) else 0)
    limit = lowest + _AS_GOOD * (usual - lowest)
    for count in range(best // _SHORTEST, 1, -1):
        if changes[np.rint(np.arange(1, count) * best / count).astype(np.int64) - 1].max() <= limit:
            return exact / count
    return exact


def _squared_changes(cells: Floats32, lengths: Ints) -> Floats32:
    """[rows, lags]: the mean squared change over 1 step, 2 steps and so on, within each row's newest `lengths`."""
    width, lags = cells.shape[1], cells.shape[1] // _FEWEST_CYCLES
    newest_first = cells[:, ::-1] * (np.arange(width) < lengths[:, None])
    size = (width + lags + 127) // 128 * 128
    spectrum = np.fft.rfft(newest_first, size)
    products = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:, : lags + 1]
    oldest = np.take_along_axis(newest_first, (lengths[:, None] - np.arange(1, lags + 1)).clip(min=0), axis=1)
    unpaired = (newest_first[:, :lags] ** 2 + oldest**2).cumsum(axis=1)
    pairs = (lengths[:, None] - np.arange(1, lags + 1)).clip(min=1).astype(np.float32)
    return np.asarray(((2 * (products[:, :1] - products[:, 1:]) - unpaired) / pairs).clip(min=0))
