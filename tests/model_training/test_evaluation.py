"""The report's scores, against plain arithmetic."""

import numpy as np
import pytest

from rollcast_core.file_options import FileOptions
from rollcast_core.forecast import scores
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.forecast.stored import as_stored
from rollcast_core.history.folding import fold
from rollcast_core.spec import ModelSpec
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.steps import Step
from rollcast_training.data.panel import Panel
from rollcast_training.data.splits import whole
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.evaluation.scores import evaluate, score
from tests.model_training.tiny import table_of, trained, untrained
from tests.series import daily_wave, hourly

ACTUAL, POINT = np.array([2, 0, 10, np.nan]), np.array([1.0, 2, 14, 99])


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (scores.mae, 7 / 3),
        (scores.rmse, 7**0.5),
        (scores.mape, 45),
        (scores.smape, 200 * (1 / 3 + 1 + 1 / 6) / 3),
        (scores.r2, 1 - 21 / 56),
        (lambda actual, point: scores.error_percentile(actual, point, 90), 3.6),
        (lambda actual, point: scores.direction_accuracy(actual, point, np.array(1.5)), 1 / 3),
    ],
)
def test_a_score_equals_its_formula_and_skips_missing_actuals(measure, expected):
    assert measure(ACTUAL, POINT) == pytest.approx(expected)


def test_band_scores_equal_their_formulas():
    quantiles = np.array([0.0, 1, 2, 3, 4, 5, 6])[:, None] * np.ones(4)
    assert scores.coverage(ACTUAL, quantiles) == pytest.approx(1 / 3)
    losses = [0.1, 0.5, 0.3], [0.9, 1.5, 0.5], [0.9, 3.5, 4.5]
    assert scores.pinball(ACTUAL, quantiles) == pytest.approx(np.mean(losses))


def test_class_scores_equal_their_formulas():
    labels = np.arange(400) % 4 % 3 * 1.0
    options = FileOptions(target=("label",), feature=("light",))
    parts = untrained(table=table_of(labels, light=labels), options=options, task="classify", horizon=0)[1]
    found = evaluate(parts.test, lambda inputs: np.tile(np.float32([0.5, 0.2, 0.3]), (len(inputs.history), 1)))
    assert found.confusion == [[30, 0, 0], [15, 0, 0], [15, 0, 0]]
    assert (found.accuracy, found.macro_f1, found.weighted_f1) == pytest.approx((0.5, 2 / 9, 1 / 3))


def test_seasonal_naive_and_mase_equal_a_plain_loop():
    values = daily_wave(400, noise=2)
    parts = untrained(table=table_of(values))[1]
    found = score(Backtest.of(parts.test, None), parts.train.end)
    errors = np.abs([values[at : at + 6] - values[at - 24 : at - 18] for at in range(340, 395)])
    assert found.seasonal_naive.mae == pytest.approx(errors.mean())
    assert [mae.seasonal_naive for mae in found.by_step.values()] == pytest.approx(errors.mean(axis=0))
    assert found.mase == pytest.approx(found.mae / np.abs(values[24:280] - values[:256]).mean())


def test_errors_are_broken_down_by_series_and_local_hour():
    calm = daily_wave(400, noise=0)
    wild = calm + 100 * np.random.default_rng(0).random(400) * (np.arange(400) % 24 == 5)
    table = SeriesTable({"calm": Series(hourly(calm)), "wild": Series(hourly(wild))}, Step.parse("1h"))
    found = evaluate(untrained(table=table, options=FileOptions(timezone="Asia/Tokyo"))[1].test, None)
    assert [name for name, mae in found.by_series.items() if mae.seasonal_naive > 1e-9] == ["wild"]
    assert [hour for hour, mae in found.by_hour.items() if mae.seasonal_naive > 1e-9] == ["14"]


def test_each_target_is_scored_in_its_own_units():
    table = table_of(big=1000 * daily_wave(400))
    by_target = trained("transformer-bigru", table, FileOptions(target=("value", "big"))).scores["test"].by_target
    assert by_target["big"].seasonal_naive.mae == pytest.approx(1000 * by_target["value"].seasonal_naive.mae)


def test_hiding_inputs_changes_the_forecasts_and_not_the_actuals():
    part = untrained()[1].test
    whole, hidden = Backtest.of(part, None), Backtest.of(part, None, 0.05)
    np.testing.assert_array_equal(whole.actual, hidden.actual)
    assert score(whole, part.end, hidden).mae_with_hidden_inputs == scores.mae(whole.actual, hidden.point)
    assert (whole.point != hidden.point).any()


def test_an_all_zero_series_has_no_mape_and_counts_its_zeros():
    found = trained(table=table_of(np.zeros(400))).scores["test"]
    assert (found.mape, found.mase, found.zeros_left_out) == (None, None, 55 * 6)


@pytest.mark.parametrize(("step", "count", "horizon"), [("15min", 3000, 24), ("1min", 15_000, 90), ("1d", 1200, 14)])
def test_the_baseline_is_backtested_with_the_history_that_the_service_has(step, count, horizon):
    spec = ModelSpec(step=step, horizon=horizon)
    values = daily_wave(count, noise=2, period=spec.step.seasons[0])
    points = hourly(values, step=spec.step.duration // 10**6)
    part = whole(Panel.build(SeriesTable({"one": Series(points)}, spec.step), spec)).thinned(12)
    end = part.origins[-1] + 1
    [(_, served)] = ModelForecaster(spec, None).forecast([as_stored(Series(points[:end]), spec, 500)])
    [(_, from_the_buffer)] = ModelForecaster(spec, None).forecast([Series(points[end - 500 : end])])
    np.testing.assert_allclose(Backtest.of(part, None).output[-1], served.quantiles[0], atol=0.01)
    assert np.abs(served.quantiles - from_the_buffer.quantiles).max() > 0.1


@pytest.mark.parametrize(("step", "own", "count", "horizon"), [("15min", "30min", 1500, 2), ("1h", "1d", 1200, 24)])
def test_a_series_slower_than_the_model_has_its_history_in_files_and_backtests(step, own, count, horizon):
    spec, own = ModelSpec(step=step, horizon=horizon), Step.parse(own)
    points = hourly(daily_wave(count, noise=2, period=own.seasons[0]), step=own.duration // 10**6)
    part = whole(Panel.build(SeriesTable({"one": Series(points)}, own), spec)).thinned(12)
    known = points[: part.origins[-1] + 1]
    history = fold(b"", known[:-500], known["time"][-500:], "UTC").history

    def next_step(series):
        [(_, forecasts)] = ModelForecaster(spec, None).forecast([series])
        return forecasts.quantiles[0, 0, :, 0]

    served = next_step(Series(known[-500:], histories={"": history}))
    assert np.abs(served - next_step(Series(known[-500:]))).max() > 0.02
    np.testing.assert_allclose(next_step(as_stored(Series(known), spec, 500)), served, atol=0.002)
    np.testing.assert_allclose(Backtest.of(part, None).output[-1, 0, :, -1], served, atol=0.002)
