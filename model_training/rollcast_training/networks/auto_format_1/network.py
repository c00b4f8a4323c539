"""The network of a format 1 run of `auto`: a prior that blends tracks, and the layers that were trained beside it."""

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_core.arrays import Floats
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import LEVELS, ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import Batch
from rollcast_training.data.mishaps import add_mishaps
from rollcast_training.networks.auto_format_1.features import FeatureExtractor
from rollcast_training.networks.auto_format_1.prior import BOUND, HIDDEN, Prior, compose
from rollcast_training.networks.base import Network
from rollcast_training.networks.builtin.blender import by_channel
from rollcast_training.networks.exogenous import ExogenousFeatures
from rollcast_training.networks.fits import fit_widening

_WIDTH = 128
_STEP_WIDTH = 4
_LIGHT_OUTPUTS = 48
_NEW_LAYERS_GAIN = 3.0


class AutoFormat1(Network):
    """Its weights always come from a stored run."""

    quantised_modules = ("prior.trunk", "prior.to_curves", "trunk")
    ridge: Tensor
    widening: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        self.survey, self.surroundings, self.prior = FeatureExtractor(spec), ExogenousFeatures(spec), Prior()
        self.prior.trunk.append(nn.Dropout(0.15))
        self.leads = leads = self.surroundings.leads
        self.register_buffer("ridge", torch.zeros(spec.context, leads))
        self.register_buffer("widening", torch.eye(len(LEVELS)))
        self.trunk = nn.Sequential(
            nn.Linear(spec.context + self.surroundings.overall_features, _WIDTH),
            nn.Hardtanh(0, BOUND),
            nn.Dropout(0.2),
            nn.Linear(_WIDTH, leads * _STEP_WIDTH),
        )
        hidden = 96 if any(spec.known_channels) else 48
        self.step = nn.Sequential(nn.Linear(_STEP_WIDTH + 2 + self.surroundings.step_features, hidden), nn.ReLU())
        self.to_head = nn.Linear(hidden, HIDDEN, bias=False)
        self.corrections = nn.Linear(HIDDEN, 2)

    @property
    def is_light(self) -> bool:
        return self.leads * len(self.spec.targets) <= _LIGHT_OUTPUTS

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        rows = history.flatten(0, 1)
        features, regression = self.survey(rows, coverage), (rows @ self.ridge).clamp(-BOUND, BOUND).T
        overall, by_step = self.surroundings(calendar, covariates)
        shape = self.trunk(torch.cat([rows, overall], 1).clamp(-BOUND, BOUND)).view(-1, self.leads, _STEP_WIDTH)
        ridge = torch.stack([regression, features.against_usual(regression)], 2)
        steps = self.step(torch.cat([shape.transpose(0, 1), ridge, by_step.transpose(0, 1)], 2).flatten(0, 1))
        informed = torch.addmm(self.prior.read(features), steps, self.to_head.weight.T, alpha=_NEW_LAYERS_GAIN)
        hidden = self.prior.head(informed)

        blend, offsets = compose(features, by_channel(self.prior.controls, hidden))
        trust, shift = by_channel(self.corrections, hidden).view(2, self.leads, -1).split([1, 1])
        quantiles = blend + trust * (regression - blend) + shift * features.unit + offsets
        output: Tensor = (self.widening @ quantiles.flatten(1)).view(len(LEVELS) * self.leads, -1).T
        return output.reshape(-1, len(self.spec.targets), len(LEVELS), self.leads)

    def augment(self, frames: Frames, future: Floats, rng: np.random.Generator) -> None:
        add_mishaps(frames, self.spec, rng)

    def calibrate(self, validation: list[Batch]) -> None:
        stretch = fit_widening(torch.cat([self(*batch.inputs) for batch in validation]), validation)
        self.widening.copy_(stretch @ self.widening)

    def finetuned_modules(self) -> list[nn.Module]:
        return [self.trunk, self.step, self.to_head, self.corrections, self.prior.head, self.prior.controls]
