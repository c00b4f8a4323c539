"""An encoder-only Transformer."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from rollcast_core.spec import ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.networks.sequence import SHARED_FIT, SHARED_PRESET, SequenceNetwork


class Transformer(SequenceNetwork):
    """The model `transformer`."""

    preset: ClassVar[Mapping[str, Any]] = SHARED_PRESET | {
        "features": {"scaling": "min-max"},
        "fit": SHARED_FIT | {"loss": "mse", "learning_rate": 1e-3},
    }

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config, head_hidden=config.network.width // 2)
        self.embed = nn.Linear(self.features.size, config.network.width)

    def encode(self, steps: Tensor) -> Tensor:
        encoded: Tensor = self.encoder(self.embed(steps) + self.positions)
        return encoded
