"""A Transformer encoder and a bidirectional GRU that read the same embedded features side by side."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rollcast_core.spec import ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.networks.sequence import SHARED_FIT, SHARED_PRESET, SequenceNetwork

_FEATURE_WIDTH = 8


class FeatureEmbeddings(nn.Module):
    """A linear map of each feature's own, normalised."""

    def __init__(self, features: int, dropout: float) -> None:
        super().__init__()
        # A bias larger than the weight keeps the layer norm from reducing a feature to its sign.
        self.weight = nn.Parameter(0.5 * torch.randn(features, _FEATURE_WIDTH))
        self.bias = nn.Parameter(torch.randn(features, _FEATURE_WIDTH))
        self.finish = nn.Sequential(nn.LayerNorm(_FEATURE_WIDTH), nn.Dropout(dropout), nn.Flatten(2))

    def forward(self, steps: Tensor) -> Tensor:
        embedded: Tensor = self.finish(steps[..., None] * self.weight + self.bias)
        return embedded


class TransformerBiGru(SequenceNetwork):
    """The model `transformer-bigru`."""

    preset: ClassVar[Mapping[str, Any]] = SHARED_PRESET | {
        "features": {"scaling": "standard"},
        "network": {"positions": "learned"},
        "fit": SHARED_FIT | {"loss": "huber", "learning_rate": 1e-4, "final_learning_rate": 1e-6, "batch_size": 64},
    }

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        shape, features = config.network, self.features.size
        self.embed = nn.Sequential(
            FeatureEmbeddings(features, shape.dropout), nn.Linear(features * _FEATURE_WIDTH, shape.width)
        )
        self.gru = nn.GRU(shape.width, shape.width // 2, batch_first=True, bidirectional=True) if shape.bigru else None
        self.fuse = nn.Sequential(
            nn.Linear(shape.width * (1 + shape.bigru), shape.width), nn.ReLU(), nn.Dropout(shape.dropout)
        )

    def encode(self, steps: Tensor) -> Tensor:
        steps = self.embed(steps) + self.positions
        branches = [self.encoder(steps), *([self.gru(steps)[0][:, self.encoder.read_out]] if self.gru else [])]
        fused: Tensor = self.fuse(torch.cat(branches, 2))
        return fused
