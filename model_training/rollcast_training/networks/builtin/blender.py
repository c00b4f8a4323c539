"""The learned part of the built-in model: which tracks to trust, how long deviations last, and how wide the band is."""

from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn

from rollcast_core.builtin.layout import LEAD_CURVES
from rollcast_core.spec import LEVELS
from rollcast_training.networks.builtin.features import (
    DEVIATION_SPANS,
    STEP_FEATURES,
    TERMS,
    WINDOW_FEATURES,
    WindowFeatures,
)
from rollcast_training.networks.builtin.tracks import TRACKS

WEIGHTS_FILE = Path(__file__).with_suffix(".safetensors")
WIDTH = 256
HIDDEN = 64
# Activations are bounded, so that a window unlike any in the calibration set cannot overflow INT8's range.
BOUND = 4.0
_CONTROLS = (TRACKS + 1, len(DEVIATION_SPANS) + 3 + TERMS, len(LEVELS))
"""For each step ahead: the tracks' shares and a width, the weights of what is added, and the quantiles' offsets."""
_WIDEST = 3.0


class Blender(nn.Module):
    """A trunk reads the window's features once. A small head then sets the controls of each step ahead."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Linear(WINDOW_FEATURES, WIDTH),
            nn.Hardtanh(0, BOUND),
            nn.Linear(WIDTH, WIDTH),
            nn.Hardtanh(0, BOUND),
            nn.Linear(WIDTH, WIDTH),
            nn.Hardtanh(0, BOUND),
        )
        self.to_curves = nn.Linear(WIDTH, LEAD_CURVES * HIDDEN)
        self.step = nn.Linear(STEP_FEATURES, HIDDEN, bias=False)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU())
        self.controls = nn.Linear(HIDDEN, sum(_CONTROLS))
        with torch.no_grad():
            self.controls.weight.zero_()
            self.controls.bias.zero_()[-len(LEVELS) :] = 0.7 * torch.tensor(LEVELS).logit()

    @classmethod
    def pretrained(cls) -> Self:
        """Loads the weights that ship with Rollcast."""
        blender = cls()
        blender.load_state_dict(safetensors.torch.load_file(WEIGHTS_FILE))
        return blender

    def forward(self, features: WindowFeatures) -> Tensor:
        """[Q, leads, B]"""
        blend, offsets = compose(features, by_channel(self.controls, self.head(self.read(features))))
        return blend + offsets

    def read(self, features: WindowFeatures) -> Tensor:
        """The head's input, [leads * B, HIDDEN]. The trunk gives each of its units as a curve over the leads."""
        heights = self.to_curves(self.trunk(features.window)).view(-1, LEAD_CURVES, HIDDEN)
        if features.curves.ndim == 2:
            by_step = (features.curves @ heights.transpose(0, 1).flatten(1)).view(-1, HIDDEN)
        else:
            by_step = (features.curves @ heights).transpose(0, 1).flatten(0, 1)
        return torch.addmm(by_step, features.steps.flatten(1).T, self.step.weight.T)


def by_channel(layer: nn.Linear, rows: Tensor) -> Tensor:
    """The layer's output, transposed within the one matrix product."""
    return torch.addmm(layer.bias[:, None], layer.weight, rows.T)


def compose(features: WindowFeatures, controls: Tensor) -> tuple[Tensor, Tensor]:
    """The forecast's centre, [1, leads, B], and the quantiles' distances from it, [Q, leads, B]."""
    logs, weights, offsets = controls.view(sum(_CONTROLS), *features.tracks.shape[1:]).split(_CONTROLS)
    shares, width = logs.clamp(-8, 6).exp().split([TRACKS, 1])  # the bounds keep sums within half precision
    shares = shares * features.merits
    shares = shares / shares.sum(0, keepdim=True)
    blend = (shares * features.tracks).sum(0, keepdim=True)
    deviations = (shares[:, None] * features.deviations[:, :, None]).sum(0)

    # A deviation may be in proportion to the height above the floor, as a cloud's is to the sun's.
    height, usual_heights = blend - features.floor, features.heights[1::2, None] - deviations[1::2]
    in_proportion = deviations[1::2] * (height / (usual_heights.abs() + features.unit)).clamp(max=3)
    swing = (height - usual_heights[1:]).clamp(-BOUND, BOUND)
    added = weights * torch.cat([deviations, in_proportion, swing, features.terms])
    return blend + added.sum(0, keepdim=True), offsets * (width * features.unit).clamp(max=_WIDEST)
