"""The features that this network reads: simple forecasts of the window, and how each has fared lately.

A *track* is one such forecast, laid over the recent past and the steps ahead. Errors are stated in the
window's own *unit*, the error of its best track, so that they read alike for any series at any step.
The batch is the last axis, which turns every lag into a copy of whole rows.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_core.spec import ModelSpec
from rollcast_training.networks.base import register_constants
from rollcast_training.networks.builtin.features import squash

TRACKS = 15
DEVIATION_SPANS = (1, 3, 8, 24, 64)
WINDOW_FEATURES = 232
STEP_FEATURES = 2 * TRACKS
LEAD_CURVES = 7

_LEAD_KNOTS = (1, 4, 16, 96)
# The steps at which tracks are checked against what happened: all the latest, and some older ones.
_PAST = np.concatenate([-np.geomspace(170, 32, 32).round(), np.arange(-31, 1)]).astype(np.int64)
_MOST_CYCLES = 14
_TRIMMED_CYCLES = 7
_SORTED_STEPS = 21
_SMALLEST_UNIT = 0.002  # keeps ratios within half precision
_USUAL = 3  # the number of the main season's trimmed mean among the tracks


class WindowFeatures(NamedTuple):
    """What `FeatureExtractor` computes from a batch of windows."""

    window: Tensor
    """[B, WINDOW_FEATURES]"""
    steps: Tensor
    """[STEP_FEATURES, leads, B]"""
    curves: Tensor
    """[leads, LEAD_CURVES]: the ways in which something can vary with the lead."""
    tracks: Tensor
    """[TRACKS, leads, B]"""
    deviations: Tensor
    """[TRACKS, DEVIATION_SPANS, B]: how far the series has lately been above each track."""
    unit: Tensor
    """[1, B]"""

    def against_usual(self, forecast: Tensor) -> Tensor:
        """[leads, B]: how far a forecast lies from the main season's usual profile, between -1 and 1."""
        return squash(forecast - self.tracks[_USUAL], self.unit)


class SeasonalTracks(nn.Module):
    """Tracks made of the same phase in earlier cycles: the last, a mean, a trimmed mean, and that smoothed."""

    sources: Tensor
    averages: Tensor
    smoothing: Tensor

    def __init__(self, context: int, times: Tensor, season: int, is_main: bool) -> None:
        super().__init__()
        self.cycles = cycles = min(max(round(context / season), 1), _MOST_CYCLES)
        self.kept = kept = min(cycles, _TRIMMED_CYCLES)
        newest = (context - 1 + times - season * (times / season).ceil().clamp(min=1).long()).clamp(min=0)
        # Where the window has too few cycles, the later ones count again.
        register_constants(
            self, sources=(newest - season * (torch.arange(cycles)[:, None] % (newest // season + 1))).flatten()
        )

        rows = torch.eye(cycles + 2)
        lags, (lowest, highest) = rows[:cycles], rows[cycles:]
        fading = 0.6 ** torch.arange(cycles)
        trimmed = (lags[:kept].sum(0) - lowest - highest) / (kept - 2) if kept > 2 else lags.mean(0)
        more = [fading / fading.sum() @ lags, lowest, highest] if is_main else []
        register_constants(self, averages=torch.stack([lags[0], lags.mean(0), *more[:1], trimmed, *more[1:]]))
        self.trimmed = 2 + is_main
        width = max(season / 32, 1.0) if season > 12 else season / 3
        register_constants(
            self, smoothing=(-(((times[:, None] - times) / width) ** 2) / 2).softmax(1).round(decimals=6)
        )

    def forward(self, series: Tensor) -> list[Tensor]:
        """[context, B] to several [tracks, times, B]"""
        lagged = series.index_select(0, self.sources).view(self.cycles, -1)
        kept = lagged[: self.kept]
        parts = torch.cat([lagged, kept.amin(0, keepdim=True), kept.amax(0, keepdim=True)])
        tracks = (self.averages @ parts).view(len(self.averages), len(self.smoothing), -1)
        return [tracks, self.smoothing @ tracks[self.trimmed : self.trimmed + 1]]


class FeatureExtractor(nn.Module):
    """Computes the tracks of each window, and their recent errors. It has no learned weights."""

    past: Tensor
    everywhere: Tensor
    deviation_means: Tensor
    error_means: Tensor
    change_means: Tensor
    block_means: Tensor
    shape: Tensor
    curves: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        context, leads = spec.context, torch.arange(spec.first_lead, spec.horizon + 1)
        main = spec.seasons[0] if spec.seasons else 1
        second = spec.seasons[1] if spec.seasons[1:] else 4 * main if main <= 12 else 4
        past = torch.from_numpy(_PAST).clamp(min=-(context // 2))
        times = torch.cat([past, leads])
        self.seasons = nn.ModuleList(
            [SeasonalTracks(context, times, main, True), SeasonalTracks(context, times, second, False)]
        )
        curves = [np.interp(np.log(leads.numpy()), np.log(_LEAD_KNOTS), row) for row in np.eye(len(_LEAD_KNOTS))]
        curves += [np.cos(2 * np.pi * leads.numpy() / main) / 2]
        curves += [np.log1p(((leads.numpy() - 1) // season).clip(max=8)) / 2 for season in (main, second)]
        register_constants(
            self,
            past=context - 1 + past,
            everywhere=torch.ones(len(times), 1),
            deviation_means=_trailing_means(len(past), DEVIATION_SPANS),
            error_means=_trailing_means(len(past), (8, 32, 64)),
            change_means=_trailing_means(len(past) - 1, (6, 31, 63)),
            block_means=_trailing_means(context, (48, 96, 168, 250, 336, 500)),
            shape=torch.tensor([[main], [second], [context]]).log() / 2 - 2,
            curves=torch.tensor(np.stack(curves, 1), dtype=torch.float32),
        )

    def forward(self, history: Tensor, coverage: Tensor) -> WindowFeatures:
        """Takes the history, [B, context], and the coverage, [B, 1]."""
        series = history.T.contiguous()
        past = series.index_select(0, self.past)
        ranked = past[-_SORTED_STEPS:].topk(_SORTED_STEPS, 0).values
        median, blocks = ranked[_SORTED_STEPS // 2 : _SORTED_STEPS // 2 + 1], self.block_means @ series
        levels = torch.cat([median, blocks[-1:], series.amin(0, keepdim=True), series.amax(0, keepdim=True)])
        tracks = torch.cat([*self.seasons[0](series), *self.seasons[1](series), levels[:, None] * self.everywhere])
        behind, ahead = tracks.split([len(past), len(self.curves)], 1)

        misses = past - behind
        deviations = self.deviation_means @ misses
        errors = self.error_means @ misses.abs()
        changes = self.change_means @ (misses[:, 1:] - misses[:, :-1]).abs()
        unit = errors[:, 1:].mean(1).amin(0, keepdim=True) + _SMALLEST_UNIT

        offsets = torch.cat([deviations.flatten(0, 1), torch.cat([ranked, past[-12:], blocks]) - median])
        sizes = (torch.cat([errors, changes]).flatten(0, 1) + _SMALLEST_UNIT) / unit
        share = coverage.view(1, -1)
        logs = torch.cat([sizes, unit.sqrt(), share + 0.01]).log()
        plain = [levels, past[-24::2], blocks, share, self.shape.expand(-1, history.shape[0])]
        window = torch.cat([3 * squash(offsets, unit), logs, *plain]).clamp(-3, 3).T

        steps = torch.cat([ahead.clamp(-4, 4), squash(ahead - ahead[_USUAL : _USUAL + 1], unit)])
        return WindowFeatures(window, steps, self.curves, ahead, deviations, unit)


def _trailing_means(length: int, spans: tuple[int, ...]) -> Tensor:
    inside = torch.arange(length, 0, -1) <= torch.tensor(spans)[:, None]
    return inside / inside.sum(1, keepdim=True)
