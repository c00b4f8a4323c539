"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradient statistics."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _SQUARES, _STATISTICS = 0.9, 0.99, 0.97
_STEPS_PER_STATISTIC, _STEPS_PER_BASIS = 4, 60
_FIRST_STEPS = 5
"""The basis moves most at the start, so it is found anew at each of these."""


class Soap:
    """An optimiser for weight matrices. On a small network it needs far fewer steps than Adam does."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        self._states = [_MatrixState(matrix) for matrix in matrices]
        self._weight_decay, self._steps = weight_decay, 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Moves each matrix by its gradient, at this learning rate."""
        self._steps += 1
        correction = (1 - _SQUARES**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for state in self._states:
            direction = state.direction(self._steps)
            state.matrix.mul_(1 - rate * self._weight_decay).sub_(direction, alpha=rate * correction)


class _MatrixState:
    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self._statistics = [matrix.new_zeros(size, size) for size in matrix.shape]
        self._left, self._right = (torch.eye(size, device=matrix.device) for size in matrix.shape)
        self._mean, self._squares = torch.zeros_like(matrix), torch.zeros_like(matrix)
        """Both in the eigenbasis."""

    def direction(self, step: int) -> Tensor:
        gradient = self.matrix.grad
        assert gradient is not None
        if step <= _FIRST_STEPS or step % _STEPS_PER_STATISTIC == 0:
            for statistic, side in zip(self._statistics, (gradient, gradient.T), strict=True):
                statistic.addmm_(side, side.T, beta=_STATISTICS)
        if step <= _FIRST_STEPS or step % _STEPS_PER_BASIS == 0:
            self._renew_basis()
        rotated = self._left.T @ gradient @ self._right
        self._mean.lerp_(rotated, 1 - _MOMENTUM)
        self._squares.lerp_(rotated.square(), 1 - _SQUARES)
        return self._left @ (self._mean / (self._squares.sqrt() + 1e-12)) @ self._right.T

    def _renew_basis(self) -> None:
        left, right = (torch.linalg.eigh(statistic.double()).eigenvectors.float() for statistic in self._statistics)
        turn_left, turn_right = left.T @ self._left, self._right.T @ right
        self._mean = turn_left @ self._mean @ turn_right
        self._squares = turn_left.square() @ self._squares @ turn_right.square()
        self._left, self._right = left, right
