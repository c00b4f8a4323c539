"""From frames to quantiles, by the network where it applies and by the baseline elsewhere."""

from collections.abc import Callable, Set
from typing import NamedTuple, TypeAlias

import numpy as np

from rollcast_core.arrays import Floats, Floats32
from rollcast_core.forecast.bands import adapt_bands
from rollcast_core.forecast.baseline import Baseline
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Inputs, Predictor, Windows
from rollcast_core.spec import LEVELS, MEDIAN, ModelSpec

# How far a series may leave the range a scaler was fitted on, in widths of that range.
_FITTED_REACH = 0.5
NOT_FINITE = "the model's output was not finite"
_BURSTS = "the series is mostly off, so the model's median would miss its bursts: this is its mean over time"

Networks: TypeAlias = Callable[[ModelSpec], Predictor | None]
"""Gives a model's network for inputs of a spec, or None for the baseline."""


class Prediction(NamedTuple):
    """The quantiles of a batch, with the windows that they were made from."""

    quantiles: Floats
    """[B, targets, Q, leads], in the user's units."""
    windows: Windows
    fallbacks: dict[int, str]
    """The rows that the baseline answered in the network's place, with the reasons."""

    @property
    def refused(self) -> list[int]:
        """Those of the fallbacks that the network is not meant for, and that another network may answer."""
        return [row for row, reason in self.fallbacks.items() if reason not in (NOT_FINITE, _BURSTS)]


def predict(frames: Frames, spec: ModelSpec, network: Predictor | None) -> Prediction:
    """Forecasts a batch of frames. The baseline answers the rows that the network cannot, or all if there is none."""
    return predict_windows(frames, prepare(frames, spec, network), spec, network)


def prepare(frames: Frames, spec: ModelSpec, network: Predictor | None, with_trends: bool = True) -> Windows:
    """Returns the windows that the network reads, or the baseline if there is none."""
    return Windows(frames, spec if network else spec.baseline, with_trends)


def predict_windows(
    frames: Frames, windows: Windows, spec: ModelSpec, network: Predictor | None, skipped: Set[int] = frozenset()
) -> Prediction:
    """The second half of `predict`. The `skipped` rows are not computed, and their quantiles mean nothing."""
    wanted = [row for row in range(len(frames.origins)) if row not in skipped]
    if not wanted:
        leads = spec.horizon + 1 - spec.first_lead
        return Prediction(np.zeros((*frames.targets.shape[:2], len(LEVELS), leads)), windows, {})
    if network is None:
        targets = len(spec.targets)
        kinds = [kind for at, kind in enumerate(windows.kinds) if at // targets not in skipped]
        quantiles = windows.restore(_run(Baseline(spec.baseline, kinds), windows.inputs, wanted))
        return Prediction(quantiles[..., spec.first_lead - 1 :], windows, {})
    output = _run(network, windows.inputs, wanted)
    fallbacks = {row: why for row, why in _fallback_reasons(windows, output, spec).items() if row not in skipped}
    if fallbacks:
        output[list(fallbacks)] = 0
    adapt_bands(output, frames, windows, spec, network, [row for row in wanted if row not in fallbacks])
    quantiles = windows.restore(output)
    if "state" in windows.kinds and (states := [r for r in wanted if windows.kinds[r * len(spec.targets)] == "state"]):
        fallbacks = _missed_bursts(frames, windows, quantiles, spec, states) | fallbacks
    if rows := list(fallbacks):
        quantiles[rows] = predict(frames.take(rows), spec, None).quantiles
    return Prediction(quantiles, windows, fallbacks)


def too_little_history(spec: ModelSpec, readings: int) -> str:
    """Returns the note that says how many more readings the model needs."""
    return (
        f"too little history: the model needs {spec.min_history} steps of {spec.step} "
        f"and has {readings}, so {spec.min_history - readings} more are needed"
    )


def _run(predictor: Predictor, inputs: Inputs, rows: list[int]) -> Floats32:
    """The output for these rows, and zeros for the others."""
    if len(rows) == len(inputs.history):
        return predictor(inputs)
    some = predictor(inputs.take(rows))
    output = np.zeros((len(inputs.history), *some.shape[1:]), np.float32)
    output[rows] = some
    return output


def _fallback_reasons(windows: Windows, output: Floats32, spec: ModelSpec) -> dict[int, str]:
    fallbacks: dict[int, str] = {}
    if not (is_finite := np.isfinite(output)).all():
        fallbacks = dict.fromkeys(np.flatnonzero(~is_finite.all(axis=(1, 2, 3))).tolist(), NOT_FINITE)
    for target, fit in enumerate(spec.fitted_scales):
        reach = _FITTED_REACH * (fit.highest - fit.lowest)
        typical = np.median(windows.inputs.history[:, target], axis=1).astype(np.float64) * fit.scale + fit.level
        for row in np.flatnonzero((typical < fit.lowest - reach) | (typical > fit.highest + reach)).tolist():
            fallbacks[row] = (
                f"the series lies far outside the range the model was fitted on, {fit.lowest:g} to {fit.highest:g}"
            )
    if spec.fitted_scales and windows.trends:
        rows = windows.trends.rows // len(spec.targets)
        fallbacks |= dict.fromkeys(rows.tolist(), "a model with a fitted scaler cannot follow the series' trend")
    readings = windows.readings.min(axis=1)
    for row in np.flatnonzero(readings < spec.min_history).tolist():
        fallbacks[row] = too_little_history(spec, readings[row])
    return fallbacks


def _missed_bursts(
    frames: Frames, windows: Windows, quantiles: Floats, spec: ModelSpec, rows: list[int]
) -> dict[int, str]:
    """A state's forecast is its mean over time. A network gives the median, and a kettle's median is off."""
    resting = np.fmin.reduce(frames.targets[rows, 0], axis=1)
    means = predict(frames.take(rows), spec, None).quantiles[:, 0, MEDIAN].mean(axis=1)
    mostly_rests = (frames.targets[rows, 0] > resting[:, None]).sum(axis=1) < windows.steps[rows, 0] / 2
    is_missed = mostly_rests & (np.abs(quantiles[rows, 0, MEDIAN].mean(axis=1) - means) > (means - resting) / 5)
    return dict.fromkeys(np.array(rows)[is_missed].tolist(), _BURSTS)
