"""What the wrappers of the pretrained models share."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_core.spec import LEVELS

MASKED = -1e4
"""Added to an attention score. The authors' mask is the lowest float32, which overflows half precision."""


class Standardised(NamedTuple):
    """[B, steps] values with a mean of 0 and a deviation of 1, and the [B, 1] figures that restore them."""

    values: Tensor
    mean: Tensor
    deviation: Tensor


def standardise(values: Tensor, is_real: Tensor) -> Standardised:
    """Standardises each row over the steps where `is_real` is 1. The others become zero."""
    shares = is_real / is_real.sum(1, keepdim=True)
    mean = (values * shares).sum(1, keepdim=True)
    centred = (values - mean) * is_real
    deviation = (centred.square() * shares).sum(1, keepdim=True).sqrt().clamp(min=1e-3)
    return Standardised(centred / deviation, mean, deviation)


def level_weights(theirs: Sequence[float]) -> Tensor:
    """[our levels, theirs]: linear between neighbours on the normal scale, and beyond the outermost two."""
    known, wanted = (np.array([NormalDist().inv_cdf(level) for level in levels]) for levels in (theirs, LEVELS))
    below = (known.searchsorted(wanted) - 1).clip(0, len(known) - 2)
    share = ((wanted - known[below]) / np.diff(known)[below])[:, None]
    picks = np.eye(len(known))
    return torch.tensor((1 - share) * picks[below] + share * picks[below + 1], dtype=torch.float32)


class HalfSafeNorm(nn.Module):
    """T5's RMS norm. It divides by the largest entry first, as the squares overflow half precision."""

    def __init__(self, weight: Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight, self.epsilon = weight, epsilon

    def forward(self, hidden: Tensor) -> Tensor:
        shrink = 1 / hidden.abs().amax(-1, keepdim=True).clamp(min=0.01)
        small = hidden * shrink
        variance: Tensor = small.square().mean(-1, keepdim=True) + (self.epsilon**0.5 * shrink) ** 2
        return torch.mul(small * variance.rsqrt(), self.weight)
