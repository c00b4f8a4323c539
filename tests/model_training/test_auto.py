import numpy as np
import pytest
import torch

from rollcast.readers import read_file
from rollcast_core.file_options import FileOptions
from rollcast_core.forecast import scores
from rollcast_core.forecast.prediction import predict
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import LEVELS, MEDIAN, ModelSpec
from rollcast_core.table import Series
from rollcast_core.time.steps import Step
from rollcast_export.export import export
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import BatchMaker, TorchPredictor
from rollcast_training.fit.training import train
from rollcast_training.networks.auto import Auto
from rollcast_training.networks.auto_features import FeatureExtractor
from rollcast_training.networks.auto_prior import WEIGHTS_FILE, Prior
from rollcast_training.pretraining.__main__ import make_batch, pretrain
from rollcast_training.pretraining.synthetic import SeriesGenerator
from tests.model_training.tiny import table_of, trained, untrained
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
    settings = {"horizon": 24, "fit": {"max_steps": 100, "batch_size": 32, "learning_rate": 1e-3}}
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


def test_a_track_never_reads_the_step_that_it_is_checked_against():
    history = torch.zeros(1, 500)
    history[0, -1] = 1
    deviations = FeatureExtractor(HOURLY)(history, torch.ones(1, 1)).deviations
    assert deviations[0, 0].item() == 1  # the last cycle's track, over the last step
    assert deviations[:6, 0].flatten().tolist() == pytest.approx([1] * 6)


def test_a_covariate_known_ahead_is_learned():
    promotions = (np.random.default_rng(0).random(1500) < 0.3) * 1.0
    table = table_of(daily_wave(1500) + 10 * promotions, promotion=promotions)
    settings = {"context": 72, "fit": {"max_steps": 100, "batch_size": 32}}
    informed = trained("auto", table, FileOptions(target=("value",), known=("promotion",)), **settings)
    assert informed.scores["test"].mae < 0.5 * trained("auto", table, **settings).scores["test"].mae


def test_training_learns_a_cycle_that_the_step_does_not_suggest():
    run = trained("auto", table_of(daily_wave(1200, period=17)), fit={"max_steps": 150, "learning_rate": 2e-3})
    assert run.history.best.loss < 0.5 * run.history.validations[0].loss


def test_calibration_widens_a_narrow_band_and_leaves_the_median():
    network, parts, _ = untrained("auto", table_of(daily_wave(4000, noise=2)), context=100)
    [batch] = BatchMaker(parts.validation, torch.device("cpu")).all()
    with torch.no_grad():
        network.prior.controls.weight[-len(LEVELS) :] /= 2
        network.prior.controls.bias[-len(LEVELS) :] /= 2
        before = network(*batch.inputs).numpy()
        network.calibrate([batch])
        after = network(*batch.inputs).numpy()
    assert scores.coverage(batch.future.numpy(), before) < 0.6
    assert scores.coverage(batch.future.numpy(), after) == pytest.approx(0.8, abs=0.06)
    assert after[:, :, MEDIAN] == pytest.approx(before[:, :, MEDIAN], abs=1e-5)


def test_the_weights_in_the_package_are_small():
    assert WEIGHTS_FILE.stat().st_size < 1_000_000


@pytest.mark.parametrize("step", ["5min", "1h", "1d", "1w", "1mo"])
def test_synthetic_series_are_finite_and_some_have_the_steps_season(step):
    generator = SeriesGenerator(Step.parse(step), np.random.default_rng(0))
    series, season = np.array([generator.series() for _ in range(60)]), generator.step.seasons[0]
    assert np.isfinite(series).all()
    whole, half = (np.abs(series[:, lag:] - series[:, :-lag]).mean(axis=1) for lag in (season, season // 2))
    assert np.mean(whole < 0.8 * half) > 0.15


@pytest.mark.slow
def test_pretraining_learns_what_holds_for_other_series():
    rng, step = np.random.default_rng(0), Step.parse("1h")
    pools = (np.array([SeriesGenerator(step, rng).series() for _ in range(100)]) for _ in range(2))
    taught, unseen = ([make_batch(pool, step, rng) for _ in range(24)] for pool in pools)

    def error(prior):
        return sum(((prior(found)[MEDIAN] - future).abs() / (found.unit + 0.02)).nanmean() for found, future in unseen)

    with torch.no_grad():
        at_first, shipped = error(Prior()), error(Prior.pretrained())
    assert shipped < error(pretrain(iter(taught * 10), steps=120)) < 0.9 * at_first


@pytest.mark.slow
def test_on_real_data_every_precision_passes_and_the_model_beats_seasonal_naive(shared_data, tmp_path):
    reading = read_file(shared_data / "bike_sharing_hourly.csv", FileOptions(target=("cnt",), known=("temp",)))
    run = train(reading.table, reading.options, TrainConfig(fit={"max_steps": 200, "validations": 2}))
    assert run.scores["test"].mae < 0.6 * run.scores["test"].seasonal_naive.mae
    assert 0.7 < run.scores["test"].coverage < 0.9
    assert [parity.failure for parity in export(run.checkpoint, tmp_path).graphs.values()] == [None] * 3
