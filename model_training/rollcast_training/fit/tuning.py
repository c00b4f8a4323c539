"""Searches settings in three stages. Only the training and validation parts are ever cut into windows."""

import logging
import math
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from time import monotonic
from typing import Any, Literal

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from pydantic import TypeAdapter

from rollcast_core.bundle.folders import write_atomically
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import Record
from rollcast_core.table import SeriesTable
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import TorchPredictor
from rollcast_training.data.splits import Part
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.fit.loop import fit, progress_bar
from rollcast_training.fit.trainer import Trainer
from rollcast_training.fit.training import find_shortfall, new_network, prepare, resolve, resume_point_for
from rollcast_training.networks import find_network

log = logging.getLogger(__name__)

Stage = Literal["size", "rate and dropout", "range test"]
ConfigOverrides = dict[str, Any]
"""Settings to change, shaped like a config file."""

_STAGE_ENDS: dict[Stage, float] = {"size": 0.4, "rate and dropout": 0.8, "range test": 1.0}
_LEARNING_SHARE = 0.6
"""Of a trial's time. The rest goes to setting up and scoring."""
_SCORED_WINDOWS = 256
_RANGE_STEPS = 100


class Trial(Record):
    """One brief training with some settings changed, and how it did. `trials.json` lists these."""

    stage: Stage
    changes: ConfigOverrides
    error: float | None
    """On validation windows. None if the network was over the latency cap, and so not trained."""
    micros_per_window: float
    seconds: float


TRIALS = TypeAdapter(list[Trial])


def tune(
    table: SeriesTable, options: FileOptions, config: TrainConfig, scratch: Path
) -> tuple[TrainConfig, list[Trial]]:
    """Returns the best settings, and every trial. The same call continues where an interrupted one stopped."""
    search = _Search(table, options, config, scratch)
    stages = search.sizes(), search.rates(), search.range_test()
    budget = search.config.tune.time_budget_seconds
    with progress_bar("tuning", "{n:.0f} of {total:.0f} s", min(search.spent, budget), budget) as bar:
        for stage, candidates in zip(_STAGE_ENDS, stages, strict=True):
            while search.has_time_for(stage) and (changes := next(candidates, None)) is not None:
                search.run(stage, changes)
                bar.set_postfix(stage=stage, trials=len(search.trials), refresh=False)
                bar.update(min(search.spent, budget) - bar.n)
    return config.with_overrides(search.best().changes), search.trials


class _Search:
    def __init__(self, table: SeriesTable, options: FileOptions, config: TrainConfig, scratch: Path) -> None:
        self._table, self._options, self.config = table, options, resolve(config)
        self._parts = prepare(table, options, self.config)
        if shortfall := find_shortfall(self._parts):
            raise RollcastError(f"{shortfall}: there is nothing to tune, so use `rollcast train`")
        self._is_configurable = find_network(config.model, config.task).is_configurable
        self._file = resume_point_for(scratch, self._parts, self.config).file("trials.json")
        self.trials = TRIALS.validate_json(self._file.read_bytes()) if self._file.exists() else []
        if self.trials:
            log.info("Resuming the interrupted search after %d trials", len(self.trials))
        tune = self.config.tune
        self._learning_seconds = _LEARNING_SHARE * tune.time_budget_seconds / (2 * tune.trials + 2)
        self._last_finished = monotonic()

    @property
    def spent(self) -> float:
        return sum(trial.seconds for trial in self.trials)

    def has_time_for(self, stage: Stage) -> bool:
        needed = max((trial.seconds for trial in self.trials), default=0)
        if stage == "range test":
            needed += self._learning_seconds
        return self.spent + needed <= _STAGE_ENDS[stage] * self.config.tune.time_budget_seconds

    def best(self) -> Trial:
        if trained := [trial for trial in self.trials if trial.error is not None]:
            return min(trained, key=lambda trial: trial.error or 0)
        fastest = min(trial.micros_per_window for trial in self.trials)
        raise RollcastError(f"the fastest network tried takes {fastest:.3g} µs a window: raise max_micros_per_window")

    def sizes(self) -> Iterator[ConfigOverrides]:
        """The given size first, then the others from the smallest up."""
        shape, context = self.config.network, self._parts.train.panel.spec.context
        others: list[ConfigOverrides] = []
        if self._is_configurable:
            others = [
                {"network": {"width": width, "layers": layers, "feed_forward": 2 * width}}
                for width, layers in sorted(product((32, 64, 128), (1, 2, 4)), key=lambda size: size[0] ** 2 * size[1])
                if width % shape.heads == 0 and (width, layers) != (shape.width, shape.layers)
            ]
        elif self.config.context is None:
            others = [{"context": context // divisor} for divisor in (4, 2) if context // divisor > 1]
        yield from islice([{}, *others], len(self._done("size")), self.config.tune.trials)

    def rates(self) -> Iterator[ConfigOverrides]:
        rate = self.config.fit.learning_rate
        space: dict[str, BaseDistribution] = {"fit.learning_rate": FloatDistribution(rate / 10, rate * 10, log=True)}
        if self._is_configurable:
            space["network.dropout"] = FloatDistribution(0, 0.3)
        else:
            space["fit.weight_decay"] = FloatDistribution(1e-3, 0.5, log=True)
        keys = {name: name.split(".") for name in space}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        while len(done := self._done("rate and dropout")) < self.config.tune.trials:
            sampler = optuna.samplers.TPESampler(n_startup_trials=3, seed=(self.config.seed + len(done)) % 2**32)
            study = optuna.create_study(sampler=sampler)
            for trial in done:
                tried = {name: trial.changes[section][key] for name, (section, key) in keys.items()}
                study.add_trial(optuna.trial.create_trial(params=tried, distributions=space, value=trial.error))
            changes = self.best().model_copy(deep=True).changes
            for name, value in study.ask(space).params.items():
                changes.setdefault(keys[name][0], {})[keys[name][1]] = value
            yield changes

    def range_test(self) -> Iterator[ConfigOverrides]:
        """Raises the rate a thousandfold within one short run, and tries a tenth of where the loss was lowest."""
        if self._done("range test"):
            return
        changes = self.best().changes
        config = self.config.with_overrides(changes)
        parts = prepare(self._table, self._options, config)
        trainer = Trainer(new_network(parts, config), parts.train, config.fit)
        rng, started = np.random.default_rng(config.seed), monotonic()
        rates: list[float] = []
        losses = []
        while (
            done := max(len(rates) / _RANGE_STEPS, (monotonic() - started) / self._learning_seconds)
        ) < 1 or not rates:
            rates.append(config.fit.learning_rate / 10 * 1000**done)
            losses.append(trainer.train_step(rates[-1], 1, rng))
        smoothed = np.convolve(np.pad(np.nan_to_num(losses, nan=np.inf), 2, "edge"), np.ones(5), "valid")
        yield changes | {"fit": changes.get("fit", {}) | {"learning_rate": rates[smoothed.argmin()] / 10}}

    def run(self, stage: Stage, changes: ConfigOverrides) -> None:
        brief = {"pace": "clock", "validations": 1, "validation_windows": _SCORED_WINDOWS // 4}
        config = self.config.with_overrides(changes).with_overrides(
            {"fit": brief | {"time_budget_seconds": self._learning_seconds}}
        )
        parts = prepare(self._table, self._options, config)
        network = new_network(parts, config)
        predictor, error = TorchPredictor(network), None
        micros = _micros_per_window(predictor, parts.validation)
        # Only the size decides the latency, so later stages are not at the mercy of a noisy timing.
        if stage != "size" or micros <= (config.tune.max_micros_per_window or math.inf):
            fit(network, parts.train, parts.validation, config, quiet=True)
            error = Backtest.of(parts.validation.thinned(_SCORED_WINDOWS), predictor).error()
        seconds, self._last_finished = monotonic() - self._last_finished, monotonic()
        self.trials.append(Trial(stage=stage, changes=changes, error=error, micros_per_window=micros, seconds=seconds))
        write_atomically(self._file, TRIALS.dump_json(self.trials))

    def _done(self, stage: Stage) -> list[Trial]:
        return [trial for trial in self.trials if trial.stage == stage]


def _micros_per_window(predictor: TorchPredictor, part: Part) -> float:
    inputs = Windows(part.cut(np.arange(64) % len(part))[0], part.panel.spec).inputs
    times = []
    for _ in range(2):
        started = monotonic()
        predictor(inputs)
        times.append(monotonic() - started)
    return min(times) * 1e6 / 64
