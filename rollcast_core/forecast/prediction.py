"""From frames to quantiles, by the network where it applies and by the baseline elsewhere."""

from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Floats32
from rollcast_core.forecast.baseline import Baseline
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Predictor, Windows
from rollcast_core.spec import MEDIAN, ModelSpec

# How far a series may leave the range a scaler was fitted on, in widths of that range.
_FITTED_REACH = 0.5
NOT_FINITE = "the model's output was not finite"


class Prediction(NamedTuple):
    """The quantiles of a batch, with the windows that they were made from."""

    quantiles: Floats
    """[B, targets, Q, leads], in the user's units."""
    windows: Windows
    fallbacks: dict[int, str]
    """The rows that the baseline answered in the network's place, with the reasons."""


def predict(frames: Frames, spec: ModelSpec, network: Predictor | None) -> Prediction:
    """Forecasts a batch of frames. The baseline answers the rows that the network cannot, or all if there is none."""
    if network is None:
        windows = Windows(frames, spec.baseline)
        quantiles = windows.restore(Baseline(spec.baseline, windows.kinds)(windows.inputs))
        return Prediction(quantiles[..., spec.first_lead - 1 :], windows, {})
    windows = Windows(frames, spec)
    output = network(windows.inputs)
    fallbacks = _fallback_reasons(windows, output, spec)
    if fallbacks:
        output[list(fallbacks)] = 0
    quantiles = windows.restore(output)
    if "state" in windows.kinds:
        fallbacks = _missed_bursts(frames, windows, quantiles, spec) | fallbacks
    if rows := list(fallbacks):
        quantiles[rows] = predict(frames.take(rows), spec, None).quantiles
    return Prediction(quantiles, windows, fallbacks)


def too_little_history(spec: ModelSpec, readings: int) -> str:
    """Returns the note that says how many more readings the model needs."""
    return (
        f"too little history: the model needs {spec.min_history} steps of {spec.step} "
        f"and has {readings}, so {spec.min_history - readings} more are needed"
    )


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


def _missed_bursts(frames: Frames, windows: Windows, quantiles: Floats, spec: ModelSpec) -> dict[int, str]:
    """A state's forecast is its mean over time. A network gives the median, and a kettle's median is off."""
    rows = [row for row, kind in enumerate(windows.kinds[:: len(spec.targets)]) if kind == "state"]
    resting = np.fmin.reduce(frames.targets[rows, 0], axis=1)
    means = predict(frames.take(rows), spec, None).quantiles[:, 0, MEDIAN].mean(axis=1)
    mostly_rests = (frames.targets[rows, 0] > resting[:, None]).sum(axis=1) < windows.steps[rows, 0] / 2
    is_missed = mostly_rests & (np.abs(quantiles[rows, 0, MEDIAN].mean(axis=1) - means) > (means - resting) / 5)
    reason = "the series is mostly off, so the model's median would miss its bursts: this is its mean over time"
    return dict.fromkeys(np.array(rows)[is_missed].tolist(), reason)
