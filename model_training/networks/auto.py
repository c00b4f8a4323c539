"""The default network: a pretrained prior, and what one data set can add to it.

The prior blends simple forecasts of the window by how each has fared. Training leaves its trunk alone, which keeps
what it knows of spikes and shifts, and adapts its head, which also gets to see the calendar, the covariates and a
ridge regression. Only the trunks are quantised, so the level of a forecast never passes through eight bits.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from forecast_core.arrays import Floats
from forecast_core.frames import Frames
from forecast_core.spec import LEVELS, MEDIAN, ModelSpec
from model_training.batches import Batch
from model_training.config import TrainConfig
from model_training.networks.auto_fits import fit_ridge, fit_widening
from model_training.networks.auto_prior import BOUND, HIDDEN, Prior, by_channel, compose
from model_training.networks.auto_surroundings import Surroundings
from model_training.networks.auto_survey import Survey
from model_training.networks.base import Network

_CUT_HISTORY_SHARE = 0.1
_SHIFTED_SHARE = 0.1
_WIDTH = 128
_STEP_WIDTH = 4


class Auto(Network):
    quantised_modules = ("prior.trunk", "prior.to_curves", "trunk")
    preset: ClassVar[dict[str, Any]] = {"fit": {"max_steps": 1500, "batch_size": 128}}
    ridge: Tensor
    widening: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        self.survey, self.surroundings, self.prior = Survey(spec), Surroundings(spec), Prior.pretrained()
        self.prior.trunk.requires_grad_(False)
        self.prior.to_curves.requires_grad_(False)
        self.leads = leads = self.surroundings.leads
        self.register_buffer("ridge", torch.zeros(spec.context, leads))
        self.register_buffer("widening", torch.eye(len(LEVELS)))
        self.trunk = nn.Sequential(
            nn.Linear(spec.context + self.surroundings.overall_features, _WIDTH),
            nn.Hardtanh(0, BOUND),
            nn.Dropout(0.2),
            nn.Linear(_WIDTH, leads * _STEP_WIDTH),
        )
        self.step = nn.Linear(_STEP_WIDTH + 1 + self.surroundings.step_features, HIDDEN, bias=False)
        self.corrections = nn.Linear(HIDDEN, 2)
        # At zero, so that training starts from the prior's own forecast.
        for weights in (self.step.weight, *self.corrections.parameters()):
            nn.init.zeros_(weights)

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        rows = history.flatten(0, 1)
        findings, regression = self.survey(rows, coverage), rows @ self.ridge
        overall, by_step = self.surroundings(calendar, covariates)
        own = self.trunk(torch.cat([rows, overall], 1).clamp(-BOUND, BOUND)).view(-1, self.leads, _STEP_WIDTH)
        steps = torch.cat([own, regression[..., None].clamp(-BOUND, BOUND), by_step], 2).transpose(0, 1).flatten(0, 1)
        hidden = self.prior.head(torch.addmm(self.prior.read(findings), steps, self.step.weight.T))

        blend, offsets = compose(findings, by_channel(self.prior.controls, hidden))
        trust, shift = by_channel(self.corrections, hidden).view(2, self.leads, -1).split(1)
        quantiles = blend + trust * (regression.T - blend) + shift * findings.unit + offsets
        output = (self.widening @ quantiles.flatten(1)).view(len(LEVELS) * self.leads, -1).T
        return output.reshape(-1, len(self.spec.targets), len(LEVELS), self.leads)

    def augment(self, frames: Frames, future: Floats, rng: np.random.Generator) -> None:
        """Cuts some histories short, as those of new series will be, and gives some a lasting change of level."""
        context, shortest = self.spec.context, self.spec.min_history
        for row in np.flatnonzero(rng.random(len(future)) < _SHIFTED_SHARE):
            before = frames.targets[row, :, : rng.integers(1, context)]
            known = frames.targets[row][np.isfinite(frames.targets[row])]
            if len(known):
                before += 2 * rng.normal() * np.nan_to_num(frames.targets[row], nan=known.mean()).std(1, keepdims=True)
        for row in np.flatnonzero(rng.random(len(future)) < _CUT_HISTORY_SHARE):
            dropped = context - int(np.exp(rng.uniform(np.log(shortest), np.log(context))))
            frames.targets[row, :, :dropped] = frames.covariates[row, :, :dropped] = np.nan

    def start_from(self, train: list[Batch], validation: list[Batch]) -> None:
        self.ridge.copy_(fit_ridge(train, validation))

    def calibrate(self, validation: list[Batch]) -> None:
        """Widens each pair of quantiles until it holds its share of the validation actuals."""
        stretch = fit_widening(torch.cat([self(*batch.inputs) for batch in validation]), validation).diag()
        stretch[:, MEDIAN] += 1 - stretch.sum(1)
        self.widening.copy_(stretch @ self.widening)

    def finetuned_modules(self) -> list[nn.Module]:
        return [self.trunk, self.step, self.corrections, self.prior.step, self.prior.head, self.prior.controls]
