"""Updates a trained model on recent data, and compares the two on newer data that neither has seen."""

import copy
from dataclasses import dataclass, replace

from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.windows import Predictor
from rollcast_core.table import SeriesTable
from rollcast_training.checkpoint import Checkpoint, Trained
from rollcast_training.config import SplitConfig
from rollcast_training.data.batches import TorchPredictor
from rollcast_training.data.panel import Panel
from rollcast_training.data.splits import period, split
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.fit.loop import fit
from rollcast_training.fit.training import find_device, find_shortfall

MIN_COMPARED_WINDOWS = 24


@dataclass(frozen=True)
class Comparison:
    checkpoint: Checkpoint
    """The candidate."""
    rivals: dict[str, Backtest]
    candidate: Backtest

    @property
    def gain(self) -> float:
        """The share by which the candidate's error is lower than the best rival's."""
        error = min(rival.error() for rival in self.rivals.values())
        return 1 - self.candidate.error() / error if error else 0.0

    @property
    def is_better(self) -> bool:
        return self.gain >= self.checkpoint.config.finetune.min_gain


def finetune(checkpoint: Checkpoint, table: SeriesTable, published: Predictor | None = None) -> Comparison:
    """`published` is the model in service. After a rollback, or an update kept elsewhere, it is not the run's."""
    current, recipe = checkpoint.trained, checkpoint.config.finetune
    if current is None:
        raise RollcastError("this run is the baseline, which has no weights to update: use `rollcast train`")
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
    config = checkpoint.config.under({"fit": schedule | {"validations": min(recipe.epochs, 10)}})
    network = copy.deepcopy(current.network).to(find_device(config)).requires_grad_(False)
    for module in network.finetuned_modules():
        module.requires_grad_(True)
    fit(network, parts.train, parts.validation, config)
    candidate = replace(Trained.of(network, parts.train, parts.validation), seen_until=unseen_from)
    rivals = {"current": Backtest.of(newest, TorchPredictor(current.network))}
    if published:
        rivals["published"] = Backtest.of(newest, published)
    return Comparison(replace(checkpoint, trained=candidate), rivals, Backtest.of(newest, TorchPredictor(network)))
