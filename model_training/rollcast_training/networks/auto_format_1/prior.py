"""The part of this network that began as pretrained weights: which tracks to trust."""

import torch
from torch import Tensor, nn

from rollcast_core.spec import LEVELS
from rollcast_training.networks.auto_format_1.features import (
    DEVIATION_SPANS,
    LEAD_CURVES,
    STEP_FEATURES,
    TRACKS,
    WINDOW_FEATURES,
    WindowFeatures,
)

WIDTH = 256
HIDDEN = 48
CONTROLS = (TRACKS + 1, len(DEVIATION_SPANS), len(LEVELS))
"""For each step ahead: the tracks' shares and a width, how much of each deviation lasts, the quantiles' offsets."""
# Activations are bounded, so that a window unlike any in the calibration set cannot overflow INT8's range.
BOUND = 4.0
# In the window's scale. Unbounded, one wild reading would magnify the rounding of INT8 twentyfold.
_LARGEST_DEVIATION = 5.0
_WIDEST = 2.0


class Prior(nn.Module):
    """A trunk reads the window's features once. A small head then sets the controls of each step ahead."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Linear(WINDOW_FEATURES, WIDTH), nn.Hardtanh(0, BOUND), nn.Linear(WIDTH, WIDTH), nn.Hardtanh(0, BOUND)
        )
        self.to_curves = nn.Linear(WIDTH, LEAD_CURVES * HIDDEN)
        self.step = nn.Linear(STEP_FEATURES, HIDDEN, bias=False)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU())
        self.controls = nn.Linear(HIDDEN, sum(CONTROLS))

    def read(self, features: WindowFeatures) -> Tensor:
        """The head's input, [leads * B, HIDDEN]. The trunk gives each of its units as a curve over the leads."""
        heights = self.to_curves(self.trunk(features.window))
        by_curve = heights.view(-1, LEAD_CURVES, HIDDEN).transpose(0, 1).flatten(1)
        by_step = (features.curves @ by_curve).view(-1, HIDDEN)
        return torch.addmm(by_step, features.steps.flatten(1).T, self.step.weight.T)


def compose(features: WindowFeatures, controls: Tensor) -> tuple[Tensor, Tensor]:
    """The blend of the tracks, [1, leads, B], and the quantiles' distances from it, [Q, leads, B]."""
    logs, lasting, offsets = controls.view(sum(CONTROLS), len(features.curves), -1).split(CONTROLS)
    shares, width = logs.clamp(-9, 5).exp().split([TRACKS, 1])  # the bounds keep sums within half precision
    shares = shares / shares.sum(0, keepdim=True)
    deviations = (shares[:, None] * features.deviations.clamp(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)[:, :, None]).sum(
        0
    )
    blend = torch.cat([shares * features.tracks, lasting * deviations]).sum(0, keepdim=True)
    return blend, offsets * (width * features.unit).clamp(max=_WIDEST)
