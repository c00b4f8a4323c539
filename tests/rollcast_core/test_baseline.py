import numpy as np
import pytest

from rollcast_core.forecast import scores
from rollcast_core.forecast.prediction import predict
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import MEDIAN, ModelSpec
from rollcast_core.time.steps import Step

HOURS = np.arange(524)


def forecast(histories, step="1h", horizon=24):
    """[rows, Q, horizon]"""
    histories = np.atleast_2d(histories).astype(float)
    rows, length = histories.shape
    cells = np.pad(histories, ((0, 0), (500 - length, 0)), constant_values=np.nan)
    frames = Frames(np.zeros(rows, np.int64), cells[:, None], np.empty((rows, 0, 500 + horizon)))
    return predict(frames, ModelSpec(step=Step.parse(step), horizon=horizon), None).quantiles[:, 0]


def noise(rows):
    return np.random.default_rng(0).standard_normal((rows, len(HOURS)))


@pytest.mark.parametrize(("step", "season"), [("1h", 24), ("1h", 168), ("5min", 12), ("5min", 288), ("1d", 7)])
def test_the_season_comes_from_the_step_and_the_data(step, season):
    series = np.resize(np.random.default_rng(0).uniform(1, 9, season), 524)
    assert forecast(series[:500], step)[0, MEDIAN] == pytest.approx(series[500:], abs=0.01)


@pytest.mark.parametrize("slope", [0.1, -0.1])
def test_a_clear_trend_is_followed(slope):
    series = 100 + slope * HOURS + 2 * np.sin(2 * np.pi * HOURS / 24) + 0.1 * noise(1)[0]
    assert forecast(series[:500])[0, MEDIAN] == pytest.approx(series[500:], abs=0.5)


def test_most_of_a_change_of_level_is_followed_within_hours():
    series = 50 + 5 * np.sin(2 * np.pi * HOURS / 24) + 30 * (HOURS >= 490) + 0.3 * noise(1)[0]
    assert scores.mae(series[500:512], forecast(series[:500])[0, MEDIAN, :12]) < 30 / 4


@pytest.mark.parametrize(
    "series",
    [noise(200), noise(200).cumsum(axis=1), noise(200) + 3 * np.sin(2 * np.pi * HOURS / 24)],
    ids=["noise", "random walk", "noisy cycle"],
)
def test_it_beats_seasonal_naive_with_an_honest_band(series):
    quantiles = forecast(series[:, :500] + 1000) - 1000
    assert scores.mae(series[:, 500:], quantiles[:, MEDIAN]) < 0.9 * scores.mae(series[:, 500:], series[:, 476:500])
    assert 0.74 < scores.coverage(series[:, 500:], quantiles) < 0.86


@pytest.mark.parametrize("points", [1, 2, 3, 10, 30])
@pytest.mark.parametrize("horizon", [1, 24, 300])
def test_a_few_points_give_a_forecast_near_them(points, horizon):
    quantiles = forecast(100 + noise(1)[:, :points], horizon=horizon)
    assert np.abs(quantiles[0, MEDIAN] - 100).max() < 3
    assert np.isfinite(quantiles).all()
    assert points == 1 or (quantiles[0, -1] > quantiles[0, 0]).all()


def test_a_row_does_not_depend_on_its_batch_mates():
    rows = 100 + noise(3)[:, :500].cumsum(axis=1)
    rows[1, :450], rows[2] = np.nan, 1e6 * rows[2]
    assert forecast(rows) == pytest.approx(np.concatenate([forecast(row) for row in rows]), rel=1e-6)
