"""The default network: a pretrained prior, and what one data set can add to it.

The prior blends simple forecasts of the window by how each has fared. Training adapts it, and shows its head
what synthetic series could not teach: the calendar, the covariates, a ridge regression and the window's own shape.
Only the trunks are quantised, so the level of a forecast never passes through eight bits.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_core.arrays import Floats
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import LEVELS, MEDIAN, ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import Batch
from rollcast_training.networks.auto_features import ExogenousFeatures, FeatureExtractor
from rollcast_training.networks.auto_fits import fit_ridge, fit_trust, fit_widening
from rollcast_training.networks.auto_prior import BOUND, HIDDEN, Prior, by_channel, compose
from rollcast_training.networks.base import Network

_CUT_HISTORY_SHARE = 0.1
_SHIFTED_SHARE = 0.1
_GLITCH_SHARE = 0.01
_WIDTH = 128
_STEP_WIDTH = 4
_LIGHT_OUTPUTS = 48
_NEW_LAYERS_GAIN = 3.0
"""They start from nothing, so they should learn faster than the prior."""


class Auto(Network):
    """The default forecaster: the pretrained `Prior`, with layers that learn from the user's own data."""

    quantised_modules = ("prior.trunk", "prior.to_curves", "trunk")
    preset: ClassVar[dict[str, Any]] = {
        "fit": {"max_steps": 1500, "batch_size": 128, "learning_rate": 1e-3, "validations": 15, "patience": 5}
    }
    ridge: Tensor
    widening: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        # These attribute names are part of the exported graph, and so of a bundle's version.
        self.survey, self.surroundings, self.prior = FeatureExtractor(spec), ExogenousFeatures(spec), Prior.pretrained()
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
        # At zero, so that training starts from the prior's own forecast.
        for weights in (self.to_head.weight, *self.corrections.parameters()):
            nn.init.zeros_(weights)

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
        """Adds changes of level, wild readings and short histories, which the prior would otherwise forget."""
        context, shortest = self.spec.context, self.spec.min_history
        for row in np.flatnonzero(rng.random(len(future)) < _SHIFTED_SHARE):
            frames.targets[row, :, : rng.integers(1, context)] += 2 * rng.normal() * _deviations(frames.targets[row])
        for row in np.flatnonzero(rng.random(len(future)) < _GLITCH_SHARE):
            position = context - int(context ** (rng.random() ** 2))
            frames.targets[row, :, position, None] += 10 ** rng.uniform(1, 3) * _deviations(frames.targets[row])
        for row in np.flatnonzero(rng.random(len(future)) < _CUT_HISTORY_SHARE):
            dropped = context - int(np.exp(rng.uniform(np.log(shortest), np.log(context))))
            frames.targets[row, :, :dropped] = frames.covariates[row, :, :dropped] = np.nan

    def start_from(self, train: list[Batch], validation: list[Batch]) -> None:
        self.ridge.copy_(fit_ridge(train, validation))
        priors = torch.cat([self.eval()(*batch.inputs) for batch in validation])
        self.corrections.bias[0] = fit_trust(priors, self.ridge, validation)

    def calibrate(self, validation: list[Batch]) -> None:
        """Widens each pair of quantiles until it holds its share of the validation actuals."""
        stretch = fit_widening(torch.cat([self(*batch.inputs) for batch in validation]), validation).diag()
        stretch[:, MEDIAN] += 1 - stretch.sum(1)
        self.widening.copy_(stretch @ self.widening)

    def finetuned_modules(self) -> list[nn.Module]:
        return [self.trunk, self.step, self.to_head, self.corrections, self.prior.head, self.prior.controls]


def _deviations(cells: Floats) -> Floats:
    """[targets, 1]. Unlike `nanstd`, it takes a row without readings."""
    is_read = ~np.isnan(cells)
    deviations: Floats = cells.std(1, keepdims=True, where=is_read | ~is_read.any(1, keepdims=True))
    return deviations
