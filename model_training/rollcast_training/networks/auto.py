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
from rollcast_training.data.batches import Batch, InputTensors
from rollcast_training.data.mishaps import add_mishaps
from rollcast_training.networks.base import Network, ParameterGroup, register_constants
from rollcast_training.networks.builtin.blender import BOUND, HIDDEN, Blender, by_channel, compose
from rollcast_training.networks.builtin.features import FeatureExtractor, WindowFeatures
from rollcast_training.networks.exogenous import ExogenousFeatures
from rollcast_training.networks.fits import fit_ridge, fit_trust, fit_widening
from rollcast_training.networks.response_curves import ResponseCurves, Responses

_WIDTH = 128
_STEP_WIDTH = 4
_SHAPE_STEPS = 96
_LIGHT_OUTPUTS = 48
_NEW_LAYERS_GAIN = 3.0
"""They start from nothing, so they should learn faster than the pretrained ones."""


class Auto(Network):
    """The default forecaster: the pretrained `Blender`, with layers that learn from the user's own data.

    A data set holds far fewer independent windows than the network has weights. So the weights are drawn back towards
    their start at every step, and the mean of many steps is kept. That pull fades, and validation finds when to stop.
    """

    quantised_modules = ("blender.trunk", "blender.to_curves", "trunk")
    exports_by_tracing = True
    extends_builtin = True
    averaged_share = 0.12
    preset: ClassVar[dict[str, Any]] = {
        "fit": {
            "max_steps": 1000,
            "batch_size": 128,
            "learning_rate": 1e-3,
            "schedule": "constant",
            "weight_decay": 0,
            "validations": 10,
            "validation_windows": 2048,
            "patience": 2,
            "refit": True,
            "time_budget_seconds": 120,
        }
    }
    ridge: Tensor
    widening: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        self.features, self.exogenous, self.blender = FeatureExtractor(), ExogenousFeatures(spec), Blender.pretrained()
        self.response_curves = ResponseCurves(spec) if spec.regression else None
        self.blender.trunk.append(nn.Dropout(0.2))
        layout = make_layout(spec.step, spec.context, np.arange(spec.first_lead, spec.horizon + 1))
        register_constants(self, **{name: torch.from_numpy(part) for name, part in layout._asdict().items()})
        self.leads = leads = self.exogenous.leads
        # The new layers read only so much of the window as most training windows fill.
        self.recent = min((spec.context + 1) // 2, DEFAULT_BUFFER)
        self.register_buffer("ridge", torch.zeros(self.recent, leads))
        self.register_buffer("widening", torch.eye(len(LEVELS)))
        self.trunk = nn.Sequential(
            nn.Linear(min(self.recent, _SHAPE_STEPS) + self.exogenous.overall_features, _WIDTH),
            nn.Hardtanh(0, BOUND),
            nn.Dropout(0.2),
            nn.Linear(_WIDTH, leads * _STEP_WIDTH),
        )
        hints, terms = 2, 2
        if self.response_curves:
            hints, terms = (
                hints + 2 + len(Responses._fields) * self.response_curves.count,
                terms + 1 + 2 * self.response_curves.count,
            )
        hidden = 96 if any(spec.known_channels) else 48
        self.step = nn.Sequential(nn.Linear(_STEP_WIDTH + hints + self.exogenous.step_features, hidden), nn.ReLU())
        self.to_head = nn.Linear(hidden, HIDDEN, bias=False)
        self.head_weights, self.step_weights = nn.Linear(HIDDEN, terms), nn.Linear(hidden, terms)
        # At zero, so that training starts from the built-in model's own forecast.
        for weights in (self.to_head.weight, *self.head_weights.parameters(), *self.step_weights.parameters()):
            nn.init.zeros_(weights)

    @property
    def is_light(self) -> bool:
        return self.leads * len(self.spec.targets) <= _LIGHT_OUTPUTS

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        return self.from_description(*self.describe(InputTensors(history, coverage, calendar, covariates)))

    def describe(self, inputs: InputTensors) -> tuple[Tensor, ...]:
        history, coverage, calendar, covariates = inputs
        rows = history.flatten(0, 1)
        features = self.features(rows, coverage, Layout(*map(self.get_buffer, Layout._fields)))
        recent = rows[:, -self.recent :]
        linear = (recent @ self.ridge).clamp(-BOUND, BOUND).T[None]
        # All [count, leads, rows]: what the head is shown, forecasts that it may move towards, and what it may add.
        hints, rivals, additions = [linear, features.against_usual(linear)], [linear], [features.unit.expand_as(linear)]
        if self.response_curves:
            covariates, effects = covariates.split([len(self.spec.known_channels), len(self.spec.targets)], 1)
            effects = effects.flatten(0, 1)
            responses = self.response_curves(rows, coverage, effects, covariates)
            ahead, now = effects[:, -self.leads :].T[None], effects[:, self.spec.context - 1]
            hints += [ahead, now.expand_as(ahead), *responses]
            rivals.append(responses.rest)
            additions += [ahead, responses.change]
        overall, by_step = self.exogenous(calendar, covariates)
        return (
            torch.cat([recent[:, -_SHAPE_STEPS:], overall], 1).clamp(-BOUND, BOUND).T,
            torch.cat([torch.cat(hints).clamp(-BOUND, BOUND), by_step.permute(2, 1, 0)]),
            torch.cat(rivals),
            torch.cat(additions),
            *features.rows_last(),
        )

    def from_description(self, *description: Tensor) -> Tensor:
        overall, by_step, rivals, additions, *of_builtin = description
        features = WindowFeatures.from_rows_last(of_builtin, self.get_buffer("curves"))
        shape = self.trunk(overall.T).view(-1, self.leads, _STEP_WIDTH).permute(2, 1, 0)
        steps = self.step(torch.cat([shape, by_step]).flatten(1).T)
        informed = torch.addmm(self.blender.read(features), steps, self.to_head.weight.T, alpha=_NEW_LAYERS_GAIN)
        hidden = self.blender.head(informed)

        blend, offsets = compose(features, by_channel(self.blender.controls, hidden))
        terms = torch.cat([rivals - blend, additions]).clamp(-2 * BOUND, 2 * BOUND)
        weights = by_channel(self.head_weights, hidden) + by_channel(self.step_weights, steps)
        quantiles = blend + (weights.view_as(terms) * terms).sum(0, keepdim=True) + offsets
        output: Tensor = (self.widening @ quantiles.flatten(1)).view(len(LEVELS) * self.leads, -1).T
        return output.reshape(-1, len(self.spec.targets), len(LEVELS), self.leads)

    def augment(self, frames: Frames, future: Floats, rng: np.random.Generator) -> None:
        add_mishaps(frames, self.spec, rng)

    def start_from(self, train: list[Batch], validation: list[Batch]) -> None:
        self.ridge.copy_(fit_ridge(train, validation, self.recent))
        pretrained = torch.cat([self.eval()(*batch.inputs) for batch in validation])
        self.head_weights.bias[0] = trust = fit_trust(pretrained, self.ridge, validation)
        if not trust:  # it fits its own training windows too well, so training would come to trust it
            self.ridge.zero_()

    def parameter_groups(self) -> list[ParameterGroup]:
        blender = self.blender
        return [
            ParameterGroup([blender.trunk, blender.to_curves], rate=0.3, pull=24),
            ParameterGroup([blender.step, blender.head, blender.controls], rate=1, pull=24),
            ParameterGroup(self._new_layers, rate=4, pull=5),
        ]

    def calibrate(self, validation: list[Batch]) -> None:
        stretch = fit_widening(torch.cat([self(*batch.inputs) for batch in validation]), validation)
        self.widening.copy_(stretch @ self.widening)

    def finetuned_modules(self) -> list[nn.Module]:
        return [*self._new_layers, self.blender.head, self.blender.controls]

    @property
    def _new_layers(self) -> list[nn.Module]:
        return [self.trunk, self.step, self.to_head, self.head_weights, self.step_weights]
