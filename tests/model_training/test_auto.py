import numpy as np
import pytest
import torch

from rollcast.readers import read_file
from rollcast_core.builtin.model import open_builtin
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.file_options import FileOptions
from rollcast_core.forecast import scores
from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.prediction import predict
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import LEVELS, MEDIAN, ModelSpec
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.steps import Step
from rollcast_export.export import export
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import BatchMaker, TorchPredictor
from rollcast_training.evaluation.scores import evaluate
from rollcast_training.fit.trainer import Trainer
from rollcast_training.fit.training import prepare, resolve, train
from rollcast_training.networks.auto import Auto
from rollcast_training.report.page import verdict
from tests.model_training.tiny import VALUE, table_of, tiny, trained, untrained
from tests.series import daily_wave, hourly

HOURLY = ModelSpec(step=Step.parse("1h"), horizon=24, min_history=48)


def forecast(histories, network=None, spec=HOURLY):
    """[rows, Q, leads]. With no network, the baseline's."""
    series = [Series(hourly(row, step=spec.step.duration // 1_000_000)) for row in histories]
    prediction = predict(Frames.from_series(series, spec), spec, network and TorchPredictor(network))
    assert not prediction.fallbacks
    return prediction.quantiles[:, 0]


def waves(period=24, rows=64):
    return np.array([daily_wave(524, first=seed, noise=2, seed=seed, period=period) for seed in range(rows)])


@pytest.fixture(scope="module")
def prior():
    """`auto` before it has seen any data."""
    return Auto(HOURLY, TrainConfig()).eval()


@pytest.mark.parametrize(("step", "period"), [("1h", 24), ("5min", 12), ("15min", 96), ("1d", 7)])
def test_before_training_it_comes_near_the_noise_with_an_honest_band(step, period):
    spec, series = HOURLY.replacing(step=Step.parse(step)), waves(period)
    quantiles = forecast(series[:, :500], Auto(spec, TrainConfig()), spec)
    assert scores.mae(series[:, 500:], quantiles[:, MEDIAN]) < 1.15 * 2 * np.sqrt(2 / np.pi)
    assert 0.74 < scores.coverage(series[:, 500:], quantiles) < 0.88


@pytest.mark.parametrize("age", [12, 40, 200])
def test_a_lasting_change_of_level_is_followed(prior, age):
    series = waves() + 30 * (np.arange(524) >= 500 - age)
    assert scores.mae(series[:, 500:], forecast(series[:, :500], prior)[:, MEDIAN]) < 30 / (5 if age < 24 else 10)


def test_a_spike_yesterday_is_not_repeated(prior):
    series = waves()
    series[:, 485] += 200
    assert scores.mae(series[:, 509], forecast(series[:, :500], prior)[:, MEDIAN, 9]) < 4


def test_with_100_points_a_trained_model_beats_the_baseline():
    settings = {"horizon": 24, "context": 500, "fit": {"max_steps": 100, "batch_size": 32, "learning_rate": 1e-3}}
    network = trained("auto", table_of(daily_wave(2000, noise=2, seed=99)), **settings).checkpoint.trained.network
    series = waves()
    ours, baseline = (scores.pinball(series[:, 500:], forecast(series[:, 400:500], one)) for one in (network, None))
    assert ours < baseline


def test_the_forecast_is_free_of_scale_and_of_batch_mates():
    network = trained("auto").checkpoint.trained.network
    small = daily_wave(200)
    [alone] = forecast([small], network, network.spec)
    beside, large, high = forecast([small, small * 1e6, small + 1e9], network, network.spec)
    for same in (beside, large / 1e6, high - 1e9):
        assert same == pytest.approx(alone, abs=1e-3)


@pytest.mark.parametrize(("step", "context", "horizon"), [("1h", 2, 1), ("1mo", 18, 12), ("7min", 500, 300)])
def test_any_shape_gives_finite_ordered_quantiles(step, context, horizon):
    spec = ModelSpec(step=Step.parse(step), context=context, horizon=horizon)
    inputs = torch.randn(3, 1, context), torch.ones(3, 1), torch.zeros(3, horizon, 12), torch.zeros(3, 0, 0)
    output = Auto(spec, TrainConfig()).eval()(*inputs)
    assert output.shape == (3, 1, len(LEVELS), horizon)
    assert (output.diff(dim=2) > 0).all()


def test_a_covariate_known_ahead_is_learned():
    promotions = (np.random.default_rng(0).random(1500) < 0.3) * 1.0
    table = table_of(daily_wave(1500) + 10 * promotions, promotion=promotions)
    settings = {"context": 72, "fit": {"max_steps": 100, "batch_size": 32}}
    informed = trained("auto", table, FileOptions(target=("value",), known=("promotion",)), **settings)
    assert informed.scores["test"].mae < 0.5 * trained("auto", table, **settings).scores["test"].mae


def test_a_curve_with_a_cut_off_is_learned_better_than_the_built_in_model_fits_it():
    wind = np.abs(np.convolve(np.random.default_rng(0).normal(0, 3, 2600), 0.95 ** np.arange(100), "valid"))
    power = np.clip((wind - 3) / 8, 0, 1) ** 2 * (wind < 15) + daily_wave(len(wind), noise=1) / 100
    options, fit = FileOptions(target=("value",), known=("wind",)), {"max_steps": 200, "batch_size": 32}
    run = trained("auto", table_of(power, wind=wind), options, context=500, fit=fit | {"learning_rate": 1e-3})
    assert run.comparison.references.gain(run.comparison.model) > 0.1


def test_on_scarce_data_the_weights_stay_nearer_their_start():
    def distance(points):
        network, parts, config = untrained("auto", table_of(daily_wave(points, noise=3)), context=48)
        start = network.blender.controls.weight.clone()
        trainer, rng = Trainer(network, parts.train, config.fit), np.random.default_rng(0)
        for _ in range(40):
            trainer.train_step(1e-3, 1, rng, done=1)
        return (network.blender.controls.weight - start).abs().mean()

    assert distance(300) < distance(20_000) / 2


def test_training_learns_a_cycle_that_the_step_does_not_suggest():
    settings = {"context": 200, "fit": {"max_steps": 150, "learning_rate": 2e-3}}
    run = trained("auto", table_of(daily_wave(1200, period=17)), **settings)
    assert run.history.best.loss < 0.5 * run.history.validations[0].loss


@pytest.mark.parametrize(
    ("step", "points", "context"), [("1h", 3000, 1344), ("15min", 3000, 2016), ("1d", 1500, 1098), ("1h", 400, 400)]
)
def test_the_context_follows_the_step_and_the_buffer_does_not_grow(step, points, context):
    step = Step.parse(step)
    table = SeriesTable({"one": Series(hourly(daily_wave(points), step=step.duration // 1_000_000))}, step)
    spec = prepare(table, VALUE, resolve(tiny("auto"))).train.panel.spec
    assert (spec.context, spec.buffer_points) == (context, min(context, 500))


def test_untrained_it_is_the_built_in_model():
    series = waves(rows=8)[:, :500]
    frames = Frames.from_series([Series(hourly(row)) for row in series], HOURLY)
    builtin = predict(frames, HOURLY, open_builtin().predictor(HOURLY)).quantiles[:, 0]
    assert forecast(series, Auto(HOURLY, TrainConfig()).eval()) == pytest.approx(builtin, abs=1e-3)


def test_the_saved_model_has_learned_the_newest_data_and_the_scores_have_not():
    """The series' cycle changes in the test part, to one that no step suggests."""
    values = np.concatenate([daily_wave(1020, period=17), daily_wave(180, period=11)])
    run = trained("auto", table_of(values), context=60, fit={"max_steps": 200, "batch_size": 32})
    saved = evaluate(run.parts.test, TorchPredictor(run.checkpoint.trained.network), 64)
    assert run.was_refitted
    assert run.checkpoint.trained.seen_until == run.parts.test.end
    assert saved.mae < 0.8 * run.scores["test"].mae


def test_a_run_that_loses_to_the_built_in_model_is_that_model(tmp_path):
    """The built-in model finds this cycle in each window, and one step of training does not."""
    table = table_of(daily_wave(1500, period=17))
    run = trained("auto", table, fit={"max_steps": 1, "validations": 1})
    assert run.checkpoint.trained is None
    assert "did not pay" in verdict(run)
    assert export(run.checkpoint, tmp_path).network == "builtin"
    [(_, ours)], [(_, builtin)] = (
        model.forecast(list(table.series.values()))
        for model in (open_bundle(tmp_path).forecaster, BuiltinForecaster(HOURLY.replacing(horizon=6)))
    )
    assert ours.quantiles.tolist() == builtin.quantiles.tolist()


def test_calibration_widens_a_narrow_band_and_leaves_the_median():
    network, parts, _ = untrained("auto", table_of(daily_wave(4000, noise=2)), context=100)
    [batch] = BatchMaker(parts.validation, torch.device("cpu")).all()
    with torch.no_grad():
        network.blender.controls.weight[-len(LEVELS) :] /= 2.5
        network.blender.controls.bias[-len(LEVELS) :] /= 2.5
        before = network(*batch.inputs).numpy()
        network.calibrate([batch])
        after = network(*batch.inputs).numpy()
    assert scores.coverage(batch.future.numpy(), before) < 0.6
    assert scores.coverage(batch.future.numpy(), after) == pytest.approx(0.8, abs=0.06)
    assert after[:, :, MEDIAN] == pytest.approx(before[:, :, MEDIAN], abs=1e-5)


@pytest.mark.slow
def test_on_real_data_every_precision_passes_and_the_model_beats_seasonal_naive(shared_data, tmp_path):
    reading = read_file(shared_data / "bike_sharing_hourly.csv", FileOptions(target=("cnt",), known=("temp",)))
    run = train(reading.table, reading.options, TrainConfig(fit={"max_steps": 200, "validations": 2}))
    assert run.scores["test"].mae < 0.6 * run.scores["test"].seasonal_naive.mae
    assert 0.7 < run.scores["test"].coverage < 0.9
    assert [parity.failure for parity in export(run.checkpoint, tmp_path).graphs.values()] == [None] * 3
