"""The default network: simple forecasts of the window, blended and corrected step by step.

A trunk reads the whole window once. A small head then looks at each step ahead, with the calendar and the
known covariates at that step, and mixes a ridge regression with seasonal profiles. Only the trunk is
quantised, so the level of a forecast never passes through eight bits.
"""

import numpy as np
import torch
from torch import Tensor, nn

from forecast_core.arrays import Floats
from forecast_core.calendar_features import CALENDAR_FEATURES
from forecast_core.frames import Frames
from forecast_core.spec import LEVELS, MEDIAN, ModelSpec
from model_training.batches import Batch
from model_training.config import TrainConfig
from model_training.networks.base import Network

_CUT_HISTORY_SHARE = 0.2
_WIDTH = 256
_STEP_WIDTH = 8
_RIDGE_PENALTIES = (1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0)
# Activations are bounded, so that a window unlike any in the calibration set cannot overflow INT8's range.
_BOUND = 4.0


class Profiles(nn.Module):
    """For each step ahead, means of the same phase over the latest cycles of each season."""

    weights: Tensor
    phases: Tensor

    def __init__(self, context: int, horizon: int, season: int) -> None:
        super().__init__()
        self.season, self.cycles = season, context // season
        spans = sorted({1, min(3, self.cycles), min(7, self.cycles), self.cycles})
        weights = torch.stack([(torch.arange(self.cycles) >= self.cycles - span) / span for span in spans])
        self.register_buffer("weights", weights, persistent=False)
        self.register_buffer("phases", torch.arange(horizon) % season, persistent=False)

    def forward(self, history: Tensor) -> Tensor:
        """[..., context] to [..., profiles, horizon]"""
        cycles = history[..., -self.cycles * self.season :].unflatten(-1, (self.cycles, self.season))
        means: Tensor = self.weights @ cycles
        horizon = len(self.phases)
        return means[..., :horizon] if horizon <= self.season else means.index_select(-1, self.phases)


class Auto(Network):
    quantised_modules = ("trunk",)
    ridge: Tensor
    widening: Tensor
    known: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        context, horizon = spec.context, spec.horizon
        self.profiles = nn.ModuleList(Profiles(context, horizon, season) for season in spec.seasons[:2] or (1,))
        profiles = sum(len(profile.get_buffer("weights")) for profile in self.profiles)
        self.anchors = profiles + 2
        self.recent = min(context, 24)
        channels, known = len(spec.known_channels), sum(spec.known_channels)
        self.register_buffer("known", torch.tensor(spec.known_channels).nonzero().flatten(), persistent=False)
        self.register_buffer("ridge", torch.zeros(context, horizon))
        self.register_buffer("widening", torch.ones(len(LEVELS), 1))
        self.trunk = nn.Sequential(
            nn.Linear(context + 1 + CALENDAR_FEATURES + 3 * channels + 2 * known, _WIDTH),
            nn.Hardtanh(0, _BOUND),
            nn.Dropout(0.2),
            nn.Linear(_WIDTH, _WIDTH),
            nn.Hardtanh(0, _BOUND),
            nn.Dropout(0.2),
            nn.Linear(_WIDTH, horizon * _STEP_WIDTH),
        )
        hidden = 64 if known else 32
        self.head = nn.Sequential(
            nn.Linear(_STEP_WIDTH + self.anchors + CALENDAR_FEATURES + known * (3 + profiles), hidden),
            nn.ReLU(),
            nn.Linear(hidden, self.anchors + len(LEVELS)),
        )
        nn.init.zeros_(self.head.get_parameter("2.weight"))
        with torch.no_grad():
            bias = self.head.get_parameter("2.bias").zero_()
            bias[0], bias[self.anchors :] = 1.0, 0.3 * torch.tensor(LEVELS).logit()

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        spec, targets = self.spec, len(self.spec.targets)
        rows = history.flatten(0, 1)
        newest = rows[:, -1:, None].expand(-1, 1, spec.horizon)
        anchors = torch.cat([(rows @ self.ridge)[:, None], newest, self._profiles(rows)], 1).transpose(1, 2)

        overall, by_step = self._describe(calendar, covariates)
        if targets > 1:
            overall, by_step = overall.repeat_interleave(targets, 0), by_step.repeat_interleave(targets, 0)
        window = torch.cat([rows, coverage.reshape(-1, 1), overall], 1).clamp(-_BOUND, _BOUND)
        steps = self.trunk(window).unflatten(1, (spec.horizon, _STEP_WIDTH))
        mix, offsets = self.head(torch.cat([steps, anchors, by_step], 2)).split([self.anchors, len(LEVELS)], 2)

        quantiles = ((mix * anchors).sum(2, keepdim=True) + offsets).transpose(1, 2)
        median = quantiles[:, MEDIAN : MEDIAN + 1]
        output: Tensor = (median + (quantiles - median) * self.widening).unflatten(0, (-1, targets))
        return output[..., spec.first_lead - 1 :]

    def _profiles(self, history: Tensor) -> Tensor:
        return torch.cat([profile(history) for profile in self.profiles], -2)

    def _describe(self, calendar: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """What is known beside the target: of the window, [B, n], and of each step ahead, [B, horizon, m]."""
        context = self.spec.context
        overall, by_step = [calendar[:, 0]], [calendar]
        if self.spec.known_channels:
            past = covariates[..., :context]
            overall += [past[..., -1], past[..., -self.recent :].mean(2), past.mean(2)]
        if len(self.known):
            known = covariates.index_select(1, self.known)
            ahead = known[..., context:]
            overall += [ahead.mean(2), ahead.amax(2)]
            lagged = [known[..., context - lag : -lag] for lag in (2, min(6, context))]
            profiles = self._profiles(known[..., :context]).flatten(1, 2)
            by_step.append(torch.cat([ahead, *lagged, profiles], 1).transpose(1, 2))
        return torch.cat(overall, 1), torch.cat(by_step, 2)

    def augment(self, frames: Frames, future: Floats, rng: np.random.Generator) -> None:
        """Cuts some histories short, as those of new series will be."""
        context, shortest = self.spec.context, self.spec.min_history
        for row in np.flatnonzero(rng.random(len(future)) < _CUT_HISTORY_SHARE):
            dropped = context - int(np.exp(rng.uniform(np.log(shortest), np.log(context))))
            frames.targets[row, :, :dropped] = frames.covariates[row, :, :dropped] = np.nan

    def start_from(self, train: list[Batch], validation: list[Batch]) -> None:
        history, future, weights = _rows(train)
        # Windows with a wild future would dominate a squared loss.
        weights = weights.amin(1, keepdim=True) / future.abs().mean(1, keepdim=True).clamp(min=0.5)
        weighted = (history * weights / weights.sum().clamp(min=1e-9)).T
        gram, moments = (weighted @ history).double(), (weighted @ future).double()
        identity = torch.eye(len(gram), device=gram.device)
        fits = [torch.linalg.solve(gram + penalty * identity, moments).float() for penalty in _RIDGE_PENALTIES]
        history, future, weights = _rows(validation)
        self.ridge[:, self.spec.first_lead - 1 :] = min(
            fits, key=lambda fit: float(((history @ fit - future).abs() * weights).sum())
        )

    def calibrate(self, validation: list[Batch]) -> None:
        """Widens each pair of quantiles until it holds its share of the validation actuals."""
        quantiles = torch.cat([self(*batch.inputs) for batch in validation]).sort(2).values
        future = torch.cat([batch.future for batch in validation])
        known = torch.cat([batch.weights for batch in validation]) > 0
        if not known.any():
            return
        errors = future - quantiles[:, :, MEDIAN]
        for low in range(MEDIAN):
            below, above = ((quantiles[:, :, side] - quantiles[:, :, MEDIAN]).abs() for side in (low, -1 - low))
            needed = errors.abs() / torch.where(errors < 0, below, above).clamp(min=1e-6)
            self.widening[[low, -1 - low]] *= needed[known].quantile(1 - 2 * LEVELS[low]).clamp(0.7, 3)


def _rows(batches: list[Batch]) -> tuple[Tensor, Tensor, Tensor]:
    history, future, weights = zip(*((batch.inputs[0], batch.future, batch.weights) for batch in batches), strict=True)
    return torch.cat(history).flatten(0, 1), torch.cat(future).flatten(0, 1), torch.cat(weights).flatten(0, 1)
