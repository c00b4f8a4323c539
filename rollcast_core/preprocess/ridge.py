"""A robust ridge regression that finds the penalty of each group of columns from the data, and drops useless groups."""

from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Ints

_PRIOR_VARIANCE = 0.03
"""Of the coefficient of a group's first column, where that and the target have unit variance."""
_REFINEMENT = 0.2
"""The prior variance of a group's other coefficients, as a share of the first one's."""
_PILOT_PENALTY = 5.0
_OUTLIER = 1.5
"""In mean absolute residuals. A step that is missed by more has less weight, as under Huber's loss."""
_BLOCK = 12
_ROUNDS = 2
_DOUBT = 0.5
"""The odds of being real at which a group is dropped altogether."""


class Fit(NamedTuple):
    """The coefficients of a batch of regressions, and how sure they are."""

    coefficients: Floats32
    """[rows, columns]"""
    covariance: Floats32
    """[rows, columns, columns]"""


def pilot_residuals(table: Floats32, targets: int) -> Floats32:
    """[rows, targets, steps]: what a light ridge leaves of the last series of a [rows, series, steps] table."""
    columns = table.shape[1] - targets
    gram = (table @ table.mT).astype(np.float64)
    noise = gram[:, -1:, -1:] / np.count_nonzero(table[:, -1], axis=1).clip(1)[:, None, None]
    penalty = np.eye(columns) * (_PILOT_PENALTY * noise + 1e-5 * gram[:, :columns, :columns] + 1e-9)
    coefficients = np.linalg.solve(gram[:, :columns, :columns] + penalty, gram[:, :columns, columns:])
    return table[:, columns:] - coefficients.astype(np.float32).mT @ table[:, :columns]


def fit_ridge(table: Floats32, residuals: Floats32, groups: Ints, freedom: Ints) -> Fit:
    """Regresses the last series of a [rows, columns + 1, steps] table on the others, and overwrites the table.

    Args:
        table: Whitened, and zero at the steps that do not count.
        residuals: [rows, steps], from `pilot_residuals`.
        groups: [columns], ascending: the regressor that each column was made from.
        freedom: [rows], the degrees of freedom that whitening has left.
    """
    sizes = np.abs(residuals)
    limit = (_OUTLIER * sizes.sum(axis=1) / freedom + 1e-9).astype(np.float32)[:, None]
    weights = np.sqrt(limit / np.maximum(sizes, limit))
    table *= weights[:, None]
    residuals = residuals * weights
    # Errors that last are fewer than they seem, which shows in their sums over blocks.
    sums = residuals[:, residuals.shape[1] % _BLOCK :].reshape(len(table), -1, _BLOCK).sum(axis=2)
    squares = np.maximum(np.vecdot(residuals, residuals), np.vecdot(sums, sums))
    noise = squares / np.maximum(freedom - len(groups) / 2, freedom / 2)
    gram = (table @ table.mT) / (noise[:, None, None] + 1e-9)
    # The ridge of 1e-5 covers the rounding of single precision, where columns are copies of each other.
    identity = np.eye(len(groups))
    products, moments = gram[:, :-1, :-1] * (1 + 1e-5 * identity), gram[:, :-1, -1]
    same_group = (groups[:, None] == groups).astype(np.float64)
    shares = np.where(np.diff(groups, prepend=-1) > 0, 1.0, _REFINEMENT)

    def posterior(variances: Floats) -> tuple[Floats, Floats]:
        covariance = np.linalg.inv(products + identity / variances[:, None])
        return np.vecdot(covariance, moments[:, None]), covariance

    # MacKay's updates, which raise the evidence: a group's prior variance becomes that of its fitted coefficients.
    variances = np.tile(_PRIOR_VARIANCE * shares, (len(table), 1))
    for _ in range(_ROUNDS):
        coefficients, covariance = posterior(variances)
        parameters = (1 - np.diagonal(covariance, axis1=1, axis2=2) / variances).clip(1e-9) @ same_group
        variances = shares * ((coefficients**2 / shares) @ same_group) / parameters + 1e-12

    explained = (coefficients * np.vecdot(products * same_group, coefficients[:, None])).dot(same_group).clip(0)
    trust = _trust(explained, parameters, freedom[:, None], int(groups[-1]) + 1)
    coefficients, covariance = posterior(variances * trust**2 + 1e-14)
    return Fit(
        (coefficients * trust).astype(np.float32), (covariance * trust[:, None] * trust[..., None]).astype(np.float32)
    )


def _trust(explained: Floats, parameters: Floats, freedom: Ints, candidates: int) -> Floats:
    """From 0 to 1: how far a group is more likely real than not, by Akaike's criterion and the number of groups."""
    log_odds = freedom / 2 * np.log1p(explained / freedom) - parameters - np.log(candidates)
    trust: Floats = ((1 + _DOUBT) / (1 + np.exp(-log_odds.clip(-30, 30))) - _DOUBT).clip(0)
    return trust
