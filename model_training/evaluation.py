"""Scores a model on a part, along the path that serves it."""

import numpy as np

from forecast_core import scores
from forecast_core.arrays import Floats
from forecast_core.frames import Frames
from forecast_core.gaps import fill_gaps
from forecast_core.prediction import predict
from forecast_core.spec import MEDIAN, ModelSpec, Record
from forecast_core.windows import Predictor
from model_training.splits import Part

_SCORED_WINDOWS = 8192


class Scores(Record):
    """In the user's units."""

    windows: int
    mae: float
    rmse: float
    pinball: float
    coverage: float
    seasonal_naive_mae: float


def evaluate(part: Part, network: Predictor | None) -> Scores | None:
    """None if the part has no window."""
    spec = part.panel.spec
    part = part.thinned(_SCORED_WINDOWS)
    batches = [
        (future, predict(frames, spec, network).quantiles, seasonal_naive(frames, spec))
        for frames, future in part.batches()
    ]
    if not batches:
        return None
    actual, quantiles, naive = map(np.concatenate, zip(*batches, strict=True))
    return Scores(
        windows=len(part),
        mae=scores.mae(actual, quantiles[:, :, MEDIAN]),
        rmse=scores.rmse(actual, quantiles[:, :, MEDIAN]),
        pinball=scores.pinball(actual, quantiles),
        coverage=scores.coverage(actual, quantiles),
        seasonal_naive_mae=scores.mae(actual, naive),
    )


def seasonal_naive(frames: Frames, spec: ModelSpec) -> Floats:
    """The usual yardstick, [B, targets, leads]: the last season repeated, and nothing more."""
    cells = frames.targets.reshape(-1, spec.context).copy()
    fill_gaps(cells, spec.seasons)
    season = spec.seasons[0] if spec.seasons else 1
    leads = np.arange(spec.first_lead - 1, spec.horizon)
    return cells[:, leads % season - season].reshape(*frames.targets.shape[:2], -1)
