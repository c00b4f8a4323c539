"""Zero-shot bundles with features, from a Chronos-2 of a few thousand random weights."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

from rollcast_core.bundle.loading import open_bundle
from rollcast_core.forecast.any_step import AnyStepForecaster
from rollcast_core.series_options import SeriesOptions
from rollcast_core.spec import DEFAULT_BUFFER, LEVELS, MEDIAN
from rollcast_core.table import Series, category_code
from tests.model_training.tiny import hours, rollcast, write_csv
from tests.series import daily_wave, get, hourly, observations, push

pytestmark = pytest.mark.slow

CONTEXT, HORIZON = 600, 24
QUANTILES = [twentieth / 20 for twentieth in range(1, 20)]
TARGET = daily_wave(CONTEXT, noise=5) - 50  # noisy, so that no ceiling is found and applied
PRICE = np.random.default_rng(1).normal(300, 20, CONTEXT + HORIZON)
WIND = np.random.default_rng(2).gamma(2, size=CONTEXT)


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    patches = {"input_patch_size": 16, "input_patch_stride": 16, "output_patch_size": 16, "max_output_patches": 4}
    task = {"context_length": 2048, "quantiles": QUANTILES, "use_reg_token": True, "use_arcsinh": True}
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "initializer_factor": 0.3}
    config = Chronos2CoreConfig(**shape, chronos_config=patches | task, chronos_pipeline_class="Chronos2Pipeline")
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("chronos-2")
    Chronos2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(model_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "any"
    options = "--known", "price", "--feature", "wind", "--context", CONTEXT, "--horizon", 60
    assert rollcast("export", model_folder, "--out", out, *options) == 0
    return out


@pytest.fixture(scope="module")
def forecast(folder):
    forecaster = AnyStepForecaster(open_bundle(folder, precision="fp32").forecaster, SeriesOptions())

    def forecast_all(*batch):
        [(_, forecasts)] = forecaster.forecast(batch)
        return forecasts

    return forecast_all


def series(target=TARGET, **features):
    return Series(hourly(target), {name: hourly(values) for name, values in features.items()})


@pytest.mark.parametrize(("points", "has_features"), [(CONTEXT, True), (100, True), (100, False)])
def test_the_graph_says_what_the_authors_pipeline_says(model_folder, forecast, points, has_features):
    from chronos import Chronos2Pipeline

    price, wind = PRICE[: points + HORIZON].copy(), WIND[:points].copy()
    price[-5:] = wind[:40] = np.nan
    task, features = {"target": TARGET[:points]}, {}
    if has_features:
        task["past_covariates"] = {"price": price[:points], "wind": wind}
        task["future_covariates"] = {"price": price[points:]}
        features = {"price": price, "wind": wind}
    [[theirs]] = Chronos2Pipeline.from_pretrained(model_folder).predict([task], prediction_length=HORIZON)
    [[ours]] = forecast(series(TARGET[:points], **features)).quantiles
    expected = theirs[[QUANTILES.index(level) for level in LEVELS]].numpy()
    assert ours == pytest.approx(np.sort(expected, axis=0), abs=2e-3)


def test_a_series_is_moved_by_its_own_features_alone(forecast):
    own = series(price=PRICE, wind=WIND)
    together = forecast(series(TARGET * 1e6, price=-PRICE), own, series()).quantiles
    assert together[1] == pytest.approx(forecast(own).quantiles[0], abs=2e-3)
    assert np.abs(together[1] - together[2]).max() > 0.1


def test_units_do_not_matter_and_text_or_a_wild_reading_counts_as_missing(forecast):
    def with_cell(value):
        return np.where(np.arange(len(PRICE)) == 550, value, PRICE)

    prices = with_cell(np.nan), with_cell(np.nan) + 1e9, with_cell(1e7), with_cell(category_code("n/a"))
    forecasts = forecast(*(series(price=price) for price in prices))
    assert np.ptp(forecasts.quantiles, axis=0).max() < 2e-3
    assert set(forecasts.notes[-1]) == {
        "feature 'wind' is missing: the forecast does without it",
        "feature 'price' holds text where a number belongs",
    }


def test_the_service_reads_the_features_and_the_history_behind_its_buffer(folder, forecast, serve):
    assert open_bundle(folder).manifest.spec.buffer_points == DEFAULT_BUFFER
    service = serve(folder, "--precision", "fp32")
    points = observations("shop", np.append(TARGET, np.zeros(HORIZON)))
    for point, price in zip(points, PRICE, strict=True):
        point["features"] = {"price": price}
    for point in points[CONTEXT:]:
        del point["value"]
    push(service, points)
    expected = forecast(series(price=PRICE)).quantiles[0, 0, MEDIAN]
    assert get(service, "forecast", "shop")["forecast"]["value"] == pytest.approx(expected, abs=2e-3)


def test_a_file_gives_the_features_that_it_has(folder, tmp_path, capsys, caplog):
    def median(file):
        assert rollcast("forecast", file, "--bundle", folder) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))["value"].to_numpy()

    columns = {"time": hours(len(PRICE)), "sales": [*TARGET, *[""] * HORIZON]}
    capsys.readouterr()
    priced = write_csv(tmp_path / "priced.csv", **columns, Price=PRICE)
    assert np.abs(median(priced) - median(write_csv(tmp_path / "plain.csv", **columns))).max() > 0.1
    assert "'wind' is missing" in caplog.text
    assert rollcast("evaluate", priced, "--bundle", folder, "--windows", 4, "--horizon", 6) == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [(("--horizon", 65), "from 1 to 64"), (("--known", "price", "--feature", "price"), "named twice")],
)
def test_options_that_do_not_suit_the_model_are_refused(model_folder, tmp_path, capsys, options, cause):
    assert rollcast("export", model_folder, "--out", tmp_path, *options) == 2
    assert cause in capsys.readouterr().err
