"""What the built-in network reads: the tracks, how each has fared lately, and how the window tends to move.

Errors are stated in the window's own *unit*, the error of its best track, so that they read alike for any series.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from rollcast_core.builtin.layout import BLOCKS_BACK, PAST_STEPS, Layout
from rollcast_training.networks.base import register_constants
from rollcast_training.networks.builtin.tracks import HIGHEST, SEASON_OF_TRACK, TRACKS, USUAL, USUAL_LONG, lay_tracks

DEVIATION_SPANS = (1, 3, 8, 24, 64)
WINDOW_FEATURES = 11 * TRACKS + 115
STEP_FEATURES = TRACKS + 10
TERMS = 2 + len(BLOCKS_BACK) + 2

_ERROR_SPANS = (8, 32, 64)
_SORTED_STEPS = 21
_SMALLEST_UNIT = 0.002  # keeps ratios within half precision
_UNTRIED_ERROR = 3.0
# In the window's scale. Unbounded, one wild reading would magnify the rounding of INT8 twentyfold.
_LARGEST_TERM = 5.0


class WindowFeatures(NamedTuple):
    """What `FeatureExtractor` computes from a batch of windows."""

    window: Tensor
    """[B, WINDOW_FEATURES]"""
    steps: Tensor
    """[STEP_FEATURES, leads, B]"""
    curves: Tensor
    """[leads, LEAD_CURVES], or [B, leads, LEAD_CURVES] where each window has leads of its own."""
    tracks: Tensor
    """[TRACKS, leads, B]"""
    terms: Tensor
    """[TERMS, leads, B]: what may be added to a blend of the tracks, such as trends."""
    merits: Tensor
    """[TRACKS, 1, B]: up to 1, by how well each track has followed the series from step to step."""
    deviations: Tensor
    """[TRACKS, DEVIATION_SPANS, B]: how far the series has lately been above each track."""
    heights: Tensor
    """[DEVIATION_SPANS, B]: how far it has been above its floor."""
    floor: Tensor
    unit: Tensor
    """Both [1, B]."""

    def rows_last(self) -> list[Tensor]:
        """The fields that differ from window to window, each with the batch as its last axis."""
        window, steps, _, *others = self
        return [window.T, steps, *others]

    @classmethod
    def from_rows_last(cls, fields: list[Tensor], curves: Tensor) -> Self:
        window, steps, *others = fields
        return cls(window.T, steps, curves, *others)

    def against_usual(self, forecast: Tensor) -> Tensor:
        """[leads, B]: how far a forecast lies from the main season's usual profile, between -1 and 1."""
        return squash(forecast - self.tracks[USUAL], self.unit)


class FeatureExtractor(nn.Module):
    """Computes the features of each window. It has no learned weights."""

    season_of_track: Tensor
    deviation_spans: Tensor
    error_spans: Tensor
    change_spans: Tensor

    def __init__(self) -> None:
        super().__init__()
        register_constants(
            self,
            season_of_track=torch.tensor(SEASON_OF_TRACK),
            deviation_spans=_trailing(PAST_STEPS, DEVIATION_SPANS),
            error_spans=_trailing(PAST_STEPS, _ERROR_SPANS),
            change_spans=_trailing(PAST_STEPS - 1, _ERROR_SPANS),
        )

    def forward(self, history: Tensor, coverage: Tensor, layout: Layout[Tensor]) -> WindowFeatures:
        """Takes the history, [B, context], and the coverage, [B, 1]."""
        series, coverage = history.T.contiguous(), coverage.view(1, -1)
        past, blocks = embedding(layout.past, series), layout.blocks @ series
        ranked = past[-_SORTED_STEPS:].topk(_SORTED_STEPS, 0).values
        median = ranked[_SORTED_STEPS // 2 : _SORTED_STEPS // 2 + 1]
        levels = torch.cat([median, blocks[:1]])
        tracks, hints = lay_tracks(series, coverage, levels, layout)
        ahead = tracks[:, PAST_STEPS:]
        floor = tracks[-1, :1].minimum(ranked[-1:])

        is_tried = (coverage >= layout.past_needs).to(series.dtype)
        counts = is_tried.index_select(0, self.season_of_track)
        misses = (past - tracks[:, :PAST_STEPS]) * counts
        sizes = misses.abs()
        deviations = self.deviation_spans @ misses / self._count(self.deviation_spans, is_tried).clamp(min=1)
        errors = _mean_error(self.error_spans @ sizes, self._count(self.error_spans, is_tried))
        moves = (misses[:, 1:] - misses[:, :-1]).abs() * counts[:, :-1]
        changes = _mean_error(self.change_spans @ moves, self._count(self.change_spans, is_tried[:, :-1]))
        unit = errors[:, 1:].mean(1).amin(0, keepdim=True)
        roughness = changes[:, 1:].mean(1, keepdim=True)
        merits = roughness.amin(0, keepdim=True) / roughness

        growth = blocks[1:2] - blocks[2:]
        hidden = (coverage - layout.block_ages[:1]).clamp(min=0)
        ages = layout.block_ages[1:].minimum(hidden).maximum(layout.block_ages[:1])
        trends = growth[:, None] * (layout.spans[:1] / ages[:, None]).clamp(max=20)
        within_cycle = growth[2::2, None] * (layout.spans[1:] / ages[2::2, None])
        terms = torch.cat([hints[:2], trends, within_cycle]).clamp(-_LARGEST_TERM, _LARGEST_TERM)

        highest = tracks[HIGHEST, :PAST_STEPS].amax(0, keepdim=True)
        lately = misses[USUAL : USUAL_LONG + 1, -10:].flatten(0, 1)
        around = torch.cat([ranked[::2], past[-12:], floor, highest]) - median
        offsets = torch.cat([deviations.flatten(0, 1), lately, around, growth, growth * (ages[:1] / ages)])
        typical = sizes[USUAL : USUAL_LONG + 1].sqrt().mean(1)
        extreme = sizes[USUAL : USUAL_LONG + 1].amax(1)
        spreads = [errors.flatten(0, 1), changes.flatten(0, 1), _variogram(series, coverage, layout)]
        ratios = torch.cat([*spreads, typical * typical + _SMALLEST_UNIT, extreme + _SMALLEST_UNIT]) / unit
        cycles_seen = coverage / layout.past_needs[1:, -1].clamp(min=0.001)
        logs = torch.cat([ratios, unit.sqrt(), coverage + 0.01, cycles_seen.sqrt() + 0.1]).log()
        resting = (1 - (past - floor) * 50).clamp(min=0)
        plain = [
            levels,
            floor,
            highest,
            past[-24::2],
            blocks[1:],
            3 * (self.error_spans @ resting) / self.error_spans.sum(1, keepdim=True),
        ]
        shape = layout.shape.expand(-1, history.shape[0])
        window = torch.cat([3 * squash(offsets, unit), logs, *plain, shape, is_tried[1:, -8]]).clamp(-3, 3).T

        usual = ahead[USUAL : USUAL + 1]
        moved = ahead[USUAL : USUAL_LONG + 1] - tracks[USUAL : USUAL_LONG + 1, PAST_STEPS - 1 : PAST_STEPS]
        relative = 2 * squash(torch.cat([ahead - usual, hints, moved]), unit)
        # On a wider scale, which tells an outage a cycle ago from an unusual day.
        unusual = torch.cat([ahead[USUAL_LONG : USUAL_LONG + 1], ahead[:1], ahead[-3:-2]]) - usual
        steps = torch.cat([relative, 3 * squash(unusual, 8 * unit), ahead[USUAL : USUAL_LONG + 1].clamp(-4, 4)])
        heights = self.deviation_spans @ (past - floor) / self.deviation_spans.sum(1, keepdim=True)
        bounded = deviations.clamp(-_LARGEST_TERM, _LARGEST_TERM)
        return WindowFeatures(
            window, steps, layout.curves, ahead, terms, merits * merits, bounded, heights, floor, unit
        )

    def _count(self, spans: Tensor, is_tried: Tensor) -> Tensor:
        """[TRACKS, spans, B]: the steps at which each track could be checked."""
        return (spans @ is_tried).index_select(0, self.season_of_track)


def squash(distances: Tensor, unit: Tensor) -> Tensor:
    """Between -1 and 1, and half way there at two units."""
    return distances / (distances.abs() + 2 * unit)


def _variogram(series: Tensor, coverage: Tensor, layout: Layout[Tensor]) -> Tensor:
    """[3 * CHANGE_LAGS, B]: the mean change over each lag, of the series and of its two seasonal differences."""
    values = embedding(layout.pairs, series)
    changes = values[:, 1:] - values[:, :1]
    is_real = (coverage >= layout.pair_needs).to(series.dtype)
    sizes = torch.cat([changes[:1], changes[1:] - changes[:1]]).abs() * is_real
    return _mean_error(sizes.sum(2), is_real.sum(2)).flatten(0, 1)


def _mean_error(total: Tensor, count: Tensor) -> Tensor:
    return total / count.clamp(min=1) + (_UNTRIED_ERROR * (1 - count)).clamp(min=_SMALLEST_UNIT)


def _trailing(length: int, spans: tuple[int, ...]) -> Tensor:
    """[spans, length]: ones over the newest steps."""
    return (torch.arange(length, 0, -1) <= torch.tensor(spans)[:, None]).float()
