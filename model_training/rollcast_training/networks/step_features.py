"""What a network reads at each step of the window. PCA and wavelets are fixed linear maps, so they export."""

import numpy as np
import pywt
import torch
from torch import Tensor, nn

from rollcast_core.errors import RollcastError
from rollcast_core.spec import ModelSpec
from rollcast_core.time.calendar_features import CALENDAR_FEATURES
from rollcast_training.config import FeatureConfig
from rollcast_training.data.batches import Batch

# A wild reading would overflow half precision in the attention scores.
_SCALED_BOUND = 10.0


class StepFeatures(nn.Module):
    """Joins the targets, the covariates and the calendar into one vector for each step of the context."""

    centre: Tensor
    components: Tensor
    to_trend: Tensor

    def __init__(self, spec: ModelSpec, config: FeatureConfig) -> None:
        super().__init__()
        self.context, self.config = spec.context, config
        channels = len(spec.known_channels)
        if components := config.pca_components:
            if components > channels:
                raise RollcastError(f"pca_components is {components}, of {channels} covariate channels: lower it")
            self.register_buffer("centre", torch.zeros(channels))
            self.register_buffer("components", torch.zeros(channels, components))
        if config.wavelet:
            self.register_buffer("to_trend", trend_matrix(spec.context, config.wavelet, config.wavelet_level))
        history = len(spec.targets) * (3 if config.wavelet else 1)
        self.covariates = components or channels
        self.size = history + self.covariates + (CALENDAR_FEATURES if config.calendar else 0)

    def forward(self, history: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        """[B, context, size]"""
        features = []
        if history.shape[1]:
            if self.config.scaling != "none":
                history = history.clamp(-_SCALED_BOUND, _SCALED_BOUND)
            if self.config.wavelet:
                trend = history @ self.to_trend
                history = torch.cat([history, trend, history - trend], 1)
            features.append(history.mT)
        if self.covariates:
            past = covariates[..., : self.context].mT
            features.append((past - self.centre) @ self.components if self.config.pca_components else past)
        if self.config.calendar:
            features.append(calendar[:, : self.context])
        return torch.cat(features, 2)

    def start_from(self, train: list[Batch]) -> None:
        if self.config.pca_components:
            newest = torch.cat([batch.inputs.covariates[..., self.context - 1] for batch in train])
            self.centre.copy_(newest.mean(0))
            directions = torch.linalg.svd(newest - self.centre, full_matrices=False).Vh
            self.components.copy_(directions[: self.covariates].T)


def trend_matrix(length: int, wavelet: str, level: int) -> Tensor:
    """Multiplying a window by it gives the window's wavelet approximation at this level."""
    if wavelet not in pywt.wavelist(kind="discrete"):
        raise RollcastError(f"there is no wavelet {wavelet!r}: choose one such as haar, db4 or sym5")
    if level > pywt.dwt_max_level(length, wavelet):
        raise RollcastError(f"a context of {length} is too short for {wavelet} at level {level}: lower wavelet_level")
    trend = pywt.mra(np.eye(length), wavelet, level, transform="dwt", mode="symmetric")[0]
    return torch.tensor(trend, dtype=torch.float32)
