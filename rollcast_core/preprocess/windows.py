"""The one path from frames to a network's inputs, and from its output back to the user's units."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Ints, Mask
from rollcast_core.preprocess import counters
from rollcast_core.preprocess.bounds import Bounds, find_flatlines, idle_steps
from rollcast_core.preprocess.cleaning import CleanedWindows
from rollcast_core.preprocess.covariates import covariate_channels
from rollcast_core.preprocess.detrending import detrend
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.local_time import ClockShift
from rollcast_core.preprocess.regression import remove_effects
from rollcast_core.spec import LEVELS, ModelSpec
from rollcast_core.time.calendar_features import calendar_features, wall_times

_LEVEL_STEPS = 24
_LARGEST_EFFECT = 30.0
"""In times the scale of the rest. Sums of effects must fit into half precision."""


class Inputs(NamedTuple):
    """A graph's inputs, by the names they have in it."""

    history: Floats32
    """[B, targets, context], scaled. A short history is padded on the left with its own first season."""
    coverage: Floats32
    """[B, targets]: the share of the context that is not padding."""
    calendar: Floats32
    """[B, horizon, 12], or [B, context + horizon, 12] with `past_calendar`."""
    covariates: Floats32
    """[B, channels, context + horizon]. Under a regression, a channel for each target follows with its effects."""

    def take(self, rows: list[int] | Ints | slice) -> "Inputs":
        return Inputs(*(array[rows] for array in self))


Predictor: TypeAlias = Callable[[Inputs], Floats32]
"""Gives scaled quantiles, [B, targets, Q, leads], or a classifier's probabilities, [B, classes]."""


class Windows:
    """Prepares frames for a network, and turns the network's output back into the user's units.

    The frames are cleaned, rid of their features' effects if the spec asks for a regression, detrended, moved to the
    wall clock and scaled, which gives `inputs`. `restore` undoes that for the forecast.

    Example:
        windows = Windows(Frames.from_series([series], spec), spec)
        quantiles = windows.restore(network(windows.inputs))
    """

    def __init__(self, frames: Frames, spec: ModelSpec, with_trends: bool = True) -> None:
        self._spec, self._shape = spec, frames.targets.shape[:2]
        self._leads = spec.horizon + 1 - spec.first_lead
        cleaned = CleanedWindows(frames, spec)
        self.steps: Ints = cleaned.steps.reshape(self._shape)
        """[B, targets]: the length of the history in use."""
        self.readings: Ints = self.steps - cleaned.imputed.reshape(self._shape)
        """[B, targets]: how many of those steps had a reading."""
        self.imputed: Ints = (cleaned.imputed + cleaned.patched).reshape(self._shape)
        """[B, targets]: how many were filled in, wholly or in part."""
        self.set_aside: Ints = cleaned.set_aside.reshape(self._shape)
        """[B, targets]: how many readings were wild."""
        self.kinds = cleaned.kinds
        """Of each row, which is one target of one series. The next two go by rows too."""

        self._counters, self._last_readings = cleaned.counters, cleaned.last_readings
        cells, seasons = cleaned.cells, spec.seasons
        self._bounds = Bounds.of(cells, cleaned.stats, self.kinds, spec)
        self.flatlines = find_flatlines(cells, cleaned.steps, self.kinds, seasons)
        touches_zero, shift = cleaned.stats.lowest == 0, ClockShift.find(spec, frames.origins)
        self._effects = remove_effects(cleaned, frames, spec, shift) if spec.regression else None
        may_trend = np.full(len(cells), with_trends)
        may_trend[cleaned.counters] = False
        # A jump that a regression has left is none of the covariates' doing, so it is treated as if there were none.
        self.trends = detrend(
            cells, cleaned.stats, cleaned.steps, may_trend, spec.baseline if spec.regression else spec
        )

        if shift:
            shift.history_to_wall(cells.reshape(frames.targets.shape))
        self._shift = None if spec.last_step_only else shift
        self._idle: Mask | None = None
        if len(rows := touches_zero.nonzero()[0]):
            self._idle = np.zeros((len(cells), self._leads), dtype=bool)
            ahead = np.arange(spec.first_lead, spec.horizon + 1)
            self._idle[rows] = idle_steps(cells[rows], cleaned.steps[rows], seasons, ahead)
        self.level, self.scale = normalise(cells, spec)

        leads = np.arange(1 - spec.context if spec.past_calendar else 1, spec.horizon + 1)
        covariates = covariate_channels(frames, spec, shift)
        if spec.regression:
            covariates = np.concatenate([covariates, self._scaled_effects(shift)], axis=1)
        self.inputs = Inputs(
            history=cells.astype(np.float32).reshape(frames.targets.shape),
            coverage=(self.steps / spec.context).astype(np.float32),
            calendar=calendar_features(wall_times(spec.step, spec.zone, frames.origins, leads), spec.step),
            covariates=covariates,
        )

    def _scaled_effects(self, shift: ClockShift | None) -> Floats32:
        """[B, targets, context + horizon], measured from their recent mean."""
        context = self._spec.context
        scaled = np.zeros((len(self.scale), context + self._spec.horizon))
        if effects := self._effects:
            sizes, scale = effects.sizes(self.level[effects.rows]), self.scale[effects.rows, None]
            sizes -= sizes[:, :context][:, -_LEVEL_STEPS:].mean(axis=1, keepdims=True)
            scaled[effects.rows] = sizes / np.where(scale > 0, scale, np.inf)
        scaled = scaled.reshape(*self._shape, scaled.shape[1])
        if shift:  # the history's effects were fitted on the wall clock
            shift.future_to_wall(scaled[..., context:])
        return scaled.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT).astype(np.float32)

    def scaled_future(self, future: Floats) -> Floats32:
        """Scales [B, targets, leads] actuals into what the network should have said.

        NaN marks what is not to be learned.
        """
        cells = future.reshape(-1, self._leads).copy()
        cells[self._counters] = counters.future_increments(cells[self._counters], self._last_readings)
        if self._effects:
            cells[self._effects.rows] = self._effects.rest(cells[self._effects.rows], slice(-self._leads, None))
        if self.trends:
            cells[self.trends.rows] -= self.trends.ahead[:, -self._leads :]
        if self._shift:
            self._shift.future_to_wall(cells.reshape(future.shape))
        scaled = (cells - self.level[:, None]) / np.where(self.scale > 0, self.scale, np.nan)[:, None]
        return scaled.clip(-1e4, 1e4).astype(np.float32).reshape(future.shape)

    def restore(self, output: Floats32) -> Floats:
        """Returns the output in the user's units, [B, targets, Q, leads], its quantiles ordered and bounded."""
        output = output[..., : self._leads]  # a zero-shot graph always gives its whole reach
        quantiles = output.reshape(-1, len(LEVELS), self._leads).astype(np.float64)
        _sort_levels(quantiles)
        quantiles *= self.scale[:, None, None]
        quantiles += self.level[:, None, None]
        if self._idle is not None:
            quantiles *= ~self._idle[:, None]
        if self._shift:
            self._shift.future_to_utc(quantiles.reshape(self._shape[0], -1, quantiles.shape[2]))
        if self.trends:
            self.trends.add_to(quantiles)
        if self._effects:
            self._effects.add_to(quantiles)
        for row, flatline in self.flatlines.items():
            flatline.apply(quantiles[row])
        self._bounds.apply(quantiles)
        if len(self._counters):
            quantiles[self._counters] = counters.from_increments(quantiles[self._counters], self._last_readings)
        restored = quantiles.reshape(output.shape)
        for bound, clip in ((self._spec.lowest, np.maximum), (self._spec.highest, np.minimum)):
            if bound is not None:
                restored[:, 0] = clip(restored[:, 0], bound)
        return restored


def normalise(cells: Floats, spec: ModelSpec) -> tuple[Floats, Floats]:
    """Takes off each row's level and divides by its scale, in place, and returns both."""
    if fitted := spec.fitted_scales:
        level, scale = np.tile([(fit.level, fit.scale) for fit in fitted], (len(cells) // len(fitted), 1)).T
        cells[:] = ((cells - level[:, None]) / scale[:, None]).clip(-1e30, 1e30)
        return level, scale
    last = cells[:, -1].copy()
    recent = spec.seasons[0] if spec.seasons else _LEVEL_STEPS
    # By way of the last value, so that a constant's level is exactly that constant.
    level = last + (cells[:, -recent:] - last[:, None]).sum(axis=1) / min(recent, cells.shape[1])
    cells -= level[:, None]
    scale = np.sqrt(np.einsum("ij,ij->i", cells, cells) / cells.shape[1])
    cells *= 1 / np.where(scale > 0, scale, np.inf)[:, None]
    return level, scale


def _sort_levels(quantiles: Floats) -> None:
    if (is_below := quantiles[:, 1:] < quantiles[:, :-1]).any():
        crossed = is_below.any(axis=(1, 2))
        quantiles[crossed] = np.sort(quantiles[crossed], axis=1)
