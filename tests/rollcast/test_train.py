import hashlib
import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import openpyxl
import pytest

from harness.processes import Process, wait_for
from rollcast.cli.arguments import build_parser
from rollcast.cli.run_folder import read_job
from rollcast_training.checkpoint import Checkpoint
from rollcast_training.report.pictures import PICTURE_FILE_NAME
from tests.model_training.tiny import config_file, hours, rollcast, wave_file, write_csv
from tests.series import daily_wave

PNG = b"\x89PNG"
FORMULAS = ["=1+1", "{=1+1}", "@SUM(A1)", "+cmd", "http://example.com"]


@pytest.fixture
def train(tmp_path):
    def run(file, *options, **settings):
        return rollcast(
            "train", file, "--config", config_file(tmp_path, **settings), "--out", tmp_path / "run", *options
        )

    return run


def months(path, count):
    return write_csv(
        path, month=np.datetime64("2020-01-01", "M") + np.arange(count), sales=daily_wave(count, period=12)
    )


def cells(workbook):
    return [cell for sheet in workbook for row in sheet.iter_rows() for cell in row]


@pytest.mark.usefixtures("east_asian_font")
def test_a_run_holds_a_report_that_stands_alone_and_draws_any_column_name(train, tmp_path, capsys, caplog):
    name = "温度 전력 мощность <b>$x^$"
    file = write_csv(tmp_path / "data.csv", time=hours(400), **{name: daily_wave(400)})
    assert train(file, model="lstm-transformer") == 0
    run, printed = tmp_path / "run", capsys.readouterr()
    assert "training" in printed.err
    metrics = json.loads((run / "metrics.json").read_text())
    assert list(metrics) == ["train", "validation", "test"]
    assert f"{metrics['test']['mae']:.4g}" in printed.out

    pictures = {path.stem[2:]: path.read_bytes()[:4] for path in (run / "pictures").iterdir()}
    wanted = "forecast-against-actual parts-compared residuals rmse-by-part loss gate-weights"
    assert pictures == dict.fromkeys([*wanted.split(), "error-by-steps-ahead", "error-by-hour-of-day"], PNG)
    assert all(re.fullmatch(PICTURE_FILE_NAME, path.name) for path in (run / "pictures").iterdir())
    page = (run / "report.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') == len(pictures)
    assert "温度 전력 мощность &lt;b&gt;" in page
    assert "No installed font" not in caplog.text
    assert hashlib.sha256(file.read_bytes()).hexdigest() in page
    assert not (run / "unfinished").exists()


@pytest.mark.slow
def test_the_recorded_command_repeats_the_run_from_its_own_copy_of_the_input(train, tmp_path):
    file = write_csv(tmp_path / "my data.csv", time=hours(400), load=daily_wave(400), heat=daily_wave(400, seed=1))
    assert train(file, "--target", "load", "--known", "heat", "--seed", 7, report={"copy_input": True}) == 0
    file.unlink()
    assert rollcast(*shlex.split(json.loads((tmp_path / "run/source.json").read_text())["command"])[1:]) == 0
    assert (tmp_path / "run-again/metrics.json").read_text() == (tmp_path / "run/metrics.json").read_text()


@pytest.mark.slow
def test_the_workbook_holds_the_data_and_the_scored_predictions(train, tmp_path):
    assert train(wave_file(tmp_path / "data.csv"), report={"workbook": True}) == 0
    book = openpyxl.load_workbook(tmp_path / "run/report.xlsx")
    predictions = [f"{part} predictions" for part in ("train", "validation", "test")]
    assert book.sheetnames == ["metrics", "raw data", "processed data", "history", *predictions, "settings", "charts"]
    assert [row[3] for row in book["raw data"].values][1:] == pytest.approx(daily_wave(400))
    assert [row[2] for row in book["processed data"].values].count("validation") == 60
    errors = [abs(row[4] - row[5]) for row in list(book["test predictions"].values)[1:]]
    assert np.mean(errors) == pytest.approx(json.loads((tmp_path / "run/metrics.json").read_text())["test"]["mae"])


def test_text_in_a_classifiers_workbook_never_becomes_a_formula(train, tmp_path):
    kinds = np.arange(200) % len(FORMULAS)
    columns = {"time": hours(200), "id": ["=id"] * 200, "=label": np.take(FORMULAS, kinds), "=light": kinds}
    options = "--task", "classify", "--target", "=label", "--feature", "=light", "--series", "id"
    assert train(write_csv(tmp_path / "data.csv", **columns), *options, report={"workbook": True}) == 0
    book = openpyxl.load_workbook(tmp_path / "run/report.xlsx")
    assert {*FORMULAS, "=id", "=label", "=light"} <= {cell.value for cell in cells(book)}
    assert not [cell for cell in cells(book) if cell.data_type == "f" or cell.hyperlink]
    assert {"class map", "test confusion"} <= set(book.sheetnames)
    assert (tmp_path / "run/pictures/1-confusion-matrix.png").read_bytes().startswith(PNG)


def test_36_monthly_rows_make_a_labelled_built_in_run_that_exports_and_forecasts(tmp_path, capsys, caplog):
    file = months(tmp_path / "sales.csv", 36)
    assert rollcast("train", file, "--out", tmp_path / "run") == 0
    assert "Saved the built-in run" in capsys.readouterr().out
    assert "takes 100 training windows" in caplog.text
    assert rollcast("export", tmp_path / "run", "--out", tmp_path / "bundle") == 0
    capsys.readouterr()
    assert rollcast("forecast", file, "--bundle", tmp_path / "bundle") == 0
    assert [line[:10] for line in capsys.readouterr().out.splitlines()[1:3]] == ["2023-01-01", "2023-02-01"]
    assert "1 series by the model" in caplog.text


def test_too_few_rows_are_refused_with_the_count_needed(tmp_path, capsys):
    assert rollcast("train", months(tmp_path / "sales.csv", 8), "--out", tmp_path / "run") == 2
    assert "it takes 12 steps of 1mo, and there are 8" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_holidays_on_a_utc_file_stop_until_the_zone_is_named(train, tmp_path, capsys):
    file = wave_file(tmp_path / "data.csv", suffix="Z")
    assert train(file, "--holidays", "AU-VIC") == 2
    assert "name its zone with --timezone" in capsys.readouterr().err
    assert train(file, "--holidays", "AU-VIC", "--timezone", "Australia/Melbourne") == 0
    spec = Checkpoint.load(tmp_path / "run").spec
    assert (spec.holidays, spec.zone) == ("AU-VIC", "Australia/Melbourne")


@pytest.mark.parametrize(("suffix", "recorded"), [("Z", "UTC"), ("+02:00", "UTC"), ("", None)])
def test_a_run_records_utc_only_where_the_stamps_carry_offsets(tmp_path, suffix, recorded):
    arguments = ["train", str(wave_file(tmp_path / "data.csv", suffix=suffix)), "--out", str(tmp_path / "run")]
    reading, _ = read_job(build_parser().parse_args(arguments))
    assert reading.options.timezone == recorded


@pytest.mark.slow
@pytest.mark.parametrize("stray", ["1970-01-01T00:00:00", "2099-01-01T00:00:00"])
def test_a_file_with_a_stray_timestamp_trains_on_the_rest(train, tmp_path, stray):
    assert train(write_csv(tmp_path / "data.csv", time=[*hours(400), stray], value=daily_wave(401))) == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["windows"] in range(50, 62)


def test_a_diverging_run_stops_with_advice_and_keeps_its_best_weights(train, tmp_path, capsys):
    assert train(wave_file(tmp_path / "data.csv"), fit={"learning_rate": 1e6}) == 2
    assert "set fit.learning_rate below 1e+06" in capsys.readouterr().err
    assert all(weights.abs().max() < 10 for weights in Checkpoint.load(tmp_path / "run").trained.network.parameters())


@pytest.mark.slow
def test_a_killed_run_resumes_and_ends_with_the_metrics_of_an_unbroken_one(tmp_path, caplog):
    settings = config_file(tmp_path, fit={"max_steps": 400, "validations": 20, "patience": 20})
    command = "train", wave_file(tmp_path / "data.csv"), "--config", settings, "--out"
    with Process([sys.executable, "-m", "rollcast", *command, tmp_path / "killed"], tmp_path):
        wait_for(lambda: list(tmp_path.glob("killed/unfinished/[!.]*")), 300)
    assert not (tmp_path / "killed/run.json").exists()
    assert rollcast(*command, tmp_path / "killed") == 0
    assert "Resuming the interrupted run" in caplog.text
    assert rollcast(*command, tmp_path / "unbroken") == 0
    assert (tmp_path / "killed/metrics.json").read_text() == (tmp_path / "unbroken/metrics.json").read_text()


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("[fit]\nlerning_rate = 1", (), "fit.lerning_rate: Extra inputs"),
        ("[fit", (), "is not valid TOML"),
        ("[split]\nratios = [0.5, 0.1, 0.1]", (), "add up to 1"),
        ("[finetune]\nratios = [1, 0, 0]", (), "must be positive"),
        ("", ("--model", "lstm"), "choose from auto, transformer"),
        ("", ("--horizon", "0"), "choose 1 to"),
        ("", ("--context", "1"), "context: Input should be greater"),
        ("", ("--holidays", "XX"), "such as DE or AU-VIC"),
        ("", ("--step", "1d"), "with --aggregate"),
    ],
)
def test_a_mistake_exits_2_with_the_remedy(tmp_path, capsys, settings, options, message):
    (tmp_path / "bad.toml").write_text(settings)
    file = wave_file(tmp_path / "data.csv")
    assert rollcast("train", file, "--config", tmp_path / "bad.toml", "--out", tmp_path / "run", *options) == 2
    assert message in capsys.readouterr().err


def test_a_folder_of_other_files_is_not_written_into(tmp_path, capsys):
    assert rollcast("train", wave_file(tmp_path / "data.csv"), "--out", tmp_path) == 2
    assert "choose a new or empty folder" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads GNU OpenMP's report")
def test_torchs_threads_do_not_spin_so_that_a_busy_machine_still_trains(tmp_path):
    environment = {name: text for name, text in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-m", "rollcast", "train", "absent.csv", "--out", "run"]
    done = subprocess.run(command, cwd=tmp_path, env=environment | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True)
    assert b"GOMP_SPINCOUNT = '0'" in done.stderr
