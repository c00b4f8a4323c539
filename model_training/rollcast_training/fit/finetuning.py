"""Updates a trained model on recent data, and compares the two on newer data that neither has seen."""

import copy
from dataclasses import dataclass, replace

from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.windows import Predictor
from rollcast_core.table import SeriesTable
from rollcast_training.checkpoint import Checkpoint, TrainedNetwork
from rollcast_training.config import SplitConfig
from rollcast_training.data.batches import TorchPredictor
from rollcast_training.data.panel import Panel
from rollcast_training.data.splits import period, split
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.fit.loop import find_device, fit
from rollcast_training.fit.training import find_shortfall

MIN_COMPARED_WINDOWS = 24


@dataclass(frozen=True)
class FinetuneResult:
    """The fine-tuned candidate, and how it and the models that it could replace did on the newest data."""

    checkpoint: Checkpoint
    """The candidate."""
    references: dict[str, Backtest]
    """The backtests of the `current` run and, if there is one, of the `published` model."""
    candidate: Backtest

    @property
    def gain(self) -> float:
        """The share by which the candidate's error is lower than that of the best reference."""
        error = min(reference.error() for reference in self.references.values())
        return 1 - self.candidate.error() / error if error else 0.0

    @property
    def is_better(self) -> bool:
        """Whether the gain reaches `finetune.min_gain`."""
        return self.gain >= self.checkpoint.config.finetune.min_gain


def finetune(checkpoint: Checkpoint, table: SeriesTable, published: Predictor | None = None) -> FinetuneResult:
    """Fine-tunes a copy of the checkpoint on the table, and backtests both on the table's newest windows.

    `published` is the model in service. After a rollback, or an update kept elsewhere, it is not the run's.
    """
    current, recipe = checkpoint.trained, checkpoint.config.finetune
    if current is None:
        raise RollcastError(
            f"this run is `{checkpoint.model_name}`, which has no weights to update: use `rollcast train`"
        )
    panel = Panel.build(table, checkpoint.spec)
    parts = split(panel, SplitConfig(ratios=recipe.ratios))
    if shortfall := find_shortfall(parts):
        raise RollcastError(f"{shortfall}: give more of the recent data")
    unseen_from = max(parts.validation.end, current.seen_until or parts.validation.end)
    newest = period(panel, unseen_from, parts.test.end).thinned(checkpoint.config.report.windows)
    if len(newest) < MIN_COMPARED_WINDOWS:
        raise RollcastError(
            f"it takes {MIN_COMPARED_WINDOWS} windows that neither model has seen to compare them, "
            f"and the file ends with {len(newest)}: run this again when there is newer data"
        )

    schedule = {"learning_rate": recipe.learning_rate, "final_learning_rate": 0, "max_epochs": recipe.epochs}
    config = checkpoint.config.with_overrides({"fit": schedule | {"validations": min(recipe.epochs, 10)}})
    network = copy.deepcopy(current.network).to(find_device(config)).requires_grad_(False)
    for module in network.finetuned_modules():
        module.requires_grad_(True)
    fit(network, parts.train, parts.validation, config)
    candidate = replace(TrainedNetwork.of(network, parts.train, parts.validation), seen_until=unseen_from)
    references = {"current": Backtest.of(newest, TorchPredictor(current.network))}
    if published:
        references["published"] = Backtest.of(newest, published)
    return FinetuneResult(
        replace(checkpoint, trained=candidate), references, Backtest.of(newest, TorchPredictor(network))
    )
