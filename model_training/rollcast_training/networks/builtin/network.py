"""The whole built-in network, from windows and a layout to quantiles."""

from torch import Tensor, nn

from rollcast_core.builtin.layout import Layout
from rollcast_training.networks.builtin.blender import Blender
from rollcast_training.networks.builtin.features import FeatureExtractor


class Builtin(nn.Module):
    """What the built-in model's graph is exported from."""

    quantised_modules = ("blender.trunk", "blender.to_curves")

    def __init__(self, blender: Blender) -> None:
        super().__init__()
        self.features, self.blender = FeatureExtractor(), blender

    def forward(self, history: Tensor, coverage: Tensor, *layout: Tensor) -> Tensor:
        """Takes [B, context] scaled windows and their coverage, [B, 1]. Returns [B, Q, leads]."""
        quantiles: Tensor = self.blender(self.features(history, coverage, Layout(*layout)))
        return quantiles.permute(2, 0, 1)
