import json
import subprocess
import sys

import numpy as np
import pytest

from rollcast_core.file_options import FileOptions
from rollcast_export.export import export
from tests.model_training.tiny import hours, rollcast, table_of, trained, wave_file, write_csv
from tests.series import daily_wave


def evaluated(capsys, *arguments):
    capsys.readouterr()
    assert rollcast("evaluate", *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


def test_the_scores_are_those_of_forecasts_made_from_each_origin(small_bundle, tmp_path, capsys):
    values, times = daily_wave(624, noise=2), hours(624)
    file = write_csv(tmp_path / "other.csv", time=times, load=values)
    scores = evaluated(capsys, file, "--bundle", small_bundle, "--target", "load", "--since", times[-3])

    def errors(origin, *model):
        assert (
            rollcast("forecast", write_csv(tmp_path / "cut.csv", time=times[:origin], value=values[:origin]), *model)
            == 0
        )
        forecast = [float(line.split(",")[1]) for line in capsys.readouterr().out.splitlines()[1:]]
        return np.abs(values[origin:] - forecast[: len(values) - origin])

    for name, model in (("model", ("--bundle", small_bundle)), ("builtin", ()), ("baseline", ("--model", "baseline"))):
        assert scores[name]["windows"] == 3
        expected = np.concatenate([errors(origin, *model) for origin in (621, 622, 623)]).mean()
        assert scores[name]["mae"] == pytest.approx(expected, rel=1e-4)


def test_the_table_sets_the_model_beside_those_that_need_no_training(small_bundle, tmp_path, capsys):
    assert rollcast("evaluate", wave_file(tmp_path / "data.csv"), "--bundle", small_bundle, "--windows", 50) == 0
    lines = capsys.readouterr().out.strip().splitlines()
    assert lines[0].split()[:8] == ["value", "model", "builtin", "baseline", "seasonal", "naive", "same", "as"]
    assert ["windows", "scored", "50", "50", "50"] in [line.split() for line in lines]


def test_a_model_that_misses_the_week_is_told_what_beats_it(small_bundle, tmp_path, capsys):
    values = np.tile(daily_wave(168, noise=8), 8) + np.random.default_rng(1).normal(0, 0.3, 1344)
    times = hours(1344)
    arguments = write_csv(tmp_path / "data.csv", time=times, value=values), "--bundle", small_bundle
    assert rollcast("evaluate", *arguments, "--since", times[-3], "--json") == 0
    printed = capsys.readouterr()
    scores = json.loads(printed.out)
    misses = np.abs(values - np.roll(values, 168))
    assert (scores["best_naive"]["season"], scores["best_naive"]["label"]) == (168, "same as last week")
    assert scores["best_naive"]["mae"] == pytest.approx(misses[[-3, -2, -2, -1, -1, -1]].mean())
    assert ("does not beat" in printed.err) == (scores["model"]["pinball"] >= scores["builtin"]["pinball"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--since", "2030-01-01"), "an earlier --since"),
        (("--horizon", "3"), "--horizon is fixed"),
        (("--windows", "0"), "1 or more"),
        (("--step", "1d", "--aggregate", "sum"), "--step is fixed by the model"),
    ],
)
def test_a_mistake_exits_2_with_the_remedy(small_bundle, tmp_path, capsys, options, message):
    assert rollcast("evaluate", wave_file(tmp_path / "data.csv"), "--bundle", small_bundle, *options) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_evaluating_and_plotting_need_no_training_package(small_bundle, tmp_path):
    absent = ["torch", "onnx", "safetensors", "jinja2", "optuna", "pywt", "tomli_w", "xlsxwriter", "filelock"]
    program = f"import sys; sys.modules |= dict.fromkeys({absent}); from rollcast.cli import main; sys.exit(main())"
    for command in (["evaluate"], ["forecast", "--plot", tmp_path / "plot.png"]):
        arguments = [*command, wave_file(tmp_path / "data.csv"), "--bundle", small_bundle]
        done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_classifier_is_scored_on_another_file_and_labels_one_that_has_no_labels(tmp_path, capsys):
    light = np.random.default_rng(0).choice([0.0, 400], 600)
    options = FileOptions(target=("occupied",), feature=("light",))
    table = table_of((light > 0) * 1.0, light=light)
    run = trained("auto", table, options, task="classify", horizon=0, fit={"max_steps": 100, "learning_rate": 0.03})
    export(run.checkpoint, tmp_path / "bundle")

    file = write_csv(tmp_path / "a.csv", time=hours(100), light=[400, 0, 0, 0] * 25, occupied=[1, 0, 0, 1] * 25)
    assert evaluated(capsys, file, "--bundle", tmp_path / "bundle")["model"]["confusion"] == [[50, 0], [25, 25]]
    unlabelled = write_csv(tmp_path / "b.csv", time=hours(3), light=[0, 0, 400])
    assert rollcast("forecast", unlabelled, "--bundle", tmp_path / "bundle") == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("2025-01-06T02:00:00Z,1,")
