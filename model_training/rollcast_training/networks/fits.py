"""The parts of `auto` that have a closed form."""

import torch
from torch import Tensor

from rollcast_core.spec import LEVELS, MEDIAN
from rollcast_training.data.batches import Batch

_RIDGE_PENALTIES = (1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0)
_WINDOWS_PER_INPUT, _FEWEST_INPUTS = 24, 8
_TRUSTS = (0.0, 0.15, 0.3, 0.5, 0.7)
_DOUBT = 0.3
"""Times a trust squared, the share of the error that it must save. One stretch of validation easily misleads."""
_WIDENING_RANGE = (1.0, 3.0)
"""Never narrower: validation also chose the weights, so it flatters them."""
_HALF_TRUSTED_WINDOWS = 100
"""With this many validation windows, the band moves half way to the width that they ask for."""


def fit_ridge(train: list[Batch], validation: list[Batch], steps: int) -> Tensor:
    """[steps, leads]: a regression on the newest steps, at the penalty that validates best.

    It reads only so many of them as the data can bear, and is zero for the others.
    """
    history, future, weights = _rows(train, steps)
    history[:, : -max(len(future) // _WINDOWS_PER_INPUT, _FEWEST_INPUTS)] = 0
    # Windows with a wild future would dominate a squared loss.
    weights = weights.amin(1, keepdim=True) / future.abs().mean(1, keepdim=True).clamp(min=0.5)
    weighted = (history * weights / weights.sum().clamp(min=1e-9)).T
    gram, moments = (weighted @ history).double(), (weighted @ future).double()
    identity = torch.eye(len(gram), device=gram.device)
    fits: list[Tensor] = [
        torch.linalg.solve(gram + penalty * identity, moments).float() for penalty in _RIDGE_PENALTIES
    ]
    history, future, weights = _rows(validation, steps)
    return min(fits, key=lambda fit: float(((history @ fit - future).abs() * weights).sum()))


def fit_trust(quantiles: Tensor, ridge: Tensor, validation: list[Batch]) -> float:
    """How far to move from these forecasts to the ridge's."""
    history, future, weights = _rows(validation, len(ridge))
    median = quantiles.flatten(0, 1)[:, MEDIAN]
    errors = torch.stack([(median.lerp(history @ ridge, trust) - future) * weights for trust in _TRUSTS]).flatten(1)
    return _TRUSTS[int((errors.abs().mean(1) * (1 + _DOUBT * errors.new_tensor(_TRUSTS) ** 2)).argmin())]


def fit_widening(quantiles: Tensor, validation: list[Batch]) -> Tensor:
    """[Q, Q]: stretches each level's distance from the median, until each pair of quantiles holds its share."""
    quantiles = quantiles.flatten(0, 1).sort(1).values
    _, future, weights = _rows(validation, 1)
    widening = quantiles.new_ones(len(LEVELS))
    if not weights.any():
        return widening.diag()
    errors, distances = future - quantiles[:, MEDIAN], (quantiles - quantiles[:, MEDIAN, None]).abs().clamp(min=1e-6)
    for low in range(MEDIAN):
        needed = (errors.abs() / distances[:, low].where(errors < 0, distances[:, -1 - low]))[weights > 0]
        widening[[low, -1 - low]] = needed.kthvalue(1 + int((1 - 2 * LEVELS[low]) * len(needed))).values
    belief: float = len(future) / (len(future) + _HALF_TRUSTED_WINDOWS)
    stretch = (widening.clamp(*_WIDENING_RANGE) ** belief).diag()
    stretch[:, MEDIAN] += 1 - stretch.sum(1)
    return stretch


def _rows(batches: list[Batch], steps: int) -> tuple[Tensor, Tensor, Tensor]:
    history, future, weights = zip(
        *((batch.inputs.history[..., -steps:], batch.future, batch.weights) for batch in batches), strict=True
    )
    return torch.cat(history).flatten(0, 1), torch.cat(future).flatten(0, 1), torch.cat(weights).flatten(0, 1)
