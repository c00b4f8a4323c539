"""Forecast errors. Actuals are NaN where nothing was read, and those steps are never scored."""

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.spec import LEVELS

SCORED_LEVELS = (0.1, 0.5, 0.9)
_LOW, _HIGH = LEVELS.index(0.1), LEVELS.index(0.9)


def mae(actual: Floats, point: Floats) -> float:
    return _mean(np.abs(actual - point))


def rmse(actual: Floats, point: Floats) -> float:
    return float(np.sqrt(_mean((actual - point) ** 2)))


def mape(actual: Floats, point: Floats) -> float:
    """Returns the mean absolute percentage error. Actuals of zero are left out."""
    return 100 * _mean(np.abs(actual - point) / np.where(actual == 0, np.nan, np.abs(actual)))


def smape(actual: Floats, point: Floats) -> float:
    """Returns the symmetric mean absolute percentage error, from 0 to 200."""
    size = np.abs(actual) + np.abs(point)
    return 200 * _mean(np.abs(actual - point) / np.where(size == 0, 1, size))


def r2(actual: Floats, point: Floats) -> float:
    return 1 - _mean((actual - point) ** 2) / (_mean((actual - _mean(actual)) ** 2) or np.nan)


def error_percentile(actual: Floats, point: Floats, percent: float) -> float:
    errors = np.abs(actual - point)[~np.isnan(actual)]
    return float(np.percentile(errors, percent)) if len(errors) else np.nan


def direction_accuracy(actual: Floats, point: Floats, last: Floats) -> float:
    """How often the forecast lies on the same side of the last value as the actual."""
    return _mean(np.where(np.isnan(actual - last), np.nan, np.sign(actual - last) == np.sign(point - last)))


def pinball(actual: Floats, quantiles: Floats) -> float:
    """The mean loss at 0.1, 0.5 and 0.9 of [..., Q, H] quantiles against [..., H] actuals."""
    levels = np.array(SCORED_LEVELS)[:, None]
    errors = actual[..., None, :] - quantiles[..., [LEVELS.index(level) for level in SCORED_LEVELS], :]
    return _mean(np.maximum(levels * errors, (levels - 1) * errors))


def coverage(actual: Floats, quantiles: Floats) -> float:
    """The share of actuals from p10 to p90."""
    inside = (quantiles[..., _LOW, :] <= actual) & (actual <= quantiles[..., _HIGH, :])
    return _mean(np.where(np.isnan(actual), np.nan, inside))


def confusion(actual: Floats, predicted: Floats, classes: int) -> Ints:
    """Counts of class numbers: a row for each actual class, a column for each predicted one."""
    pairs = (actual * classes + predicted).astype(np.int64).ravel()
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def f1_by_class(counts: Ints) -> Floats:
    """NaN for a class that neither occurs nor is predicted."""
    mentions = counts.sum(axis=0) + counts.sum(axis=1)
    return 2 * counts.diagonal() / np.where(mentions > 0, mentions, np.nan)


def _mean(values: Floats) -> float:
    """Without the NaN, and NaN if that leaves nothing."""
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else np.nan
