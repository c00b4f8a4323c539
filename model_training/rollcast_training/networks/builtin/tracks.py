"""Tracks: simple forecasts of a window, laid over its recent past and the steps ahead.

The batch is the last axis, which turns every lag into a copy of whole rows.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from rollcast_core.builtin.layout import LONG_CYCLES, MAIN_CYCLES, PAST_STEPS, SHORT_CYCLES, Layout

SEASON_OF_TRACK = (1, 1, 1, 1, 2, 2, 2, 2, 3, 1, 2, 2, 1, 1, 3, 3, 0, 0, 0)
"""0 for none, and then the main, long and short season."""
TRACKS = len(SEASON_OF_TRACK)
USUAL, USUAL_LONG, LOWEST, HIGHEST = 9, 10, 12, 13
"""The trimmed means of the main and long season, and the extremes of the main one."""

_FIRST_SHORT = MAIN_CYCLES + LONG_CYCLES
_POOLED_CYCLES = 12
_SMALLEST_DISTANCE = 0.01


def lay_tracks(series: Tensor, coverage: Tensor, levels: Tensor, layout: Layout[Tensor]) -> tuple[Tensor, Tensor]:
    """Returns the tracks, [TRACKS, times, B], and three hints about the steps ahead, [3, leads, B].

    `series` is [context, B] and `coverage` [1, B]. `levels`, [2, B], become tracks, and so does the floor.
    """
    lagged = embedding(layout.sources, series)
    is_real = (coverage >= layout.source_needs).to(series.dtype)
    sums = (layout.averages @ (lagged * is_real[:, None]).flatten(1)).view(-1, *lagged.shape[1:])
    means = sums / (layout.averages @ is_real)[:, None]
    means, before_last = means[:-1], means[-1:]

    usual, lowest, highest = _trimmed(lagged[:7], 7)
    usual_long, low_long, high_long = _trimmed(lagged[MAIN_CYCLES : MAIN_CYCLES + 5], 5)
    pooled = _pooled(lagged[:_POOLED_CYCLES], usual_long, high_long - low_long)
    of_short = lagged[_FIRST_SHORT : _FIRST_SHORT + SHORT_CYCLES]
    usual_short, _, _ = _trimmed(of_short, SHORT_CYCLES)
    flat = torch.cat([levels, lowest[:, :PAST_STEPS].amin(1)])[:, None].expand(-1, lagged.shape[1], -1)
    tracks = torch.cat([means, usual, usual_long, pooled, lowest, highest, of_short[:1], usual_short, flat])

    def ahead(track: Tensor) -> Tensor:
        return track[:, PAST_STEPS:]

    last_surprise, new_shape = ahead(means[:1]) - ahead(before_last), ahead(usual) - ahead(means[2:3])
    return tracks, torch.cat([last_surprise, new_shape, ahead(high_long) - ahead(low_long)])


def _trimmed(cycles: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean without the lowest and the highest, and those two."""
    lowest, highest = cycles.amin(0, keepdim=True), cycles.amax(0, keepdim=True)
    return (cycles.sum(0, keepdim=True) - lowest - highest) / (count - 2), lowest, highest


def _pooled(cycles: Tensor, expected: Tensor, spread: Tensor) -> Tensor:
    """The mean of the cycles that resemble what is expected, such as the other working days for a Tuesday."""
    distances = ((cycles - expected) / (spread + _SMALLEST_DISTANCE)).clamp(-10, 10)
    weights = 1 / (distances * distances + 0.5)
    return (weights * cycles).sum(0, keepdim=True) / weights.sum(0, keepdim=True)
