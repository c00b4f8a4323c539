"""`auto` for classes: a logistic regression on the newest readings, corrected by a small network."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rollcast_core.spec import ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import Batch
from rollcast_training.networks.base import Network
from rollcast_training.networks.step_features import StepFeatures

_RECENT_STEPS = 4


class Classifier(Network):
    """The network that `auto` uses for the task `classify`."""

    quantised_modules = ("correction",)
    is_configurable = True
    preset: ClassVar[Mapping[str, Any]] = {
        "context": 32,
        "features": {"calendar": False},
        "network": {"dropout": 0.2},
        "fit": {"learning_rate": 1e-2, "max_epochs": 100},
    }
    known: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        shape = config.network
        self.features = StepFeatures(spec, config.features)
        self.register_buffer("known", torch.tensor(spec.known_channels).nonzero().flatten(), persistent=False)
        newest = self.features.size + len(self.known)
        self.linear = nn.Linear(newest, len(spec.classes))
        # Drift shifts a whole window and spares the changes within it, so the network would lean on those instead.
        self.reads_changes = not config.fit.covariate_drift
        self.correction = nn.Sequential(
            nn.Linear(newest + (2 * self.features.size if self.reads_changes else 0), shape.width),
            nn.ReLU(),
            nn.Dropout(shape.dropout),
            nn.Linear(shape.width, len(spec.classes)),
        )

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        steps = self.features(history, calendar, covariates)
        last = steps[:, -1]
        newest = torch.cat([last, covariates[..., -1].index_select(1, self.known)], 1) if len(self.known) else last
        changes = (last - steps[:, -_RECENT_STEPS:].mean(1), last - steps.mean(1)) if self.reads_changes else ()
        scores: Tensor = self.linear(newest) + self.correction(torch.cat([newest, *changes], 1))
        return scores.float().softmax(1)

    def start_from(self, train: list[Batch], validation: list[Batch]) -> None:
        self.features.start_from(train)
