"""Finds the present slope of series that move one way, a batch of equal length at a time."""

from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Mask
from rollcast_core.spec import DEFAULT_BUFFER

FEWEST_STEPS = 24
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


class TrendFit(NamedTuple):
    """For each row, whether it has a clear trend, that trend's slope, and what is left without it."""

    is_found: Mask
    slope: Floats
    error: Floats
    """[rows]: the slope's standard error."""
    rest: Floats
    """[rows, context]: the series without its trend, about the level that the trend has reached."""


def moves_one_way(cells: Floats, span: Floats) -> Mask:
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


def fit_trends(series: Floats, context: int, seasons: tuple[int, ...]) -> TrendFit:
    """Fits each row with a slope that has just set in, or else a steady one. Failing both, it tries the newer half."""
    last = series[:, -1:]
    series = series - last  # the sums would lose a small slope on a high level
    sums = np.pad(series[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
    fit = _steady_trend(series, sums, context, seasons)
    _prefer_new_slope(fit, series, sums, seasons)
    fit.rest[:] += last
    shortest_halved = max(2 * FEWEST_STEPS, min(context, DEFAULT_BUFFER) // 2)
    if series.shape[1] >= shortest_halved and len(rows := (~fit.is_found).nonzero()[0]):
        newer = fit_trends((series + last)[rows, series.shape[1] // 2 :], context, seasons)
        for whole, part in zip(fit, newer, strict=True):
            whole[rows] = part
    return fit


def _block_means(sums: Floats, size: int) -> Floats:
    """Newest first, from the running sums of a series that is counted back from its end."""
    return np.diff(sums[:, ::size]) / size


def _steady_trend(series: Floats, sums: Floats, context: int, seasons: tuple[int, ...]) -> TrendFit:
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
    return TrendFit(is_steady, slope, np.sqrt(spread), padded(series - trend + trend[:, -1:], context, seasons))


def _prefer_new_slope(fit: TrendFit, series: Floats, sums: Floats, seasons: tuple[int, ...]) -> None:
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
            fit.rest[rows] = padded(rest, fit.rest.shape[1], seasons)
            fit.is_found[rows], fit.slope[rows] = True, slope[rows]
            # A slope that has changed once may change again.
            fit.error[rows] = np.hypot(error, novelty / (2 * half) ** 0.5)[rows]


def _spread(slopes: Floats, usual: Floats) -> Floats:
    """Their standard deviation, but for a change of slope. The median misses rare ticks, which the turns show."""
    turns = np.sort(np.abs(slopes[:, 2:] - slopes[:, :-2]))[:, :-3]
    spread: Floats = np.maximum(1.48 * _median(np.abs(slopes - usual[:, None])), np.sqrt((turns**2).mean(axis=1) / 2))
    return spread


def _median(rows: Floats) -> Floats:
    """`np.median` takes several times as long on small arrays."""
    return np.sort(rows)[:, rows.shape[1] // 2]


def padded(rest: Floats, context: int, seasons: tuple[int, ...]) -> Floats:
    """Extends each row to `context` steps by repeating it to the left, in whole seasons where it holds one."""
    length = rest.shape[1]
    period = next((length // season * season for season in seasons if season <= length), length)
    return np.concatenate([rest[:, np.arange(length - context, 0) % period], rest], axis=1)
