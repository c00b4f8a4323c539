import numpy as np
import pytest

from rollcast_core.builtin.layout import Seasons
from rollcast_core.builtin.periods import find_periods
from rollcast_core.forecast import scores
from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.preprocess.gaps import fill_from_season
from rollcast_core.spec import MEDIAN, ModelSpec
from rollcast_core.table import Series, make_points
from rollcast_core.time.steps import Step
from tests.series import daily_wave

HOURLY = Seasons(24, 168, 1)


def forecast(rows, step="1h", horizon=24):
    """[rows, Q, horizon]"""
    step = Step.parse(step)
    first = step.to_axis(np.array([1_200_000_000_000_000]), "UTC") // step.width
    batch = [
        Series(make_points(step.from_axis((first + np.arange(len(row))) * step.width, "UTC"), row)) for row in rows
    ]
    [(_, forecasts)] = BuiltinForecaster(ModelSpec(step=step, horizon=horizon)).forecast(batch)
    assert set(forecasts.methods) == {"model"}
    return forecasts.quantiles[:, 0]


def noisy(signal, noise, rows=48):
    return signal + np.random.default_rng(0).normal(0, noise, (rows, len(signal)))


@pytest.mark.parametrize(
    ("step", "period", "points", "horizon"),
    [
        ("1s", 60, 500, 24),
        ("1s", 37.5, 500, 75),
        ("15min", 96, 2000, 96),
        ("1h", 24, 1344, 168),
        ("1h", 17, 500, 24),
        ("1d", 7, 200, 14),
        ("1mo", 12, 72, 12),
    ],
)
def test_a_noisy_cycle_is_forecast_near_the_noise_with_an_honest_band(step, period, points, horizon):
    series = noisy(50 + 10 * np.sin(2 * np.pi * np.arange(points + horizon) / period), 2)
    quantiles, actual = forecast(series[:, :points], step, horizon), series[:, points:]
    assert scores.mae(actual, quantiles[:, MEDIAN]) < 1.2 * 2 * np.sqrt(2 / np.pi)
    assert 0.72 < scores.coverage(actual, quantiles) < 0.88


def test_a_short_monthly_series_goes_on_growing():
    series = noisy(100 + 2.0 * np.arange(42), 4)
    median = forecast(series[:, :30], "1mo", 12)[:, MEDIAN]
    assert median[:, -1].mean() == pytest.approx(182, abs=8)


@pytest.mark.parametrize(("since", "horizon"), [(48, 24), (70, 24), (48, 1), (48, 7), (48, 100)])
def test_the_band_follows_the_recent_misses(since, horizon):
    steps = 500 + horizon
    noise = noisy(np.zeros(steps), 1, rows=200 if horizon < 24 else 48)
    series = daily_wave(steps, noise=0) + noise * np.where(np.arange(steps) < 500 - since, 1, 4)
    # The noise has grown fourfold. A band that kept its width would hold a quarter of the actuals.
    assert 0.7 < scores.coverage(series[:, 500:], forecast(series[:, :500], horizon=horizon)) < 0.88


@pytest.mark.parametrize(("step", "horizon"), [("1s", 2000), ("7min", 1), ("1h", 2000), ("1w", 104), ("1y", 3)])
def test_any_step_and_horizon_give_finite_ordered_quantiles(step, horizon):
    quantiles = forecast([daily_wave(9), daily_wave(60)], step, horizon)
    assert quantiles.shape[2] == horizon
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles, axis=1) >= 0).all()


def test_a_forecast_is_free_of_its_batch_mates_and_of_the_horizon():
    wave, odd = daily_wave(500), daily_wave(500, period=17)
    assert forecast([odd, wave * 1e6, wave], horizon=48)[2, :, :24] == pytest.approx(forecast([wave])[0], abs=1e-3)


@pytest.mark.parametrize("period", [5, 17, 37.5, 110])
def test_a_cycle_that_the_step_does_not_suggest_is_found(period):
    cells = noisy(np.sin(2 * np.pi * np.arange(500) / period), 0.2, rows=8).astype(np.float32)
    found = find_periods(cells, np.full(8, 500), HOURLY)
    assert list(found.values()) == pytest.approx([period] * 8, rel=0.03)


def test_noise_walks_and_usual_seasons_have_no_cycle_of_their_own():
    noise = noisy(np.zeros(500), 1, rows=200)
    cells = np.concatenate([noise, noise.cumsum(axis=1) / 10, noise / 5 + np.sin(np.arange(500) * np.pi / 6)])
    assert find_periods(cells.astype(np.float32), np.full(600, 500), HOURLY) == {}


def test_a_gap_of_many_cycles_is_filled_with_the_cycle():
    whole = daily_wave(1344, noise=0)
    cells = whole.copy()[None]
    cells[0, 1130:1332] = np.nan
    fill_from_season(cells, (24, 168))
    assert cells[0] == pytest.approx(whole, abs=1e-6)
