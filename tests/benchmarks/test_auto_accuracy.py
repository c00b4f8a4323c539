"""The accuracy benchmark asks fair questions, and its cached answers are to those questions."""

import numpy as np
import pytest

from benchmarks.accuracy import peers
from benchmarks.accuracy.hardships import after_change_of_level
from benchmarks.accuracy.served import Served
from benchmarks.accuracy.sets import DEVELOPMENT, DataSet, columns
from benchmarks.accuracy.task import Task
from rollcast_core.spec import LEVELS
from tests.model_training.tiny import wave_file


@pytest.fixture
def task(tmp_path):
    wave_file(tmp_path / "wave.csv", 1000)
    return Task.rolling(DataSet("wave", "wave.csv", columns(), "1h", 24), tmp_path, windows=20)


def test_nothing_that_is_scored_was_trained_on_or_shown(task):
    [(times, cells)], [training] = task.tracks, task.training
    for (_, first), history, context, actual in zip(
        task.origins, task.histories(), task.contexts, task.actual, strict=True
    ):
        assert training.times[-1] <= history.target["time"][-1] < times[first]
        assert [*context, *actual] == [*history.target["value"], *cells[first : first + 24]]


@pytest.mark.parametrize(("share", "mae"), [(0, 1), (0.5, 0.5), (1, 0)])
def test_errors_are_relative_to_seasonal_naive(task, share, mae):
    point = share * task.actual + (1 - share) * task.contexts[:, -24:]
    assert task.score(np.repeat(point[:, None], len(LEVELS), axis=1)).mae == pytest.approx(mae)


def test_a_change_of_level_lies_inside_each_history_and_lasts(task):
    changed = after_change_of_level(task)
    moved = np.hstack([changed.contexts - task.contexts, changed.actual - task.actual]) / task.deviations
    assert np.abs(np.diff(moved[:, :500])).sum(axis=1) == pytest.approx(3)
    assert np.diff(moved[:, 499:]) == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("data", [DEVELOPMENT[2], DEVELOPMENT[5]], ids=lambda data: data.name)
def test_on_real_sets_the_peers_are_cached_and_the_baseline_beats_seasonal_naive(shared_data, monkeypatch, data):
    monkeypatch.setattr(peers, "_run", lambda *_: pytest.fail("the cached scores are for other windows"))
    task = Task.rolling(data, shared_data)
    [best], baseline = peers.peer_scores("Chronos-2", [task]), Served.baseline(data).score(task)
    assert best.pinball < baseline.pinball < 1
    assert 0.7 < baseline.coverage < 0.9
