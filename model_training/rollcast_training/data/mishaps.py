"""Gives training windows what a clean file lacks and a live feed has, lest a pretrained network forget it."""

import numpy as np

from rollcast_core.arrays import Floats
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import ModelSpec

_CUT_HISTORY_SHARE = 0.1
_SHIFTED_SHARE = 0.1
_GLITCH_SHARE = 0.01


def add_mishaps(frames: Frames, spec: ModelSpec, rng: np.random.Generator) -> None:
    """Adds changes of level, wild readings and short histories to some of the frames, in place."""
    context, shortest, rows = spec.context, spec.min_history, len(frames.origins)
    for row in np.flatnonzero(rng.random(rows) < _SHIFTED_SHARE):
        before = context - int(context ** rng.uniform(0.3, 1))
        frames.targets[row, :, :before] += 2 * rng.normal() * _deviations(frames.targets[row])
    for row in np.flatnonzero(rng.random(rows) < _GLITCH_SHARE):
        position = context - int(context ** (rng.random() ** 2))
        frames.targets[row, :, position, None] += 10 ** rng.uniform(1, 3) * _deviations(frames.targets[row])
    for row in np.flatnonzero(rng.random(rows) < _CUT_HISTORY_SHARE):
        dropped = context - int(np.exp(rng.uniform(np.log(shortest), np.log(context))))
        frames.targets[row, :, :dropped] = frames.covariates[row, :, :dropped] = np.nan


def _deviations(cells: Floats) -> Floats:
    """[targets, 1]. Unlike `nanstd`, it takes a row without readings."""
    is_read = ~np.isnan(cells)
    deviations: Floats = cells.std(1, keepdims=True, where=is_read | ~is_read.any(1, keepdims=True))
    return deviations
