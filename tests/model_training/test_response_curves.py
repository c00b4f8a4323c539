import numpy as np
import pytest
import torch

from rollcast_core.spec import Covariate, ModelSpec
from rollcast_training.networks.response_curves import ResponseCurves

CONTEXT, HORIZON = 700, 12
COVARIATES = (
    Covariate(name="past"),
    Covariate(name="day", known_ahead=True, categories=("work", "rest")),
    Covariate(name="wind", known_ahead=True),
)
SPEC = ModelSpec(step="1h", context=CONTEXT, horizon=HORIZON, covariates=COVARIATES, regression=True)


def responses(rest, wind, effects, coverage=1.0):
    covariates = np.zeros((1, 4, CONTEXT + HORIZON))
    covariates[0, 3] = wind
    arrays = rest[None, :CONTEXT], np.array([[coverage]]), effects[None], covariates
    return ResponseCurves(SPEC)(*(torch.tensor(array, dtype=torch.float32) for array in arrays))


@pytest.fixture
def wind():
    return np.random.default_rng(0).uniform(-2, 2, CONTEXT + HORIZON)


def test_the_curve_restores_what_a_straight_line_has_missed(wind):
    target, line = np.sin(2 * wind), wind / 2
    found = responses(target - line, wind, line)
    assert found.rest.shape == (2, HORIZON, 1)  # of the joint effect, and of the one number that is known ahead
    missed = (target - line)[CONTEXT:]
    assert np.abs(found.rest[1, :, 0].numpy() - missed).mean() < 0.15 * np.abs(missed).mean()


def test_padding_is_not_read(wind):
    rest = np.sin(2 * wind)
    padded = np.where(np.arange(CONTEXT + HORIZON) < CONTEXT // 2, 9, rest)
    clean, other = (responses(one, wind, 0 * wind, coverage=0.5) for one in (rest, padded))
    assert other.rest.numpy() == pytest.approx(clean.rest.numpy(), abs=1e-5)


def test_the_spread_tells_where_the_target_rests(wind):
    wind[CONTEXT:] = np.repeat([-1.5, 1.5], HORIZON // 2)
    spread = responses(np.random.default_rng(1).normal(size=len(wind)) * (wind > 0), wind, 0 * wind).spread[1, :, 0]
    assert spread[0] < -1.5 < 0 < spread[-1]
