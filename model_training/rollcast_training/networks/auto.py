"""The default network: the built-in model, and what one data set can add to it.

Training adapts the built-in network, and shows its head what it cannot know: the calendar, the covariates, a ridge
regression and the window's own shape. Only the trunks are quantised, so the level of a forecast never passes through
eight bits.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_core.arrays import Floats
from rollcast_core.builtin.layout import Layout, make_layout
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import DEFAULT_BUFFER, LEVELS, ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import Batch
from rollcast_training.data.mishaps import add_mishaps
from rollcast_training.networks.base import Network, register_constants
from rollcast_training.networks.builtin.blender import BOUND, HIDDEN, Blender, by_channel, compose
from rollcast_training.networks.builtin.features import FeatureExtractor
from rollcast_training.networks.exogenous import ExogenousFeatures
from rollcast_training.networks.fits import fit_ridge, fit_trust, fit_widening

_WIDTH = 128
_STEP_WIDTH = 4
_LIGHT_OUTPUTS = 48
_NEW_LAYERS_GAIN = 3.0
"""They start from nothing, so they should learn faster than the pretrained ones."""


class Auto(Network):
    """The default forecaster: the pretrained `Blender`, with layers that learn from the user's own data."""

    quantised_modules = ("blender.trunk", "blender.to_curves", "trunk")
    extends_builtin = True
    preset: ClassVar[dict[str, Any]] = {
        "fit": {
            "max_steps": 1000,
            "batch_size": 128,
            "learning_rate": 1e-3,
            "validations": 10,
            "validation_windows": 2048,
            "patience": 4,
            "refit": True,
        }
    }
    ridge: Tensor
    widening: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        self.features, self.exogenous, self.blender = FeatureExtractor(), ExogenousFeatures(spec), Blender.pretrained()
        self.blender.trunk.append(nn.Dropout(0.1))
        layout = make_layout(spec.step, spec.context, np.arange(spec.first_lead, spec.horizon + 1))
        register_constants(self, **{name: torch.from_numpy(part) for name, part in layout._asdict().items()})
        self.leads = leads = self.exogenous.leads
        # The new layers read only so much of the window as most training windows fill.
        self.recent = min((spec.context + 1) // 2, DEFAULT_BUFFER)
        self.register_buffer("ridge", torch.zeros(self.recent, leads))
        self.register_buffer("widening", torch.eye(len(LEVELS)))
        self.trunk = nn.Sequential(
            nn.Linear(self.recent + self.exogenous.overall_features, _WIDTH),
            nn.Hardtanh(0, BOUND),
            nn.Dropout(0.2),
            nn.Linear(_WIDTH, leads * _STEP_WIDTH),
        )
        hidden = 96 if any(spec.known_channels) else 48
        self.step = nn.Sequential(nn.Linear(_STEP_WIDTH + 2 + self.exogenous.step_features, hidden), nn.ReLU())
        self.to_head = nn.Linear(hidden, HIDDEN, bias=False)
        self.corrections = nn.Linear(HIDDEN, 2)
        # At zero, so that training starts from the built-in model's own forecast.
        for weights in (self.to_head.weight, *self.corrections.parameters()):
            nn.init.zeros_(weights)

    @property
    def is_light(self) -> bool:
        return self.leads * len(self.spec.targets) <= _LIGHT_OUTPUTS

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        rows = history.flatten(0, 1)
        features = self.features(rows, coverage, Layout(*map(self.get_buffer, Layout._fields)))
        recent = rows[:, -self.recent :]
        regression = (recent @ self.ridge).clamp(-BOUND, BOUND).T
        overall, by_step = self.exogenous(calendar, covariates)
        shape = self.trunk(torch.cat([recent, overall], 1).clamp(-BOUND, BOUND)).view(-1, self.leads, _STEP_WIDTH)
        ridge = torch.stack([regression, features.against_usual(regression)], 2)
        steps = self.step(torch.cat([shape.transpose(0, 1), ridge, by_step.transpose(0, 1)], 2).flatten(0, 1))
        informed = torch.addmm(self.blender.read(features), steps, self.to_head.weight.T, alpha=_NEW_LAYERS_GAIN)
        hidden = self.blender.head(informed)

        blend, offsets = compose(features, by_channel(self.blender.controls, hidden))
        trust, shift = by_channel(self.corrections, hidden).view(2, self.leads, -1).split([1, 1])
        quantiles = blend + trust * (regression - blend) + shift * features.unit + offsets
        output: Tensor = (self.widening @ quantiles.flatten(1)).view(len(LEVELS) * self.leads, -1).T
        return output.reshape(-1, len(self.spec.targets), len(LEVELS), self.leads)

    def augment(self, frames: Frames, future: Floats, rng: np.random.Generator) -> None:
        add_mishaps(frames, self.spec, rng)

    def start_from(self, train: list[Batch], validation: list[Batch]) -> None:
        self.ridge.copy_(fit_ridge(train, validation, self.recent))
        pretrained = torch.cat([self.eval()(*batch.inputs) for batch in validation])
        self.corrections.bias[0] = fit_trust(pretrained, self.ridge, validation)

    def calibrate(self, validation: list[Batch]) -> None:
        stretch = fit_widening(torch.cat([self(*batch.inputs) for batch in validation]), validation)
        self.widening.copy_(stretch @ self.widening)

    def finetuned_modules(self) -> list[nn.Module]:
        return [self.trunk, self.step, self.to_head, self.corrections, self.blender.head, self.blender.controls]
