"""From frames to quantiles, by the network where it applies and by the baseline elsewhere."""

from typing import NamedTuple

import numpy as np

from forecast_core.arrays import Floats, Floats32
from forecast_core.baseline import Baseline
from forecast_core.frames import Frames
from forecast_core.spec import ModelSpec
from forecast_core.windows import Predictor, Windows

# How far a series may leave the range a scaler was fitted on, in widths of that range.
_FITTED_REACH = 0.5
NOT_FINITE = "the model's output was not finite"


class Prediction(NamedTuple):
    quantiles: Floats
    """[B, targets, Q, leads], in the user's units."""
    windows: Windows
    objections: dict[int, str]
    """The rows that the baseline answered in the network's place, with the reasons."""


def predict(frames: Frames, spec: ModelSpec, network: Predictor | None) -> Prediction:
    if network is None:
        windows = Windows(frames, spec.baseline)
        quantiles = windows.restore(Baseline(spec.baseline)(windows.inputs))
        return Prediction(quantiles[..., spec.first_lead - 1 :], windows, {})
    windows = Windows(frames, spec)
    output = network(windows.inputs)
    objections = _objections(windows, output, spec)
    rows = list(objections)
    output[rows] = 0
    quantiles = windows.restore(output)
    if rows:
        quantiles[rows] = predict(frames.take(rows), spec, None).quantiles
    return Prediction(quantiles, windows, objections)


def too_little_history(spec: ModelSpec, readings: int) -> str:
    return (
        f"too little history: the model needs {spec.min_history} steps of {spec.step} "
        f"and has {readings}, so {spec.min_history - readings} more are needed"
    )


def _objections(windows: Windows, output: Floats32, spec: ModelSpec) -> dict[int, str]:
    not_finite = ~np.isfinite(output).all(axis=(1, 2, 3))
    objections = dict.fromkeys(np.flatnonzero(not_finite).tolist(), NOT_FINITE)
    for target, fit in enumerate(spec.fitted_scales):
        reach = _FITTED_REACH * (fit.highest - fit.lowest)
        typical = np.median(windows.inputs.history[:, target], axis=1).astype(np.float64) * fit.scale + fit.level
        for row in np.flatnonzero((typical < fit.lowest - reach) | (typical > fit.highest + reach)).tolist():
            objections[row] = (
                f"the series lies far outside the range the model was fitted on, {fit.lowest:g} to {fit.highest:g}"
            )
    readings = (windows.steps - windows.imputed).min(axis=1)
    for row in np.flatnonzero(readings < spec.min_history).tolist():
        objections[row] = too_little_history(spec, readings[row])
    return objections
