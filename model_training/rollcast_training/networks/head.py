"""From a summary of the window to quantiles, or to class probabilities."""

import torch
from torch import Tensor, nn

from rollcast_core.spec import LEVELS, MEDIAN, ModelSpec
from rollcast_core.time.calendar_features import CALENDAR_FEATURES
from rollcast_training.config import TrainConfig
from rollcast_training.data.batches import Batch

_AHEAD_WIDTH = 32


class Head(nn.Module):
    """The output layers that the named networks share."""

    known: Tensor
    margins: Tensor
    """[targets, Q, leads]: what calibration adds to each quantile."""

    def __init__(self, spec: ModelSpec, config: TrainConfig, hidden: int | None) -> None:
        super().__init__()
        self.spec, self.reads_calendar = spec, config.features.calendar
        self.leads = spec.horizon + 1 - spec.first_lead
        self.levels = len(LEVELS) if config.fit.loss == "pinball" else 1
        outputs, width = len(spec.classes) or len(spec.targets) * self.levels, config.network.width
        layers = [nn.Linear(width, hidden), nn.ReLU()] if hidden else []
        self.output = nn.Sequential(*layers, nn.Linear(hidden or width, outputs * self.leads))
        self.register_buffer("margins", torch.zeros(len(spec.targets), len(LEVELS), self.leads))
        self.register_buffer("known", torch.tensor(spec.known_channels).nonzero().flatten(), persistent=False)
        if len(self.known):
            # The encoder reads the past alone, so what is known ahead joins here, step by step.
            self.from_summary = nn.Linear(width, _AHEAD_WIDTH)
            self.from_step = nn.Linear(
                len(self.known) + (CALENDAR_FEATURES if self.reads_calendar else 0), _AHEAD_WIDTH
            )
            self.correction = nn.Sequential(nn.ReLU(), nn.Linear(_AHEAD_WIDTH, outputs))

    def forward(self, summary: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        raw: Tensor = self.output(summary).unflatten(1, (-1, self.leads))
        if len(self.known):
            ahead = covariates.index_select(1, self.known).mT
            if self.reads_calendar:
                ahead = torch.cat([ahead, calendar], 2)
            joined = self.from_summary(summary)[:, None] + self.from_step(ahead[:, -self.leads :])
            raw = raw + self.correction(joined).mT
        if self.spec.classes:
            return raw[..., 0].float().softmax(1)
        return torch.unflatten(raw, 1, (-1, self.levels)) + self.margins

    def calibrate(self, quantiles: Tensor, validation: list[Batch]) -> None:
        """Moves each quantile but the median to where it holds its share of the validation actuals."""
        future = torch.cat([batch.future.where(batch.weights > 0, torch.nan) for batch in validation])
        for index, level in enumerate(LEVELS):
            if index != MEDIAN:
                # Errors count with both signs: a bias in one period says little about the next.
                errors = future - quantiles[:, :, index]
                mirrored = quantiles[:, :, -1 - index] - future
                self.margins[:, index] += torch.cat([errors, mirrored]).nanquantile(level, 0).nan_to_num()
