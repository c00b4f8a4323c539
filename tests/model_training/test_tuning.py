"""The search, on a clock that advances with each gradient step."""

import numpy as np
import pytest

from rollcast_core.errors import RollcastError
from rollcast_training.fit import tuning
from rollcast_training.fit.trainer import Trainer
from tests.model_training.tiny import VALUE, table_of, tiny
from tests.series import daily_wave

BUDGET = 60


@pytest.fixture(autouse=True)
def steps(monkeypatch):
    """The learning rate of every step taken. Each takes a second."""
    taken, learn = [], Trainer.train_step

    def counted(self, rate, *rest):
        taken.append(rate)
        return learn(self, rate, *rest)

    monkeypatch.setattr(Trainer, "train_step", counted)
    for module in ("loop", "tuning"):
        monkeypatch.setattr(f"rollcast_training.fit.{module}.monotonic", taken.__len__)
    return taken


def search(folder, values=None, model="transformer", **settings):
    config = tiny(model, tune={"time_budget_seconds": BUDGET, "trials": 2} | settings)
    return tuning.tune(table_of(values), VALUE, config, folder)


def test_three_stages_run_within_the_budget_and_the_best_trial_wins(tmp_path, steps, capsys):
    config, trials = search(tmp_path)
    assert [trial.stage for trial in trials] == ["size"] * 2 + ["rate and dropout"] * 2 + ["range test"]
    assert BUDGET / 2 < len(steps) <= BUDGET
    assert config == config.with_overrides(min(trials, key=lambda trial: trial.error).changes)
    assert trials[1].changes["network"]["width"] == 32
    assert trials[2].changes["network"]["dropout"] != trials[3].changes["network"]["dropout"]
    assert "tuning" in capsys.readouterr().err


def test_the_range_test_raises_the_rate_and_picks_one_below_where_it_did_best(tmp_path, steps):
    trials = search(tmp_path)[1]
    swept = steps[-12:-6]
    assert np.diff(np.log10(swept)) == pytest.approx([0.5] * 5)
    assert 10 * trials[-1].changes["fit"]["learning_rate"] in map(pytest.approx, swept)


def test_trials_are_dropped_when_they_take_longer_than_planned(tmp_path, steps, monkeypatch):
    build = tuning.new_network
    monkeypatch.setattr(tuning, "new_network", lambda *given: steps.extend([0] * 10) or build(*given))
    assert 2 <= len(search(tmp_path)[1]) < 5
    assert len(steps) <= BUDGET


def test_the_search_never_sees_the_test_part(tmp_path):
    values = daily_wave(400)
    ordinary = search(tmp_path / "ordinary", values.copy())
    values[340:] = np.random.default_rng(0).normal(0, 1e6, 60)
    assert search(tmp_path / "wild", values) == ordinary


def test_an_interrupted_search_repeats_no_trial_and_ends_as_an_unbroken_one(tmp_path, steps, monkeypatch):
    unbroken, all_steps = search(tmp_path / "unbroken"), len(steps)
    write = tuning.write_atomically

    def write_then_stop(path, content):
        write(path, content)
        if len(tuning.TRIALS.validate_json(content)) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(tuning, "write_atomically", write_then_stop)
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path / "broken")
    assert search(tmp_path / "broken") == unbroken
    assert len(steps) == 2 * all_steps


def test_a_network_over_the_latency_cap_is_not_trained(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_micros_per_window", lambda predictor, _: predictor.network.embed.out_features)
    config, trials = search(tmp_path / "capped", max_micros_per_window=20)
    assert (trials[1].error, config.network.width) == (None, 16)
    with pytest.raises(RollcastError, match="takes 16 µs a window: raise max_micros_per_window"):
        search(tmp_path / "hopeless", max_micros_per_window=10)


def test_data_too_short_for_a_network_is_sent_to_train(tmp_path):
    with pytest.raises(RollcastError, match="use `rollcast train`"):
        search(tmp_path, daily_wave(60))
