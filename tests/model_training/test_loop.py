"""Losses, schedules, clipping, stopping and resuming."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch

from rollcast_core.file_options import FileOptions
from rollcast_core.spec import LEVELS
from rollcast_training.config import FitConfig, TrainConfig
from rollcast_training.data.batches import Targets
from rollcast_training.fit.history import History, ResumePoint, Validation
from rollcast_training.fit.loop import fit, learning_rate
from rollcast_training.fit.losses import loss
from rollcast_training.fit.trainer import Trainer
from rollcast_training.fit.training import train
from tests.model_training.tiny import NAMED, VALUE, table_of, tiny, trained, untrained
from tests.series import daily_wave


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def batch_of(future, weights=None):
    future = torch.tensor(future, dtype=torch.float32).view(1, 1, -1)
    return Targets(future, torch.ones_like(future) if weights is None else torch.tensor(weights).view(1, 1, -1))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("mse", (0.04 + 4) / 2), ("mae", 1.1), ("huber", (0.04 + 1.75) / 2), ("pinball", 1.1 * np.mean(LEVELS))],
)
def test_a_loss_equals_its_formula(name, expected):
    assert loss(torch.zeros(1, 1, 7, 2), batch_of([0.2, 2]), FitConfig(loss=name)) == pytest.approx(expected)


def test_the_pinball_loss_is_lowest_at_the_true_quantiles():
    future = np.linspace(0, 1, 101)
    quantiles = torch.tensor(LEVELS).view(1, 1, 7, 1).requires_grad_()
    loss(quantiles, batch_of(future), FitConfig()).backward()
    assert quantiles.grad.abs().max() < 0.002


def test_the_three_scale_loss_adds_key_steps_and_the_moving_average():
    errors = np.random.default_rng(0).normal(size=24)
    scales = errors, errors[[0, 5, 11, 23]], np.convolve(errors, np.ones(3) / 3, "valid")
    expected = np.dot([1, 0.3, 0.2], [np.mean(scale**2) for scale in scales])
    assert loss(torch.zeros(1, 1, 7, 24), batch_of(errors), FitConfig(loss="three-scale")) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["pinball", "mse", "mae", "huber", "three-scale"])
def test_a_step_with_no_reading_costs_nothing(name):
    assert loss(torch.zeros(1, 1, 7, 3), batch_of([0, 99, 0], [1.0, 0, 1]), FitConfig(loss=name)) == 0


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"schedule": "cosine", "final_learning_rate": 0.2}, {0: 1, 0.5: 0.6, 1: 0.2}),
        ({"schedule": "step"}, {0.2: 1, 0.3: 0.5, 0.9: 0.125}),
        ({"schedule": "constant", "warm_up": "brief"}, {0.025: 0.5, 0.05: 1, 1: 1}),
    ],
)
def test_the_learning_rate_follows_its_schedule(settings, rates):
    config = TrainConfig(fit={"learning_rate": 1, "warm_up": "none"} | settings)
    assert {done: learning_rate(config, done, 1e-9) for done in rates} == pytest.approx(rates)


@pytest.mark.parametrize(("steps", "warm_steps"), [(100_000, 2000), (5000, 500)])
def test_warm_up_grows_with_depth_up_to_a_tenth_of_the_run(steps, warm_steps):
    config = TrainConfig(network={"layers": 3}, fit={"learning_rate": 1, "schedule": "constant", "warm_up": "by-depth"})
    assert learning_rate(config, 0, 1 / steps) == pytest.approx(1 / warm_steps)


@pytest.mark.parametrize(("clipping", "limit"), [("fixed", 1e-3), ("adaptive", 1.5 * 2e-3)])
def test_gradients_are_clipped_to_a_fixed_norm_or_by_the_last_100(clipping, limit):
    network, parts, config = untrained(fit={"clipping": clipping, "clip_norm": 1e-3})
    trainer = Trainer(network, parts.train, config.fit)
    trainer.norms.extend([50.0] * 20 + [2e-3] * 100)
    trainer.train_step(1e-3, 1, np.random.default_rng(0))
    assert torch.cat([one.grad.flatten() for one in network.parameters()]).norm() == pytest.approx(limit, rel=1e-3)


def test_a_step_that_is_not_finite_is_never_applied():
    network, parts, config = untrained()
    before, trainer = copy.deepcopy(network), Trainer(network, parts.train, config.fit)
    network.embed.weight.register_hook(lambda gradient: gradient * math.inf)
    assert math.isnan(trainer.train_step(1e-3, 1, np.random.default_rng(0)))
    assert same_weights(network, before)


def test_the_moving_average_follows_the_weights():
    network, parts, config = untrained()
    before, trainer = network.embed.weight.clone(), Trainer(network, parts.train, config.fit)
    trainer.train_step(0.1, 0.25, np.random.default_rng(0))
    torch.testing.assert_close(trainer.average.embed.weight, 0.75 * before + 0.25 * network.embed.weight)


@pytest.mark.parametrize(
    "setting", [{"label_noise": 0.3}, {"covariate_drift": 0.5}, {"mixed_precision": True}, {"weight_decay": 0.5}]
)
def test_a_setting_of_the_fit_changes_what_is_learned(setting):
    job = "transformer", table_of(past=daily_wave(400, seed=1)), FileOptions(feature=("past",))
    usual, changed = (trained(*job, fit=fit, network={"dropout": 0}) for fit in ({}, setting))
    assert changed.history.ending == "finished"
    assert changed.history.validations[-1].train_loss != usual.history.validations[-1].train_loss


@pytest.mark.parametrize(("early_swing", "chosen"), [(1, 2), (4, 0)])
def test_a_classifier_keeps_sensor_drift_unless_it_blurs_the_classes(early_swing, chosen):
    level = np.tile([-1, -1, 0, 1, 1], 21).repeat(20) * np.where(np.arange(2100) < 300, early_swing, 1.0)
    table = table_of(np.sign(level), sensor=level)
    options = FileOptions(target=("label",), feature=("sensor",))
    run = trained("auto", table, options, task="classify", horizon=0, fit={"max_steps": 200, "learning_rate": 0.05})
    assert run.checkpoint.config.fit.covariate_drift == chosen
    assert run.scores["test"].accuracy > 0.9


def test_a_classifier_does_without_drift_where_the_label_lies_in_a_change():
    level = np.random.default_rng(0).normal(size=600).cumsum()
    table = table_of((level > np.convolve(level, np.ones(4) / 4)[:600]) * 1.0, sensor=level)
    options = FileOptions(target=("label",), feature=("sensor",))
    run = trained("auto", table, options, task="classify", horizon=0, fit={"max_steps": 200, "learning_rate": 0.05})
    assert run.checkpoint.config.fit.covariate_drift == 0
    assert run.scores["validation"].accuracy > 0.8


@pytest.mark.slow
def test_the_default_classifier_learns_narrow_classes():
    level = np.random.default_rng(0).normal(size=4000)
    table = table_of(np.digitize(level, [-0.8, -0.3, 0.3, 0.8]) * 1.0, sensor=level)
    run = train(table, FileOptions(target=("label",), feature=("sensor",)), TrainConfig(task="classify"))
    assert run.scores["test"].accuracy > 0.95


@pytest.mark.parametrize("model", NAMED)
def test_each_named_network_learns_a_daily_wave(model):
    run = trained(model, fit={"max_steps": 100, "learning_rate": 1e-2}, network={"dropout": 0})
    assert run.scores["test"].mae < 3  # the mean is off by 6.4


@pytest.mark.parametrize("model", ["transformer", "lstm-transformer"])
def test_the_same_seed_gives_the_same_metrics(model):
    first, again, other = (trained(model, seed=seed).scores for seed in (1, 1, 2))
    assert first == again
    assert first["test"].mae != other["test"].mae


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A run that was stopped after its second validation."""
    config = tiny("lstm-transformer", fit={"max_steps": 16, "validations": 4, "label_noise": 0.1})
    save = ResumePoint.save

    def save_then_stop(self, history, state):
        save(self, history, state)
        if history.validations[-1].step == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ResumePoint, "save", save_then_stop)
        with pytest.raises(KeyboardInterrupt):
            train(table_of(), VALUE, config, tmp_path)
    return config


def test_an_interrupted_run_goes_on_to_the_weights_of_an_unbroken_one(interrupted, tmp_path, caplog):
    with caplog.at_level("INFO", "rollcast_training"):
        resumed = train(table_of(), VALUE, interrupted, tmp_path)
    assert "Resuming the interrupted run at step 8" in caplog.text
    unbroken = train(table_of(), VALUE, interrupted)
    assert same_weights(resumed.checkpoint.trained.network, unbroken.checkpoint.trained.network)


def test_a_run_on_other_data_or_settings_starts_afresh(interrupted, tmp_path, caplog):
    with caplog.at_level("INFO", "rollcast_training"):
        train(table_of(daily_wave(400, seed=1)), VALUE, interrupted, tmp_path)
        train(table_of(), VALUE, interrupted.with_overrides({"seed": 1}), tmp_path)
    assert "Resuming" not in caplog.text


def test_a_damaged_resume_point_is_passed_over(interrupted, tmp_path, caplog):
    [file] = tmp_path.glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-1])
    assert train(table_of(), VALUE, interrupted, tmp_path).history.ending == "finished"
    assert "is damaged, so training starts afresh" in caplog.text


def test_a_run_that_diverges_midway_keeps_its_best_weights(monkeypatch):
    monkeypatch.setattr("rollcast_training.fit.loop.learning_rate", lambda _, done, step: 5e-3 if done < 0.5 else 1e6)
    network, parts, config = untrained(fit={"max_steps": 40, "validations": 4})
    history = fit(network, parts.train, parts.validation, config)
    assert (history.ending, history.best.step) == ("diverged", 20)
    assert fit(network, parts.train, parts.validation, config).validations[0].loss == history.best.loss


def test_a_run_stops_when_validation_makes_no_more_progress():
    run = trained(fit={"max_steps": 100, "validations": 50, "patience": 3, "learning_rate": 1e-30})
    assert (run.history.ending, run.history.validations[-1].step) == ("no more progress", 6)


def test_a_new_best_direction_accuracy_can_keep_a_run_going():
    taken = [(1.0, 0.5), (0.5, 0.6), (0.7, 0.6), (0.8, 0.7), (0.9, 0.6)]
    validations = [
        Validation(step=step, done=0, seconds=0, loss=loss, direction=direction)
        for step, (loss, direction) in enumerate(taken)
    ]
    history = History(validations=validations)
    assert (history.stale(watch_direction=False), history.stale(watch_direction=True)) == (3, 1)


@pytest.mark.parametrize(("pace", "ending"), [("steps", "out of time"), ("clock", "finished")])
def test_the_time_budget_ends_a_run_or_sets_its_pace(pace, ending, monkeypatch, caplog):
    monkeypatch.setattr("rollcast_training.fit.loop.monotonic", itertools.count().__next__)
    history = trained(fit={"max_steps": 500, "time_budget_seconds": 20, "pace": pace}).history
    assert history.ending == ending
    assert 15 < history.validations[-1].step <= 20
    assert ("raise fit.time_budget_seconds" in caplog.text) == (pace == "steps")
