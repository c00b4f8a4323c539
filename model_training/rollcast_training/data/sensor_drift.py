"""How far each covariate wanders over time, for reasons that have nothing to do with the label."""

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_training.data.splits import Part

_WINDOWS = 4096
_PERIODS = 8


def drift_scales(part: Part) -> Floats:
    """[covariates]: the deviation of a class's mean reading from period to period. Zero for categories."""
    spec, part = part.panel.spec, part.thinned(_WINDOWS)
    labels = np.zeros(len(part), np.int64)
    if spec.classes:
        labels = part.panel.cells[0, part.panel.positions[part.origins] + spec.horizon].astype(np.int64)
    groups = labels * _PERIODS + np.arange(len(part)) * _PERIODS // len(part)
    sizes = np.zeros(len(spec.covariates))
    for index, readings in enumerate(part.panel.cells[part.panel.outputs :, part.panel.positions[part.origins]]):
        if not spec.covariates[index].categories and (read := ~np.isnan(readings)).any():
            sizes[index] = (_means(readings[read], groups[read]) - _means(readings[read], labels[read])).std()
    return sizes


def _means(values: Floats, groups: Ints) -> Floats:
    """For each value, the mean of its group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]
