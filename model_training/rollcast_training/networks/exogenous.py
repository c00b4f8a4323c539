"""What `auto` reads besides the target: the calendar and the covariates."""

import torch
from torch import Tensor, nn

from rollcast_core.spec import ModelSpec
from rollcast_core.time.calendar_features import CALENDAR_FEATURES
from rollcast_training.networks.base import register_constants

_RECENT_STEPS = 24
_LAGS = (0, 2, 6)


class ExogenousFeatures(nn.Module):
    """Summarises the calendar and the covariates. It has no learned weights."""

    known: Tensor
    sources: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        channels, known = len(spec.known_channels), sum(spec.known_channels)
        leads = torch.arange(spec.first_lead, spec.horizon + 1)
        # A covariate's effect is already in the cycles that the tracks repeat, so its values there are shown too.
        cycles = [(season, back) for season in spec.seasons[:2] or (1,) for back in (0, 1)]
        times = [leads - lag for lag in _LAGS] + [
            (leads - 1) % season + 1 - season * (back + 1) for season, back in cycles
        ]
        sources = (spec.context - 1 + torch.stack(times, 1)).clamp(min=0)
        register_constants(self, known=torch.tensor(spec.known_channels).nonzero().flatten(), sources=sources.flatten())
        self.leads = len(leads)
        self.overall_features = CALENDAR_FEATURES + 3 * channels + 2 * known
        self.step_features = CALENDAR_FEATURES + len(times) * known

    def forward(self, calendar: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """Returns features by window, [B * targets, overall], and by step, [B * targets, leads, step]."""
        context, targets = self.spec.context, len(self.spec.targets)
        overall, by_step = [calendar[:, 0]], [calendar[:, -self.leads :]]
        if self.spec.known_channels:
            past = covariates[..., :context]
            overall += [past[..., -1], past[..., -_RECENT_STEPS:].mean(2), past.mean(2)]
        if len(self.known):
            known = covariates.index_select(1, self.known)
            overall += [known[..., context:].mean(2), known[..., context:].amax(2)]
            by_step.append(known.index_select(2, self.sources).transpose(1, 2).reshape(known.shape[0], self.leads, -1))
        of_window, of_steps = torch.cat(overall, 1), torch.cat(by_step, 2)
        if targets == 1:
            return of_window, of_steps
        return of_window.repeat_interleave(targets, 0), of_steps.repeat_interleave(targets, 0)
