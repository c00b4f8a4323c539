"""Forecast errors. Actuals are NaN where nothing was read, and those steps are never scored."""

import numpy as np

from forecast_core.arrays import Floats
from forecast_core.spec import LEVELS

SCORED_LEVELS = (0.1, 0.5, 0.9)
_LOW, _HIGH = LEVELS.index(0.1), LEVELS.index(0.9)


def mae(actual: Floats, point: Floats) -> float:
    return float(np.nanmean(np.abs(actual - point)))


def rmse(actual: Floats, point: Floats) -> float:
    return float(np.sqrt(np.nanmean((actual - point) ** 2)))


def pinball(actual: Floats, quantiles: Floats) -> float:
    """The mean loss at 0.1, 0.5 and 0.9 of [..., Q, H] quantiles against [..., H] actuals."""
    levels = np.array(SCORED_LEVELS)[:, None]
    errors = actual[..., None, :] - quantiles[..., [LEVELS.index(level) for level in SCORED_LEVELS], :]
    return float(np.nanmean(np.maximum(levels * errors, (levels - 1) * errors)))


def coverage(actual: Floats, quantiles: Floats) -> float:
    """The share of actuals from p10 to p90."""
    inside = (quantiles[..., _LOW, :] <= actual) & (actual <= quantiles[..., _HIGH, :])
    return float(inside[~np.isnan(actual)].mean())
