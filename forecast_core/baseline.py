"""The forecast that needs no training: the season that fits best, repeated, plus a trend where one is clear."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from forecast_core.arrays import Floats32, Ints
from forecast_core.spec import LEVELS, ModelSpec
from forecast_core.windows import Inputs

# A logistic distribution's quantiles, in mean absolute errors. At 10 and 90% normal and Laplace errors agree.
_SPREADS = (np.log(np.divide(LEVELS, np.subtract(1, LEVELS))) / np.log(4)).astype(np.float32)
_CLEAR_TREND = 3.5  # standard errors


@dataclass(frozen=True)
class Baseline:
    """A `Predictor`."""

    spec: ModelSpec

    def __call__(self, inputs: Inputs) -> Floats32:
        spec = self.spec
        history = inputs.history.reshape(-1, spec.context)
        steps = np.rint(inputs.coverage.ravel() * spec.context).astype(np.int64)
        slope = _clear_slope(history, steps, spec.seasons)
        flat = np.subtract(history, slope * np.arange(1 - spec.context, 1, dtype=np.float32), dtype=np.float32)

        seasons = (1, *spec.seasons)
        errors = np.stack([self._expected_errors(flat, steps, season) for season in seasons])
        repeats = np.stack([flat[:, np.arange(spec.horizon) % season - season] for season in seasons])
        best = errors.mean(axis=2).argmin(axis=0), np.arange(len(history))
        median = repeats[best] + slope * np.arange(1, spec.horizon + 1, dtype=np.float32)
        quantiles: Floats32 = median[:, None] + _SPREADS[:, None] * errors[best][:, None]
        return quantiles.reshape(*inputs.coverage.shape, len(LEVELS), spec.horizon)

    def _expected_errors(self, history: Floats32, steps: Ints, season: int) -> Floats32:
        """[rows, horizon] mean absolute errors of repeating a season, from how well that did in the window."""
        spec = self.spec
        near = _mean_change(history, steps, season)
        cycles = min(ceil(spec.horizon / season), spec.context // (2 * season))
        if season == 1 and spec.seasons:
            cycles = min(cycles, spec.seasons[0] // 2)  # a whole season later, the last value looks good again
        growth = np.full_like(near, 0.5)
        if cycles > 1:
            far = _mean_change(history, steps, season * cycles)
            measured = np.isfinite(far) & (far > 0) & (near > 0)
            growth[measured] = (np.log(far[measured] / near[measured]) / np.log(cycles)).clip(0, 1)
        if season == 1:
            near[np.isinf(near)] = 0  # a single point
        cycles_ahead = (np.arange(spec.horizon) // season + 1).astype(np.float32)
        return near[:, None] * cycles_ahead ** growth[:, None]


def _changes(history: Floats32, steps: Ints, lag: int) -> tuple[Floats32, Ints]:
    """Differences over `lag` steps, zero where they reach into the padding, and the count of the others."""
    changes = history[:, lag:] - history[:, :-lag]
    counts = np.maximum(steps - lag, 0)
    if counts.min() < changes.shape[1]:
        changes *= np.arange(changes.shape[1], 0, -1) <= counts[:, None]
    return changes, counts


def _mean_change(history: Floats32, steps: Ints, lag: int) -> Floats32:
    """Infinite where the history is too short to tell."""
    changes, counts = _changes(history, steps, lag)
    mean = np.abs(changes).sum(axis=1) / np.maximum(counts, 1)
    return np.where(counts > lag // 4, mean, np.inf).astype(np.float32)


def _clear_slope(history: Floats32, steps: Ints, seasons: tuple[int, ...]) -> Floats32:
    """[rows, 1]: the mean change per step, at the lag where it stands out most, or zero."""
    slope, clarity = np.zeros(len(history)), np.full(len(history), _CLEAR_TREND)
    for lag in (1, seasons[0] if seasons else 8):
        if lag >= history.shape[1]:
            continue
        changes, counts = _changes(history, steps, lag)
        mean = changes.sum(axis=1) / np.maximum(counts, 1)
        variance = np.einsum("ij,ij->i", changes, changes) / np.maximum(counts, 1) - mean**2
        independent = np.maximum(counts / lag - 1, 0)
        score = np.abs(mean) * np.sqrt(independent / np.maximum(variance, 1e-12))
        slope, clarity = np.where(score > clarity, mean / lag, slope), np.maximum(score, clarity)
    return slope.astype(np.float32)[:, None]
