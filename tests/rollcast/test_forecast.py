import csv
import io
import shutil

import numpy as np
import pytest
from matplotlib.image import imread

from rollcast_core.bundle.manifest import MANIFEST_FILE, read_manifest
from tests.model_training.tiny import config_file, hours, rollcast, wave_file, write_csv
from tests.series import daily_wave, get, push


@pytest.fixture
def forecast(capsys):
    def rows(*arguments):
        capsys.readouterr()
        assert rollcast("forecast", *arguments) == 0
        return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))

    return rows


def values(rows):
    return [float(row["value"]) for row in rows]


@pytest.mark.parametrize("model", [(), ("--model", "baseline")])
def test_with_no_bundle_the_series_is_continued(forecast, tmp_path, model):
    rows = forecast(wave_file(tmp_path / "data.csv"), "--horizon", "12h", *model)
    assert list(rows[0]) == ["timestamp", "value", "p10", "p90"]
    assert [row["timestamp"] for row in rows] == hours(412, "Z")[400:]
    assert values(rows) == pytest.approx(daily_wave(12, first=400, noise=0), abs=1)


def test_with_no_bundle_only_a_known_column_is_read_ahead(forecast, tmp_path):
    offer = (np.random.default_rng(0).random(824) < 0.3) * 1.0
    sales = daily_wave(824) + 30 * offer
    file = write_csv(tmp_path / "data.csv", time=hours(824), sales=[*sales[:800], *[""] * 24], offer=offer)
    known, past = (values(forecast(file, "--target", "sales", role, "offer")) for role in ("--known", "--feature"))
    assert np.abs(known - sales[800:]).mean() < 2 < 5 < np.abs(past - sales[800:]).mean()


@pytest.mark.parametrize("with_bundle", [False, True])
def test_the_forecast_starts_after_the_last_real_value(forecast, small_bundle, tmp_path, with_bundle):
    model = ("--bundle", small_bundle) * with_bundle
    padded = write_csv(tmp_path / "padded.csv", time=[*hours(410), "", ""], value=[*daily_wave(400), *[""] * 12])
    assert forecast(padded, *model) == forecast(wave_file(tmp_path / "clean.csv"), *model)


def test_an_id_never_becomes_a_formula_and_others_stay_as_they_are(forecast, tmp_path):
    ids = ["=1+1", "@x", "+cmd", "-x", "-5", "007", "温度"]
    file = write_csv(tmp_path / "data.csv", id=np.repeat(ids, 30), time=hours(30) * 7, value=daily_wave(210))
    written = {row["series_id"] for row in forecast(file, "--series", "id")}
    assert written == {"'=1+1", "'@x", "'+cmd", "'-x", "-5", "007", "温度"}


@pytest.mark.filterwarnings("error:Glyph")
def test_the_plot_draws_history_then_forecast_and_band(forecast, tmp_path):
    file = write_csv(tmp_path / "data.csv", time=hours(400), 温度=daily_wave(400, noise=3))
    forecast(file, "--plot", tmp_path / "plot.png")
    picture = imread(tmp_path / "plot.png")[..., :3] * 255
    panel = picture[len(picture) // 8 : len(picture) * 5 // 8, picture.shape[1] // 15 :]
    colours = (31, 41, 55), (37, 99, 235), (216, 227, 251)
    history, line, band = (np.nonzero(np.abs(panel - colour).max(axis=2) < 3)[1] for colour in colours)
    assert min(map(len, (history, line, band))) > 200
    assert history.max() < min(line.min(), np.quantile(band, 0.01)) + 5


def test_a_model_of_zoneless_times_follows_the_given_zone_and_a_utc_model_does_not(forecast, small_bundle, tmp_path):
    in_utc = shutil.copytree(small_bundle, tmp_path / "utc")
    manifest = read_manifest(in_utc)
    options = manifest.file_options.model_copy(update={"timezone": "UTC"})
    (in_utc / MANIFEST_FILE).write_text(manifest.replacing(file_options=options).model_dump_json())
    local, stamped = wave_file(tmp_path / "local.csv"), wave_file(tmp_path / "stamped.csv", suffix="+09:00")

    in_tokyo = forecast(local, "--bundle", small_bundle, "--timezone", "Asia/Tokyo")
    assert values(in_tokyo) == values(forecast(local, "--bundle", small_bundle))
    assert forecast(local, "--bundle", in_utc, "--timezone", "Asia/Tokyo") == forecast(stamped, "--bundle", in_utc)
    assert values(forecast(stamped, "--bundle", in_utc)) != values(in_tokyo)


@pytest.mark.slow
def test_the_forecast_in_a_zone_is_the_served_one(forecast, small_bundle, serve, tmp_path):
    service = serve(small_bundle, "--timezone", "Asia/Tokyo")
    points = zip(hours(400), daily_wave(400), strict=True)
    push(service, [{"series_id": "one", "timestamp": time, "value": value} for time, value in points])
    rows = forecast(wave_file(tmp_path / "data.csv"), "--bundle", small_bundle, "--timezone", "Asia/Tokyo")
    served = get(service, "forecast", "one")["forecast"]
    assert [row["timestamp"] for row in rows] == served["timestamp"]
    assert values(rows) == pytest.approx(served["value"], rel=1e-6)


@pytest.mark.slow
def test_a_model_trained_on_stamps_with_offsets_is_served_as_it_forecasts_a_file(forecast, serve, tmp_path, capsys):
    file, bundle = wave_file(tmp_path / "data.csv", suffix="+09:00"), tmp_path / "bundle"
    assert rollcast("train", file, "--config", config_file(tmp_path), "--out", tmp_path / "run") == 0
    assert rollcast("export", tmp_path / "run", "--out", bundle) == 0
    capsys.readouterr()
    service = serve(bundle, "--timezone", "Asia/Tokyo")
    points = zip(hours(400, "+09:00"), daily_wave(400), strict=True)
    push(service, [{"series_id": "one", "timestamp": time, "value": value} for time, value in points])
    rows, served = forecast(file, "--bundle", bundle), get(service, "forecast", "one")
    assert served["method"] == "model"
    assert [row["timestamp"] for row in rows] == served["forecast"]["timestamp"]
    assert values(rows) == pytest.approx(served["forecast"]["value"], rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--out", "data.csv"), "would overwrite"),
        (("--plot", "plot.svg"), "ends in .png"),
        (("--horizon", "25"), "beyond the model's reach"),
        (("--feature", "value"), "leave --feature out"),
    ],
)
def test_a_mistake_exits_2_with_the_remedy(small_bundle, tmp_path, capsys, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    assert rollcast("forecast", wave_file(tmp_path / "data.csv"), "--bundle", small_bundle, *options) == 2
    assert message in capsys.readouterr().err
