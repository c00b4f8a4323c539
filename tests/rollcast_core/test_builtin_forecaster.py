"""What the built-in model's network is given, and when it stands in for another."""

import numpy as np
import pytest

from rollcast_core.forecast import prediction
from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.features import MOST_FEATURES, features_of
from rollcast_core.forecast.forecaster import STAND_IN_NOTE, ModelForecaster
from rollcast_core.forecast.stored import forecast_as_stored
from rollcast_core.spec import LEVELS, Covariate, ModelSpec
from rollcast_core.table import NO_POINTS, Series
from rollcast_core.time.clock import DAY
from tests.feeds import load, regular

HOURLY = ModelSpec(step="1h", horizon=24)


def flat(inputs, value=0.0):
    return np.full((*inputs.coverage.shape, len(LEVELS), 24), value, np.float32)


def test_the_network_runs_once_for_each_series_at_the_context_that_suits_it(rng, monkeypatch):
    monkeypatch.setattr(prediction, "adapt_bands", lambda *_: None)  # which runs it again for a few series
    calls = []

    def network(inputs):
        calls.append(inputs.history.shape[::2])
        return flat(inputs)

    stuck = np.append(load(rng, 1900), np.full(100, 55.0))
    values = [load(rng, 500), load(rng, 2000), load(rng, 600), 9000 - np.arange(2000) + rng.random(2000), stuck]
    values.append(load(rng, 2000) + 300 * (np.arange(2000) > 1970))
    forecaster = BuiltinForecaster(HOURLY, networks=lambda _: network)
    forecast_as_stored(forecaster, [Series(regular(one)) for one in values], 2000)
    assert calls == [(4, 500), (2, 1344)]


@pytest.mark.parametrize(("count", "value", "method"), [(7, 0, "baseline"), (8, 0, "model"), (99, np.nan, "baseline")])
def test_the_baseline_answers_very_short_series_and_output_that_is_not_finite(rng, count, value, method):
    forecaster = BuiltinForecaster(HOURLY, networks=lambda _: lambda inputs: flat(inputs, value))
    [(_, found)] = forecaster.forecast([Series(regular(load(rng, count)))])
    assert found.methods == [method]
    assert np.isfinite(found.quantiles).all()


def test_features_that_are_known_ahead_are_read_first():
    past, ahead = regular(np.ones(10)), regular(np.ones(12))
    features = {f"past {number:02}": past for number in reversed(range(20))} | {"z": ahead, "empty": NO_POINTS}
    expected = (*(f"past {number:02}" for number in range(MOST_FEATURES - 1)), "z")
    assert features_of(Series(past, features), ()) == expected


def test_it_stands_in_for_a_trained_model_and_says_so(rng):
    trained = ModelForecaster(HOURLY.replacing(min_history=48), flat)
    short, daily = Series(regular(load(rng, 40))), Series(regular(load(rng, 90, DAY), DAY))
    for series, own in ((short, HOURLY), (daily, ModelSpec(step="1d", horizon=1))):
        [(_, found)], [(_, builtin)] = trained.forecast([series]), BuiltinForecaster(own).forecast([series])
        assert (found.methods, found.notes[0][-1]) == (["baseline"], STAND_IN_NOTE)
        np.testing.assert_array_equal(found.quantiles, builtin.quantiles)
    [(_, found)] = trained.forecast([Series(short.target[:5])])
    assert STAND_IN_NOTE not in found.notes[0]


def test_a_run_that_is_the_built_in_model_names_what_a_trained_one_would(rng):
    spec = HOURLY.replacing(runs_builtin=True, covariates=(Covariate(name="temp", known_ahead=True),))
    target, temperatures = regular(load(rng, 300)), regular(rng.normal(size=300))
    batch = [Series(target, {"temp": temperatures}), Series(target, {"tmep": temperatures})]
    [(_, found)] = ModelForecaster(spec, None).forecast(batch)
    assert found.notes == [
        ("feature 'temp' is missing for the last 24 of 24 steps ahead",),
        (
            "features unknown to the model: 'tmep' (it reads 'temp')",
            "feature 'temp' is missing: the forecast does without it",
        ),
    ]
