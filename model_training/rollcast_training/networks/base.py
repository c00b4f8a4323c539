"""The interface between a network and the code that trains and exports it."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from torch import Tensor, nn

from rollcast_core.arrays import Floats
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import Batch, InputTensors


class ParameterGroup(NamedTuple):
    """Modules that learn alike."""

    modules: list[nn.Module]
    rate: float = 1.0
    """Times the scheduled learning rate."""
    pull: float = 0.0
    """Like a weight decay, but towards the weights that training began with. It fades, and is weaker on more data."""


class Network(nn.Module):
    """The base of all networks. A subclass implements `forward`, and may override the hooks below it."""

    quantised_modules: ClassVar[tuple[str, ...]] = ("",)
    """The submodules whose matrix products run in INT8. The empty name is the whole network."""

    quantisation: ClassVar[Literal["static", "weights"]] = "static"
    """`weights` is the more exact, and the slower on small models. It takes in the whole network."""

    exports_by_tracing: ClassVar[bool] = False
    """Whether to use PyTorch's older exporter. On hundreds of small operations, its newer one takes a minute."""

    preset: ClassVar[Mapping[str, Any]] = {}
    """This model's default settings, shaped like a config file. The user's settings override them."""

    is_configurable: ClassVar[bool] = False
    """Whether the [network] and [features] settings shape it. Such a network gets the context's calendar too."""

    extends_builtin: ClassVar[bool] = False
    """Whether it starts as the built-in model. It then reads windows as that does, and must beat it to be kept."""

    averaged_share: ClassVar[float] = 0.05
    """How much of a training run the moving average of the weights spans."""

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__()
        self.spec = spec

    @property
    def is_light(self) -> bool:
        """Whether the network is so small that it trains fastest on one thread."""
        return False

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        """Takes the fields of `Inputs`, and returns scaled quantiles, [B, targets, Q, leads].

        A classifier returns probabilities, [B, classes].
        """
        raise NotImplementedError

    def describe(self, inputs: InputTensors) -> tuple[Tensor, ...]:
        """The first half of `forward`, which training cannot change, for a network that `extends_builtin`.

        Training computes it once for each window. The last axis of every tensor is the batch times the targets.
        """
        raise NotImplementedError

    def from_description(self, *description: Tensor) -> Tensor:
        """The second half of `forward`."""
        raise NotImplementedError

    def augment(self, frames: Frames, future: Floats, rng: np.random.Generator) -> None:
        """Alters a training batch in place, in the user's units, before it is scaled."""

    def start_from(self, train: list[Batch], validation: list[Batch]) -> None:
        """Sets whatever has a closed form, before the first gradient step."""

    def parameter_groups(self) -> list[ParameterGroup]:
        """Returns every module that has weights, in one group each."""
        return [ParameterGroup([self])]

    def calibrate(self, validation: list[Batch]) -> None:
        """Sets the width of the intervals, after the last gradient step."""

    def finetuned_modules(self) -> list[nn.Module]:
        """Returns the modules that fine-tuning may change. The others are frozen."""
        return [self]


def register_constants(module: nn.Module, **constants: Tensor) -> None:
    """Adds tensors that move with the module between devices, and are not saved with its weights."""
    for name, constant in constants.items():
        module.register_buffer(name, constant, persistent=False)
