"""The accuracy benchmark asks fair questions, and its cached answers are to those questions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.accuracy import data, peers
from benchmarks.accuracy.data import DataSet
from benchmarks.accuracy.hardships import after_change_of_level
from benchmarks.accuracy.results import Result
from benchmarks.accuracy.sets import SETS, columns
from benchmarks.accuracy.tables import comparison_table, dirt_table, hardship_table
from benchmarks.accuracy.task import Score, Task
from rollcast_core.spec import LEVELS
from tests.model_training.tiny import wave_file


@pytest.fixture
def task(tmp_path):
    wave_file(tmp_path / "wave.csv", 1000)
    return Task.rolling(DataSet("wave", "wave.csv", columns(), "1h", 24, peer_windows=5), tmp_path, windows=20)


def test_nothing_that_is_scored_was_trained_on_or_shown(task):
    [track], [training] = task.tracks, task.training
    for (_, first), history, context, actual in zip(
        task.origins, task.histories(), task.contexts(1000), task.actual, strict=True
    ):
        assert training.times[-1] <= history.target["time"][-1] < track.times[first]
        assert [*context[-first:], *actual] == [*history.target["value"], *track.cells[first : first + 24]]
        assert np.isnan(context[:-first]).all()


def test_rollcast_and_the_peers_get_the_same_covariates_up_to_the_horizon(tmp_path):
    hours = np.arange(300.0)
    table = pd.DataFrame({"time": pd.date_range("2020", periods=300, freq="h"), "y": hours % 7, "x": hours})
    table.assign(x=table.x.where(hours >= 10)).to_csv(tmp_path / "known.csv", index=False)
    task = Task.rolling(DataSet("known", "known.csv", columns("y", known=("x",)), "1h", 24), tmp_path, windows=5)
    for (_, first), history, [cells] in zip(task.origins, task.histories(), task.covariates(100), strict=True):
        assert history.features["x"]["value"].tolist() == list(range(10, first + 24))
        assert cells.tolist() == list(range(first - 100, first + 24))
    assert np.nanmax(task.training[0].known["x"]) == 239


def test_competition_series_end_together_and_count_in_their_own_scale(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "competition_series", lambda _: [np.arange(20.0), 10 * np.arange(40.0)])
    task = Task.rolling(SETS["M3 quarterly"], tmp_path)
    assert task.origins == [(0, 12), (1, 32)]
    assert task.units.tolist() == [4, 40]
    for track in task.tracks:
        assert track.times[-2:].astype("datetime64[us]").astype("datetime64[D]").astype(str).tolist() == [
            "2019-07-01",
            "2019-10-01",
        ]


@pytest.mark.parametrize(("share", "mae"), [(0, 1), (0.5, 0.5), (1, 0)])
def test_errors_are_relative_to_seasonal_naive(task, share, mae):
    point = share * task.actual + (1 - share) * task.contexts(24)
    assert task.score(np.repeat(point[:, None], len(LEVELS), axis=1)).mae == pytest.approx(mae)


def test_a_change_of_level_lies_inside_each_history_and_lasts(task):
    changed = after_change_of_level(task)
    moved = np.hstack([changed.contexts(500) - task.contexts(500), changed.actual - task.actual]) / task.units
    assert np.abs(np.diff(moved[:, :500])).sum(axis=1) == pytest.approx(3)
    assert np.diff(moved[:, 499:]) == pytest.approx(0, abs=1e-9)


def test_beside_a_peer_a_model_is_scored_on_the_windows_that_the_peer_answered(task):
    beside = Result.measure(task, ["baseline"], {"peer": Score(mae=1, pinball=1, coverage=0.8)})
    alone = Result.measure(task.for_peers(), ["baseline"], {})
    assert beside.windows == alone.windows == 5
    assert beside.scores["baseline"].pinball == pytest.approx(alone.scores["baseline"].pinball)
    assert beside.on_all_windows["baseline"].pinball != pytest.approx(alone.scores["baseline"].pinball)


def test_the_hardship_tables_appear_only_on_request(task):
    plain, hard = (Result.measure(task, ["baseline"], {}, hardships=wanted) for wanted in (False, True))
    assert hardship_table([plain]) == dirt_table([plain]) == ""
    assert "| wave |" in hardship_table([hard])
    assert "| jitter |" in dirt_table([hard])


def test_a_score_is_cached_as_soon_as_it_is_known_and_only_for_its_own_windows(task, tmp_path, monkeypatch):
    score, other = Score(mae=1, pinball=1, coverage=0.8), replace(task, origins=task.origins[:3])

    def fails_after_one(*_):
        yield score
        raise RuntimeError("failed")

    (tmp_path / "peer_scores").mkdir()
    monkeypatch.setattr(peers, "_HERE", tmp_path)
    monkeypatch.setattr(peers, "_run", fails_after_one)
    with pytest.raises(RuntimeError):
        peers.peer_scores("Chronos-2", [task, other])
    monkeypatch.setattr(peers, "_run", lambda *_: [score.replacing(mae=2)])
    assert peers.peer_scores("Chronos-2", [task]) == {"wave": score}
    assert peers.peer_scores("Chronos-2", [other])["wave"].mae == 2


def test_the_comparison_takes_the_better_peer_and_keeps_the_held_aside_sets_apart():
    def result(name, is_seen, **pinballs):
        scores = {model: Score(mae=1, pinball=pinball, coverage=0.8) for model, pinball in pinballs.items()}
        ours = {model: scores[model] for model in ("builtin", "auto", "baseline")}
        marks = {"group": "competitions", "is_held_aside": not is_seen}
        return Result(name=name, **marks, windows=1, scores=scores, on_all_windows=ours, hardships={})

    table = comparison_table(
        [
            result("seen", True, builtin=1, auto=1, baseline=1, AutoETS=2, AutoTheta=4),
            result("unseen", False, builtin=3, auto=2, baseline=2, AutoETS=4, AutoTheta=2),
        ]
    )
    better = "pinball loss over the better of AutoETS and AutoTheta, competitions"
    assert f"| builtin | {better} | 0.500 (1 set) | 1.500 (1 set) |" in table
    assert f"| auto | {better} | 0.500 (1 set) | 1.000 (1 set) |" in table
    assert "| builtin | pinball loss over the baseline, worst set | 1.000, seen | 1.500, unseen |" in table


@pytest.mark.slow
@pytest.mark.parametrize("name", ["requests", "bikes, daily", "power prices, with forecasts"])
def test_on_real_sets_the_peers_are_cached_and_the_baseline_beats_seasonal_naive(shared_data, monkeypatch, name):
    monkeypatch.setattr(peers, "_run", lambda *_: pytest.fail("the cached scores are for other windows"))
    task = Task.rolling(SETS[name], shared_data)
    best = peers.peer_scores("Chronos-2", [task])[name]
    result = Result.measure(task, ["baseline"], {"Chronos-2": best})
    assert best.pinball < result.scores["baseline"].pinball < 1
    assert 0.7 < result.on_all_windows["baseline"].coverage < 0.9
