"""The one path from frames to a network's inputs, and from its output back to the user's units."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from forecast_core import counters
from forecast_core.arrays import Floats, Floats32, Ints
from forecast_core.calendar_features import calendar_features, wall_times
from forecast_core.covariates import covariate_channels
from forecast_core.frames import Frames
from forecast_core.gaps import cut_at_silence, fill_gaps
from forecast_core.local_time import ClockShift
from forecast_core.spec import LEVELS, ModelSpec

_LEVEL_STEPS = 24


class Inputs(NamedTuple):
    """A graph's inputs, by the names they have in it."""

    history: Floats32
    """[B, targets, context], scaled. A short history is padded on the left with its own first season."""
    coverage: Floats32
    """[B, targets]: the share of the context that is not padding."""
    calendar: Floats32
    """[B, horizon, 12], or [B, context + horizon, 12] with `past_calendar`."""
    covariates: Floats32
    """[B, channels, context + horizon]"""

    def take(self, rows: list[int] | Ints | slice) -> "Inputs":
        return Inputs(*(array[rows] for array in self))


Predictor: TypeAlias = Callable[[Inputs], Floats32]
"""Gives scaled quantiles, [B, targets, Q, leads], or a classifier's probabilities, [B, classes]."""


class Windows:
    """Frames made ready for a network."""

    def __init__(self, frames: Frames, spec: ModelSpec) -> None:
        self._shape = frames.targets.shape[:2]
        self._leads = spec.horizon + 1 - spec.first_lead
        cells = frames.targets.reshape(-1, spec.context).copy()
        has_gaps = bool(np.isnan(cells).any())
        if has_gaps:
            steps, imputed = cut_at_silence(cells)
        else:
            steps, imputed = np.full(len(cells), spec.context), np.zeros(len(cells), dtype=np.int64)
        self.steps: Ints = steps.reshape(self._shape)
        """[B, targets]: the length of the history in use."""
        self.imputed: Ints = imputed.reshape(self._shape)
        """[B, targets]: how many of those steps had no reading."""

        # A single step ahead has no increments to add up, so such a model reads a counter as it is.
        self._counters, self._last_readings = counters.to_increments(cells[:0] if spec.last_step_only else cells)
        if has_gaps or len(self._counters):
            fill_gaps(cells, spec.seasons)
        shift = ClockShift.find(spec, frames.origins)
        if shift:
            shift.history_to_wall(cells.reshape(frames.targets.shape))
        self._shift = None if spec.last_step_only else shift
        self._floor = np.where(cells.min(axis=1) < 0, -np.inf, 0.0)
        self.level, self.scale = _normalise(cells, spec)

        leads = np.arange(1 - spec.context * spec.past_calendar, spec.horizon + 1)
        self.inputs = Inputs(
            history=cells.astype(np.float32).reshape(frames.targets.shape),
            coverage=(self.steps / spec.context).astype(np.float32),
            calendar=calendar_features(wall_times(spec.step, spec.zone, frames.origins, leads), spec.step),
            covariates=covariate_channels(frames, spec, shift),
        )

    def scaled_future(self, future: Floats) -> Floats32:
        """What the network should have said, given [B, targets, leads] actuals. NaN is not to be learned."""
        cells = future.reshape(-1, self._leads).copy()
        cells[self._counters] = counters.future_increments(cells[self._counters], self._last_readings)
        if self._shift:
            self._shift.future_to_wall(cells.reshape(future.shape))
        scaled = (cells - self.level[:, None]) / np.where(self.scale > 0, self.scale, np.nan)[:, None]
        return scaled.clip(-1e4, 1e4).astype(np.float32).reshape(future.shape)

    def restore(self, output: Floats32) -> Floats:
        """The forecast in the user's units, [B, targets, Q, leads], its quantiles ordered and bounded."""
        output = output[..., : self._leads]  # a zero-shot graph always gives its whole reach
        quantiles = output.reshape(-1, len(LEVELS), self._leads).astype(np.float64)
        _sort_levels(quantiles)
        quantiles *= self.scale[:, None, None]
        quantiles += self.level[:, None, None]
        np.maximum(quantiles, self._floor[:, None, None], out=quantiles)
        if self._shift:
            self._shift.future_to_utc(quantiles.reshape(self._shape[0], -1, quantiles.shape[2]))
        if len(self._counters):
            quantiles[self._counters] = counters.from_increments(quantiles[self._counters], self._last_readings)
        return quantiles.reshape(output.shape)


def _normalise(cells: Floats, spec: ModelSpec) -> tuple[Floats, Floats]:
    """Takes off each row's level and divides by its scale, in place, and returns both."""
    if fitted := spec.fitted_scales:
        level, scale = np.tile([(fit.level, fit.scale) for fit in fitted], (len(cells) // len(fitted), 1)).T
        cells[:] = ((cells - level[:, None]) / scale[:, None]).clip(-1e30, 1e30)
        return level, scale
    last = cells[:, -1].copy()
    recent = spec.seasons[0] if spec.seasons else _LEVEL_STEPS
    # By way of the last value, so that a constant's level is exactly that constant.
    level = last + (cells[:, -recent:] - last[:, None]).mean(axis=1)
    cells -= level[:, None]
    scale = np.sqrt(np.einsum("ij,ij->i", cells, cells) / cells.shape[1])
    cells *= 1 / np.where(scale > 0, scale, np.inf)[:, None]
    return level, scale


def _sort_levels(quantiles: Floats) -> None:
    crossed = (quantiles[:, 1:] < quantiles[:, :-1]).any(axis=(1, 2))
    if crossed.any():
        quantiles[crossed] = np.sort(quantiles[crossed], axis=1)
