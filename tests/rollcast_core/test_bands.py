"""The band's adaptation, with a network whose band is always that of the series' earlier noise."""

from statistics import NormalDist

import numpy as np
import pytest

from rollcast_core.forecast.prediction import predict
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import LEVELS, MEDIAN, Covariate, ModelSpec

CONTEXT, ROWS = 500, 100
SPEC = ModelSpec(step="1h", context=CONTEXT, horizon=24)
NORMAL = np.array([NormalDist().inv_cdf(level) for level in LEVELS])


def stubborn(inputs):
    """The old part's mean and deviation, at every step ahead."""
    old = inputs.history[..., 100:400]
    quantiles = old.mean(axis=2, keepdims=True) + old.std(axis=2, keepdims=True) * NORMAL
    return np.repeat(quantiles[..., None], inputs.calendar.shape[1], axis=3).astype(np.float32)


def frames_with(factor, spec=SPEC):
    """Unit noise, and `factor` times as much over the newest 30 steps."""
    noise = np.random.default_rng(0).normal(size=(ROWS, len(spec.targets), CONTEXT))
    noise[:, 0, -30:] *= factor
    covariates = np.ones((ROWS, len(spec.covariates), CONTEXT + spec.horizon)).cumsum(axis=2)
    return Frames(np.zeros(ROWS, np.int64), 100 + noise, covariates)


def widths(quantiles):
    """[B, targets], in those of unit noise."""
    return (quantiles[:, :, -2] - quantiles[:, :, 1]).mean(axis=2) / (2 * NORMAL[-2])


@pytest.mark.parametrize("horizon", [1, 5, 24, 60])
@pytest.mark.parametrize(("factor", "lowest", "highest"), [(4, 2.8, 4.4), (0.2, 0.18, 0.55), (1, 0.97, 1.03)])
def test_the_width_moves_most_of_the_way_to_the_new_noise(horizon, factor, lowest, highest):
    spec = SPEC.replacing(horizon=horizon)
    assert lowest < np.median(widths(predict(frames_with(factor, spec), spec, stubborn).quantiles)) < highest


def test_the_median_and_the_other_target_stay_as_they_were():
    spec = SPEC.replacing(targets=("value", "other"))
    frames = frames_with(4, spec)
    windows = Windows(frames, spec)
    before, after = windows.restore(stubborn(windows.inputs)), predict(frames, spec, stubborn).quantiles
    assert after[:, :, MEDIAN] == pytest.approx(before[:, :, MEDIAN])
    assert np.median(widths(after) / widths(before), axis=0) == pytest.approx([3.4, 1], rel=0.2)


def test_a_jump_or_a_gap_is_no_change_of_noise():
    frames = frames_with(1)
    frames.targets[:50, :, -10:] += 5
    frames.targets[50:, :, -22:-1] = np.nan
    assert np.quantile(widths(predict(frames, SPEC, stubborn).quantiles), [0.05, 0.95]) == pytest.approx(1, abs=0.15)


def test_an_earlier_forecast_is_not_shown_what_came_after_it():
    spec = SPEC.replacing(
        covariates=(Covariate(name="past", deviation=100), Covariate(name="plan", known_ahead=True, deviation=100))
    )
    frames, seen = frames_with(4, spec), []
    predict(frames, spec, lambda inputs: seen.append(inputs) or stubborn(inputs))
    _, earlier = seen
    past, plan = earlier.covariates[0] * 100
    assert past[CONTEXT - 1 :] == pytest.approx([CONTEXT - 24] + [0] * 24)
    assert plan[CONTEXT:] == pytest.approx(np.arange(CONTEXT - 23, CONTEXT + 1))
