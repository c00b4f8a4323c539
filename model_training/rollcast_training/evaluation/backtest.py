"""A model's forecasts over a part, made along the path that serves it. Needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.forecast.long_view import baseline_long_spec
from rollcast_core.forecast.prediction import predict
from rollcast_core.forecast.scores import pinball
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.gaps import fill_gaps
from rollcast_core.preprocess.windows import Predictor, Windows
from rollcast_core.spec import MEDIAN, ModelSpec
from rollcast_core.time.clock import to_wall
from rollcast_training.data.panel import Panel
from rollcast_training.data.splits import Part
from rollcast_training.evaluation.replay import replay_baseline, replay_builtin

_BATCH_SIZE = 128


@dataclass(frozen=True)
class Backtest:
    """The forecasts for every window of a part, beside what happened."""

    part: Part
    actual: Floats
    """[B, outputs, leads]"""
    output: Floats
    """Quantiles in the user's units, [B, targets, Q, leads], or probabilities, [B, classes]."""
    naive: Floats
    """Seasonal naive, [B, targets, leads]."""
    last: Floats
    """The value at the origin, [B, targets, 1]."""

    @classmethod
    def of(cls, part: Part, network: Predictor | None, hidden_share: float = 0) -> Self:
        """Forecasts the part with the network, or with the baseline for None.

        `hidden_share` of the inputs are blanked.
        """
        if part.panel.spec.runs_builtin:
            return cls.of_builtin(part)
        backtest, is_refused = cls._of_windows(part, network, hidden_share)
        is_replayed = np.isin(backtest.series, list(part.panel.slower))
        if not hidden_share:
            is_replayed |= is_refused if network else baseline_long_spec(backtest.spec) is not None
        return backtest._replaying(replay_builtin if network else replay_baseline, is_replayed)

    @classmethod
    def of_builtin(cls, part: Part) -> Self:
        """Forecasts the part with the built-in model as it is served, which reads the panel's covariates too."""
        backtest, _ = cls._of_windows(part, None, 0)
        return backtest._replaying(replay_builtin, np.ones(len(part), dtype=bool))

    @classmethod
    def _of_windows(cls, part: Part, network: Predictor | None, hidden_share: float) -> tuple[Self, Mask]:
        """From each window alone, with the windows that the network refused."""
        spec, rng = part.panel.spec, np.random.default_rng(0)
        batches = []
        for frames, future in part.batches(_BATCH_SIZE):
            naive, last = seasonal_naive(frames, spec), frames.targets[..., -1:].copy()
            if hidden_share:
                # The newest value stays: without it the forecast would have another origin.
                for cells in (frames.targets[..., :-1], frames.covariates):
                    cells[rng.random(cells.shape) < hidden_share] = np.nan
            is_refused = np.zeros(len(future), dtype=bool)
            if spec.classes:
                output = predict_frames(frames, spec, network)
            else:
                prediction = predict(frames, spec, network)
                output, is_refused[prediction.refused] = prediction.quantiles, True
            batches.append((future, output, naive, last, is_refused))
        *fields, is_refused = map(np.concatenate, zip(*batches, strict=True))
        return cls(part, *fields), is_refused

    def _replaying(self, replay: Callable[[Panel, Ints], Floats], is_replayed: Mask) -> Self:
        """Puts what the service answers in the place of these windows' output."""
        if len(rows := np.flatnonzero(is_replayed)):
            served = replay(self.part.panel, self.part.origins[rows])
            self.output[rows] = np.where(np.isnan(served), self.output[rows], served)
        return self

    @property
    def spec(self) -> ModelSpec:
        return self.part.panel.spec

    @property
    def point(self) -> Floats:
        """The median or the likeliest class, shaped like `actual`."""
        return self.output.argmax(axis=1)[:, None, None] * 1.0 if self.spec.classes else self.output[:, :, MEDIAN]

    @property
    def series(self) -> Ints:
        """The number of each window's series."""
        return self.part.panel.series[self.part.origins]

    def wall_times(self) -> Ints:
        """[B, leads]: the local time that each forecast is for."""
        spec = self.spec
        leads = np.arange(spec.first_lead, spec.horizon + 1) * spec.step.width
        axis = self.part.panel.axis[self.part.origins, None] + leads
        return to_wall(spec.step.from_axis(axis, spec.zone), spec.zone)

    def of_target(self, index: int) -> Self:
        """Returns the backtest of one of the targets alone."""
        arrays = {name: getattr(self, name)[:, index : index + 1] for name in ("actual", "output", "naive", "last")}
        return replace(self, **arrays)

    def loss(self) -> float:
        """Returns a forecaster's pinball loss, in each series' standard deviations."""
        unit = self.part.deviations()[..., None]
        return pinball(self.actual / unit, self.output / unit[..., None])

    def error(self) -> float:
        """Returns the `unitless_error`, by which models are compared."""
        return unitless_error(self.actual, self.output, self.part.deviations())


def predict_frames(frames: Frames, spec: ModelSpec, network: Predictor | None) -> Floats:
    """Returns a forecaster's quantiles, [B, targets, Q, leads], or a classifier's probabilities, [B, classes]."""
    if spec.classes:
        assert network, "no baseline stands in for a classifier"
        return network(Windows(frames, spec).inputs).astype(np.float64)
    return predict(frames, spec, network).quantiles


def unitless_error(actual: Floats, output: Floats, deviations: Floats) -> float:
    """One figure to compare models by: the MAE in each series' standard deviations, or the Brier score."""
    if output.ndim == 2:
        return float(((output - (actual[:, 0] == np.arange(output.shape[1]))) ** 2).sum(axis=1).mean())
    return float(np.nanmean(np.abs(actual - output[:, :, MEDIAN]) / deviations[..., None]))


def seasonal_naive(frames: Frames, spec: ModelSpec) -> Floats:
    """The usual yardstick, [B, targets, leads]: the last season repeated, and nothing more."""
    cells = frames.targets.reshape(-1, spec.context).copy()
    fill_gaps(cells, spec.seasons)
    season = spec.seasons[0] if spec.seasons else 1
    leads = np.arange(spec.first_lead - 1, spec.horizon)
    return cells[:, leads % season - season].reshape(*frames.targets.shape[:2], len(leads))
