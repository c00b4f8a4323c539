"""A training run, from a table to a checkpoint and its scores."""

import copy
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from rollcast_core.bundle.folders import checksum
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.table import SeriesTable
from rollcast_training.checkpoint import Checkpoint, TrainedNetwork
from rollcast_training.config import FeatureConfig, NetworkConfig, TrainConfig
from rollcast_training.data.batches import BatchMaker, TorchPredictor
from rollcast_training.data.panel import Panel
from rollcast_training.data.planning import builtin_alone, fitted, plan
from rollcast_training.data.splits import Parts, split, split_every_series
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.evaluation.comparison import Comparison, score_references
from rollcast_training.evaluation.scores import HIDDEN_SHARE, ClassScores, Scores, score
from rollcast_training.fit.history import History, ResumePoint
from rollcast_training.fit.loop import find_device, fit
from rollcast_training.fit.refitting import refit
from rollcast_training.networks import find_network
from rollcast_training.networks.base import Network

log = logging.getLogger(__name__)

MIN_TRAIN_WINDOWS = 100
_START_WINDOWS = 16_384
_COMPARED_WINDOWS = 1024
_ROUNDING = 1e-3
"""A smaller share of the built-in model's loss is no gain: an untrained network differs from it by so much."""
_DRIFT = 2.0
_NEAR_TIE = 0.01
"""A share of wrong labels."""


@dataclass(frozen=True)
class TrainingResult:
    """What `train` returns: the checkpoint, the data's parts and the history. Scores are computed on first use."""

    checkpoint: Checkpoint
    parts: Parts
    history: History
    scored_network: Network | None = None
    """The network as it was before any refit, which has not seen the test part."""

    @cached_property
    def backtests(self) -> dict[str, Backtest]:
        """A backtest of each part that has windows, by the part's name."""
        most = self.checkpoint.config.report.windows
        every = split_every_series(self.parts.train.panel, self.checkpoint.config.split)
        parts = {name: part.thinned(most) for name, part in every._asdict().items() if len(part)}
        return {name: Backtest.of(part, self.predictor) for name, part in parts.items()}

    @cached_property
    def scores(self) -> dict[str, Scores | ClassScores]:
        """The scores of each backtest, by the part's name."""
        return {
            name: score(backtest, self.parts.train.end, self._with_hidden_inputs(backtest))
            for name, backtest in self.backtests.items()
        }

    @cached_property
    def comparison(self) -> Comparison | None:
        """The model beside what needs no training, on some windows of the newest part. None for a classifier."""
        if self.checkpoint.spec.classes or not self.backtests:
            return None
        name, backtest = list(self.backtests.items())[-1]
        part, end = backtest.part.thinned(_COMPARED_WINDOWS), self.parts.train.end
        model = score(Backtest.of(part, self.predictor), end)
        assert isinstance(model, Scores)
        return Comparison(name, model, score_references(part, end))

    @property
    def predictor(self) -> TorchPredictor | None:
        """The network that is scored, or None if the run is the built-in model."""
        return TorchPredictor(self.scored_network) if self.scored_network else None

    @property
    def was_refitted(self) -> bool:
        """Whether the network that is saved has learned from the validation and test parts too."""
        return bool(self.checkpoint.trained and self.checkpoint.trained.network is not self.scored_network)

    def _with_hidden_inputs(self, backtest: Backtest) -> Backtest | None:
        return Backtest.of(backtest.part, self.predictor, HIDDEN_SHARE) if self.predictor else None


def train(table: SeriesTable, options: FileOptions, config: TrainConfig, scratch: Path | None = None) -> TrainingResult:
    """Trains a model on a table. If the data is too short, or `auto` gains nothing, the result is the built-in model.

    Args:
        table: The series, as `read_file` gives them.
        options: How the file was read. They name the targets and features, and are stored with the model.
        config: The settings. Whatever is not set comes from the model's preset.
        scratch: A folder to save progress in. With it, the same call continues where an interrupted one stopped.

    Raises:
        RollcastError: The settings do not fit the data or each other, or there is too little data even for the
            baseline.
    """
    config = resolve(config)
    parts = prepare(table, options, config)
    if note := parts.train.panel.note:
        log.warning("Note: %s", note)
    if shortfall := find_shortfall(parts):
        if config.task == "classify":
            raise RollcastError(f"{shortfall}: bring more rows")
        log.warning("%s: this run is the built-in model", shortfall)
        return _builtin_run(table, parts, options, config, History())

    if config.task == "classify" and config.fit.covariate_drift is None:
        return _train_with_drift_unless_it_hurts(parts, options, config, scratch)
    network = new_network(parts, config)
    untrained = copy.deepcopy(network)
    run = _train(network, parts, options, config, scratch)
    if network.extends_builtin and _loses_to_builtin(run):
        return _builtin_run(table, parts, options, config, run.history)
    if config.fit.refit and run.history.best.step and run.history.ending != "diverged":
        trained = refit(untrained, network, parts, config, run.history)
        return replace(run, checkpoint=replace(run.checkpoint, trained=trained))
    return run


def _builtin_run(
    table: SeriesTable, parts: Parts, options: FileOptions, config: TrainConfig, history: History
) -> TrainingResult:
    spec = builtin_alone(parts.train.panel.spec)
    return TrainingResult(
        Checkpoint(spec, options, config, None), split(Panel.build(table, spec), config.split), history
    )


def _loses_to_builtin(run: TrainingResult) -> bool:
    """The network starts as the built-in one, but in service that also chooses each window's length and cycle."""
    if run.checkpoint.config.context or run.history.ending == "diverged":  # these ask for a network, or for a remedy
        return False
    part = run.parts.validation.thinned(_COMPARED_WINDOWS)
    own, builtin = (backtest.loss() for backtest in (Backtest.of(part, run.predictor), Backtest.of_builtin(part)))
    return own >= builtin * (1 - _ROUNDING)


def _train_with_drift_unless_it_hurts(
    parts: Parts, options: FileOptions, config: TrainConfig, scratch: Path | None
) -> TrainingResult:
    """Drift can blur narrow classes. It wins a near tie, as validation lies too close to training to show its gain."""

    def attempt(drift: float) -> tuple[TrainingResult, float]:
        changes = {"covariate_drift": drift, "time_budget_seconds": config.fit.time_budget_seconds / 2}
        own = config.with_overrides({"fit": changes})
        run = _train(new_network(parts, own), parts, options, own, scratch)
        validation = Backtest.of(parts.validation.thinned(config.fit.validation_windows), run.predictor)
        return run, float((validation.point != validation.actual).mean())

    with_drift, error_with = attempt(_DRIFT)
    if error_with <= _NEAR_TIE:
        return with_drift
    without, error_without = attempt(0)
    return with_drift if error_with <= error_without + _NEAR_TIE else without


def _train(
    network: Network, parts: Parts, options: FileOptions, config: TrainConfig, scratch: Path | None
) -> TrainingResult:
    resume_point = resume_point_for(scratch, parts, config) if scratch else None
    seconds = config.fit.time_budget_seconds / (2 if config.fit.refit else 1)  # a refit takes as long again
    budgeted = config.with_overrides({"fit": {"time_budget_seconds": seconds}})
    history = fit(network, parts.train, parts.validation, budgeted, resume_point)
    trained = TrainedNetwork.of(network, parts.train, parts.validation)
    return TrainingResult(Checkpoint(network.spec, options, config, trained), parts, history, network)


def resolve(config: TrainConfig) -> TrainConfig:
    """Completes the settings from their model's preset, and checks them against the task."""
    network_type, classifies = find_network(config.model, config.task), config.task == "classify"
    if "loss" in config.fit.model_fields_set and classifies != (config.fit.loss == "cross-entropy"):
        raise RollcastError(f"the loss {config.fit.loss} does not fit the task {config.task}: leave fit.loss out")
    features = config.features.replacing(scaling="window")
    if not network_type.is_configurable and (features, config.network) != (FeatureConfig(), NetworkConfig()):
        raise RollcastError(
            f"{config.model} has its own shape and features: leave out [network], and all of [features] but scaling, "
            "or choose another --model"
        )
    config = config.over(network_type.preset)
    return config.with_overrides({"fit": {"loss": "cross-entropy"}}) if classifies else config


def prepare(table: SeriesTable, options: FileOptions, config: TrainConfig) -> Parts:
    """Plans the model's spec, splits the table by time, and fits the scales on the training part."""
    network_type = find_network(config.model, config.task)
    spec = plan(table, options, config, network_type.extends_builtin)
    spec = spec.replacing(past_calendar=network_type.is_configurable)
    parts = split(Panel.build(table, spec), config.split)
    return parts if find_shortfall(parts) else fitted(parts, table, config.features)


def find_shortfall(parts: Parts) -> str | None:
    """Returns a message if the parts have too few windows to train a network, and otherwise None."""
    if len(parts.train) >= MIN_TRAIN_WINDOWS and len(parts.validation):
        return None
    spec = parts.train.panel.spec
    return (
        f"too short for a network, which takes {MIN_TRAIN_WINDOWS} training windows and 1 to validate on "
        f"(there are {len(parts.train)} and {len(parts.validation)} "
        f"that hold {spec.min_history} or more readings in their {spec.context} steps)"
    )


def new_network(parts: Parts, config: TrainConfig) -> Network:
    """Builds the seeded network on its device, and initialises it from the data."""
    device = find_device(config)
    torch.manual_seed(config.seed)
    network = find_network(config.model, config.task)(parts.train.panel.spec, config).to(device)
    samples = parts.train.thinned(_START_WINDOWS), parts.validation.thinned(config.fit.validation_windows)
    with torch.no_grad():
        network.start_from(*(BatchMaker(part, device).all() for part in samples))
    return network


def resume_point_for(scratch: Path, parts: Parts, config: TrainConfig) -> ResumePoint:
    """Returns the resume point in `scratch` that belongs to this data and these settings."""
    panel = parts.train.panel
    settings = (panel.spec.model_dump_json() + config.model_dump_json()).encode()
    return ResumePoint(scratch, checksum(settings + panel.cells.tobytes() + panel.axis.tobytes())[:16])
