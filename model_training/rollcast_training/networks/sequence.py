"""What the named networks have in common: features in, an encoder, a readout, a head."""

from typing import Any

import torch
from torch import Tensor, nn

from rollcast_core.spec import ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import Batch
from rollcast_training.networks.base import Network
from rollcast_training.networks.encoder import Encoder, position_table
from rollcast_training.networks.head import Head
from rollcast_training.networks.step_features import StepFeatures

SHARED_PRESET: dict[str, Any] = {
    "context": 96,
    "finetune": {"learning_rate": 1e-5, "epochs": 3},
    "report": {"windows": 3000},
}
SHARED_FIT: dict[str, Any] = {
    "max_epochs": 50,
    "max_steps": 100_000,
    "validations": 50,
    "validation_windows": 1024,
    "patience": 10,
    "weight_decay": 1e-5,
    "warm_up": "none",
    "time_budget_seconds": 1800,
}


class SequenceNetwork(Network):
    """The base of the named networks. A subclass implements `encode`, between the shared features and head."""

    quantised_modules = ("encoder",)
    is_configurable = True

    def __init__(self, spec: ModelSpec, config: TrainConfig, head_hidden: int | None = None) -> None:
        super().__init__(spec, config)
        self.features = StepFeatures(spec, config.features)
        self.positions = position_table(spec.context, config.network)
        self.encoder = Encoder(config.network)
        self.head = Head(spec, config, head_hidden)

    def encode(self, steps: Tensor) -> Tensor:
        """[B, context, features] to [B, steps that are read out, width]"""
        raise NotImplementedError

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        steps = self.encode(self.features(history, calendar, covariates))
        output: Tensor = self.head(steps.mean(1), calendar, covariates)
        return output

    def start_from(self, train: list[Batch], validation: list[Batch]) -> None:
        self.features.start_from(train)

    def calibrate(self, validation: list[Batch]) -> None:
        if not self.spec.classes:
            self.head.calibrate(torch.cat([self(*batch.inputs) for batch in validation]), validation)

    def finetuned_modules(self) -> list[nn.Module]:
        return [self.encoder.layers[-1], self.head]
