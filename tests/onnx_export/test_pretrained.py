"""Zero-shot bundles, from a Chronos-Bolt of a few thousand random weights."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch

from rollcast.readers import read_file
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.file_options import FileOptions
from rollcast_core.forecast import scores
from rollcast_core.forecast.any_step import AnyStepForecaster
from rollcast_core.forecast.prediction import predict
from rollcast_core.preprocess.frames import Frames
from rollcast_core.series_options import SeriesOptions
from rollcast_core.spec import LEVELS, MEDIAN
from rollcast_core.table import Series
from rollcast_training.data.batches import TorchPredictor
from tests.model_training.tiny import rollcast, table_of, wave_file
from tests.series import HOUR, daily_wave, get, hourly, observations, push

REACH = 32


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from transformers import T5Config

    patches = {"input_patch_size": 16, "input_patch_stride": 16, "use_reg_token": True}
    task = {"context_length": 2048, "prediction_length": REACH, "quantiles": [tenth / 10 for tenth in range(1, 10)]}
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 2}
    config = T5Config(**shape, decoder_start_token_id=0, chronos_config=patches | task)
    config.chronos_pipeline_class = "ChronosBoltPipeline"
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("bolt")
    ChronosBoltModelForForecasting(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bundle(model_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles") / "any"
    assert rollcast("export", model_folder, "--out", folder) == 0
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("points", [500, 100, 21])
def test_the_network_says_what_the_authors_pipeline_says(model_folder, points):
    from chronos import BaseChronosPipeline

    from rollcast_export.pretrained import ZeroShotOptions, load_pretrained

    history = daily_wave(points) - 50
    checkpoint = load_pretrained(str(model_folder), ZeroShotOptions(), table_of(daily_wave(1000)))
    frames = Frames.from_series([Series(hourly(history))], checkpoint.spec)
    [[ours]] = TorchPredictor(checkpoint.trained.network)(
        (windows := predict(frames, checkpoint.spec, None).windows).inputs
    )
    [theirs] = BaseChronosPipeline.from_pretrained(model_folder).predict(torch.tensor(history[None]).float()).numpy()
    for level in (0.1, 0.5, 0.9):
        restored = ours[LEVELS.index(level)] * windows.scale + windows.level
        assert restored == pytest.approx(theirs[round(10 * level) - 1], abs=1e-3)


@pytest.mark.slow
def test_a_file_is_forecast_at_its_own_step(bundle, tmp_path, capsys):
    capsys.readouterr()
    assert rollcast("forecast", wave_file(tmp_path / "wave.csv"), "--bundle", bundle, "--horizon", "30h") == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), parse_dates=["timestamp"])
    assert table["timestamp"].diff().dropna().tolist() == [pd.Timedelta("1h")] * 29
    assert rollcast("forecast", tmp_path / "wave.csv", "--bundle", bundle, "--horizon", REACH + 1) == 2
    assert f"reach of {REACH}" in capsys.readouterr().err


@pytest.mark.slow
def test_one_service_forecasts_series_of_different_steps(bundle, serve):
    service, values = serve(bundle), daily_wave(200)
    offline = AnyStepForecaster(open_bundle(bundle).forecaster, SeriesOptions())
    for seconds, step in ((300, "PT5M"), (HOUR, "PT1H"), (24 * HOUR, "P1D")):
        push(service, observations(step, values, step=seconds))
        reply = get(service, "forecast", step)
        [(_, expected)] = offline.forecast([Series(hourly(values, step=seconds))])
        assert (reply["method"], reply["step"]) == ("model", step)
        assert reply["forecast"]["value"] == pytest.approx(expected.quantiles[0, 0, MEDIAN], abs=1e-3)
    push(service, observations("new", values[:3]))
    assert get(service, "forecast", "new")["method"] == "baseline"


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "cause"), [("T5Model", "is neither Chronos-2"), (None, "cannot load")])
def test_another_model_or_one_without_weights_is_refused(model_folder, tmp_path, capsys, architecture, cause):
    settings = json.loads((model_folder / "config.json").read_text())
    settings["architectures"] = [architecture or settings["architectures"][0]]
    (tmp_path / "config.json").write_text(json.dumps(settings))
    assert rollcast("export", tmp_path, "--out", tmp_path / "out") == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_bolt_takes_no_features(model_folder, tmp_path, capsys):
    assert rollcast("export", model_folder, "--out", tmp_path, "--known", "price") == 2
    assert "amazon/chronos-2" in capsys.readouterr().err


def test_a_misspelt_run_is_not_taken_for_a_hub_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert rollcast("export", "runs/oill", "--out", "out") == 2
    assert "rollcast train" in capsys.readouterr().err


@pytest.mark.slow
def test_bolt_tiny_exports_by_name_and_beats_seasonal_naive(shared_data, tmp_path):
    assert rollcast("export", "amazon/chronos-bolt-tiny", "--out", tmp_path) == 0
    bundle = open_bundle(tmp_path)
    assert [parity.failure for parity in bundle.manifest.graphs.values()] == [None] * 3

    [series] = read_file(shared_data / "ETTh1.csv.gz", FileOptions(target=("HUFL",))).table.series.values()
    firsts = range(-6000, -24, 101)
    histories = [Series(series.target[:first]) for first in firsts]
    [(_, forecasts)] = AnyStepForecaster(bundle.forecaster, SeriesOptions()).forecast(histories)
    naive, actual = (np.array([series.target["value"][first - lag :][:24] for first in firsts]) for lag in (24, 0))
    assert scores.mae(actual, forecasts.quantiles[:, 0, MEDIAN]) < scores.mae(actual, naive)
