"""A training run, from a table to a checkpoint and its scores."""

import logging
from dataclasses import dataclass, replace

import torch

from forecast_core.errors import RollcastError
from forecast_core.file_options import FileOptions
from forecast_core.spec import DEFAULT_BUFFER
from forecast_core.table import SeriesTable
from model_training.batches import TorchPredictor
from model_training.checkpoint import Checkpoint, Sample, Trained
from model_training.config import TrainConfig
from model_training.evaluation import Scores, evaluate
from model_training.loop import fit
from model_training.networks import find_network
from model_training.panel import Panel
from model_training.planning import plan, with_fitted_covariates
from model_training.splits import Parts, split

log = logging.getLogger(__name__)

MIN_TRAIN_WINDOWS = 100
_CALIBRATION_WINDOWS = 512
_PARITY_WINDOWS = 1024


@dataclass(frozen=True)
class Run:
    checkpoint: Checkpoint
    scores: dict[str, Scores]
    """By the name of the part."""


def train(table: SeriesTable, options: FileOptions, config: TrainConfig) -> Run:
    network_type, device = find_network(config.model), _find_device(config)
    config = config.over(network_type.preset)
    panel = Panel.build(table, plan(table, options, config))
    parts = split(panel, config.split)
    if len(parts.train) < MIN_TRAIN_WINDOWS or not len(parts.validation):
        log.warning(
            "too short for a network, which takes %d training windows (there are %d): this run is the baseline",
            MIN_TRAIN_WINDOWS,
            len(parts.train),
        )
        spec = panel.spec.replacing(context=DEFAULT_BUFFER, min_history=1, covariates=(), holidays=None)
        parts = split(Panel.build(table, spec), config.split)
        return Run(Checkpoint(spec, options, config, None), _score(parts, None))

    spec = with_fitted_covariates(panel.spec, table, parts.train)
    panel = replace(panel, spec=spec)
    parts = Parts(*(replace(part, panel=panel) for part in parts))
    torch.manual_seed(config.seed)
    network = network_type(spec, config).to(device)
    fit(network, parts, config.fit, config.seed)
    scores = _score(parts, TorchPredictor(network))
    samples = Sample.of(parts.train, _CALIBRATION_WINDOWS), Sample.of(parts.validation, _PARITY_WINDOWS)
    return Run(Checkpoint(spec, options, config, Trained(network.cpu(), *samples)), scores)


def _score(parts: Parts, network: TorchPredictor | None) -> dict[str, Scores]:
    return {name: scores for name, part in parts._asdict().items() if (scores := evaluate(part, network))}


def _find_device(config: TrainConfig) -> torch.device:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise RollcastError("PyTorch finds no GPU: install its CUDA build, or use --device cpu")
    return torch.device("cuda" if config.device != "cpu" and torch.cuda.is_available() else "cpu")
