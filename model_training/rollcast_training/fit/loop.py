"""The training loop that training, tuning and fine-tuning share, with its learning-rate schedule."""

import copy
import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from time import monotonic
from typing import Never

import numpy as np
import torch
from tqdm import tqdm

from rollcast_core.errors import RollcastError
from rollcast_core.spec import MEDIAN
from rollcast_training.config import FitConfig, TrainConfig
from rollcast_training.data.batches import Batch, BatchMaker
from rollcast_training.data.splits import Part
from rollcast_training.fit.history import History, ResumePoint, StopReason, Validation
from rollcast_training.fit.losses import loss
from rollcast_training.fit.trainer import Trainer, with_prefix_removed
from rollcast_training.networks.base import Network

log = logging.getLogger(__name__)

_MAX_SKIPPED = 10
_DIVERGED = 100
"""Times the first validation loss."""
_STEP_DECAYS = 4


def fit(
    network: Network,
    train: Part,
    validation: Part,
    config: TrainConfig,
    resume_point: ResumePoint | None = None,
    *,
    quiet: bool = False,
) -> History:
    """Trains in place, and leaves the network calibrated, with the weights that validated best."""
    loop = _Loop(network, train, validation, config)
    if resume_point and (saved := resume_point.load()):
        loop.resume(*saved)
    with _threads_for(network), progress_bar("training", "{elapsed}<{remaining}", loop.done, 1.0, quiet=quiet) as bar:
        while not loop.history.ending:
            loop.advance(bar)
            if resume_point:
                resume_point.save(loop.history, loop.trainer.state() | loop.best)
    if loop.history.ending == "out of time" and not quiet:
        log.warning(
            "The time budget ended training at %.0f%% of its schedule, so this run cannot be repeated exactly: "
            "raise fit.time_budget_seconds to let it finish",
            100 * loop.done,
        )
    network.load_state_dict(with_prefix_removed("best.", loop.best))
    with torch.no_grad():
        network.eval().calibrate(loop.validation)
    return loop.history


def fit_without_validation(network: Network, train: Part, config: TrainConfig, until: Validation) -> None:
    """Trains in place as far as another run had come at a validation, and keeps the moving average of the weights."""
    steps, one_step, rng = until.step, until.done / until.step, np.random.default_rng(config.seed)
    torch.manual_seed(config.seed)
    trainer = Trainer(network, train, config.fit)
    with _threads_for(network), progress_bar("refitting", "{elapsed}<{remaining}", 0, steps) as bar:
        for step in range(steps):
            done = step * one_step
            trainer.train_step(learning_rate(config, done, one_step), _average_share(network, one_step), rng, done)
            bar.update()
    network.eval().load_state_dict(trainer.average.state_dict())


def find_device(config: TrainConfig) -> torch.device:
    """Returns the device to train on, or raises `RollcastError` if a GPU was asked for and there is none."""
    if config.device == "cuda" and not torch.cuda.is_available():
        raise RollcastError("PyTorch finds no GPU: install its CUDA build, or use --device cpu")
    return torch.device("cuda" if config.device != "cpu" and torch.cuda.is_available() else "cpu")


def learning_rate(config: TrainConfig, done: float, one_step: float) -> float:
    """Returns the scheduled learning rate. `done` and `one_step` are shares of the whole run."""
    fit = config.fit
    decay = {
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "step": 0.5 ** int(done * _STEP_DECAYS),
        "constant": 1.0,
    }[fit.schedule]
    warm_up = {
        "brief": 0.05,
        "by-depth": min(4000 * config.network.layers / 6 * one_step, 0.1),
        "none": one_step,
    }[fit.warm_up]
    rate = fit.final_learning_rate + (fit.learning_rate - fit.final_learning_rate) * decay
    return rate * min((done + one_step) / warm_up, 1)


def progress_bar(name: str, measure: str, done: float, total: float, *, quiet: bool = False) -> "tqdm[Never]":
    """Returns a progress bar on stderr. If that is a log and not a terminal, the bar is seldom redrawn."""
    layout = f"{name} {{percentage:3.0f}}%|{{bar}}| {measure}{{postfix}}"
    interval = 0.5 if sys.stderr.isatty() else 10
    return tqdm(total=total, initial=done, bar_format=layout, mininterval=interval, miniters=0, disable=quiet)


def _average_share(network: Network, one_step: float) -> float:
    return min(one_step / network.averaged_share, 1)


@contextmanager
def _threads_for(network: Network) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(1 if network.is_light else usual)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


class _Loop:
    def __init__(self, network: Network, train: Part, validation: Part, config: TrainConfig) -> None:
        self._config, self._started, self.done = config, monotonic(), 0.0
        fit = config.fit
        self._steps = min(fit.max_steps, math.ceil(fit.max_epochs * len(train) / fit.batch_size))
        self.trainer = Trainer(network, train, fit)
        device = next(network.parameters()).device
        self.validation = BatchMaker(validation.thinned(fit.validation_windows), device).all(256)
        self.best = copy.deepcopy(network.state_dict(prefix="best."))
        first_loss, direction = _validate(network, self.validation, fit)
        self.history = History(
            validations=(Validation(step=0, done=0, seconds=0, loss=first_loss, direction=direction),)
        )

    def resume(self, history: History, state: dict[str, torch.Tensor]) -> None:
        last = history.validations[-1]
        log.info("Resuming the interrupted run at step %d", last.step)
        self.history, self.done, self._started = history, last.done, monotonic() - last.seconds
        self.trainer.restore(state)
        self.best = {name: state[name] for name in self.best}

    def advance(self, bar: "tqdm[Never]") -> None:
        """Learns up to the next validation, and takes it."""
        fit, validations = self._config.fit, self.history.validations
        step, losses, skipped = validations[-1].step, [], 0
        # Seeded anew, so that a resumed run draws what an unbroken one would.
        rng = np.random.default_rng([self._config.seed, step])
        torch.manual_seed(int(rng.integers(2**63)))
        until = min(len(validations) / fit.validations, 1)
        while True:
            one_step = max(self.done / max(step, 1), 1 / self._steps)
            rate = learning_rate(self._config, self.done, one_step)
            losses.append(self.trainer.train_step(rate, _average_share(self.trainer.network, one_step), rng, self.done))
            step, skipped = step + 1, skipped + 1 if math.isnan(losses[-1]) else 0
            spent = (monotonic() - self._started) / fit.time_budget_seconds
            self.done = min(max(step / self._steps, spent if fit.pace == "clock" else 0), 1)
            bar.update(self.done - bar.n)
            if self.done >= until or spent >= 1 or skipped >= _MAX_SKIPPED:
                break

        validation_loss, direction = _validate(self.trainer.average, self.validation, fit)
        applied = [value for value in losses if not math.isnan(value)]
        if skipped >= _MAX_SKIPPED or not applied or not validation_loss < _DIVERGED * max(validations[0].loss, 0.1):
            self.history = self.history.replacing(ending="diverged")
            return
        newest = Validation(
            step=step,
            done=self.done,
            seconds=monotonic() - self._started,
            learning_rate=rate,
            train_loss=fmean(applied),
            loss=validation_loss,
            direction=direction,
        )
        self.history = History(validations=(*validations, newest))
        if self.history.best is newest:
            self.best = copy.deepcopy(self.trainer.average.state_dict(prefix="best."))
        self.history = self.history.replacing(ending=self._ending(spent))
        bar.set_postfix(validation=f"{validation_loss:.4g}", best=f"{self.history.best.loss:.4g}", refresh=False)

    def _ending(self, spent: float) -> StopReason | None:
        fit = self._config.fit
        if self.done >= 1:
            return "finished"
        if self.history.stale(fit.watch_direction) >= fit.patience:
            return "no more progress"
        return "out of time" if spent >= 1 else None


@torch.no_grad()
def _validate(network: Network, batches: list[Batch], config: FitConfig) -> tuple[float, float | None]:
    """The loss, and how often the forecast lies on the right side of the last value."""
    network.eval()
    losses, hits = [], []
    for batch in batches:
        output = network(*batch.inputs)
        losses.append(float(loss(output, batch, config)))
        if not network.spec.classes:
            last = batch.inputs.history[..., -1:]
            hits.append(((output[:, :, MEDIAN] - last).sign() == (batch.future - last).sign())[batch.weights > 0])
    direction = float(torch.cat(hits).float().mean()) if sum(map(len, hits)) else None
    return fmean(losses, [len(batch.future) for batch in batches]), direction
