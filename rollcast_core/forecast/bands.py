"""Lets a network's band follow its own recent misses, where a series has turned much rougher or calmer than it was.

A network is slow to believe such a change. So it is asked what it would have said of the newest steps, and its band
moves towards the width that would have held those. No state is kept, so a file and a service give the same answer.
"""

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Ints
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Predictor, Windows
from rollcast_core.spec import LEVELS, MEDIAN, ModelSpec

_RECENT_STEPS = 24
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 16
"""Stretches of so many steps, of which the newest is compared with the others."""
_CHANGE = 2.0
"""On real series, following smaller changes of roughness gains nothing."""
_SMOOTHEST = 1e-4
"""In the window's scale. A stretch that is mostly at rest says nothing of the noise."""
_LOW, _HIGH = LEVELS.index(0.1), LEVELS.index(0.9)
_FACTORS = (0.1, 8.0)
_WIDENING_TRUST, _NARROWING_TRUST = 0.85, 0.6


def adapt_bands(
    output: Floats32, frames: Frames, windows: Windows, spec: ModelSpec, network: Predictor, rows: list[int]
) -> None:
    """Stretches these rows of the network's [B, targets, Q, leads] output about its median, in place."""
    direction = _change_of_roughness(windows, spec)
    if spec.last_step_only or not (rows := sorted(set(rows).intersection(direction.nonzero()[0].tolist()))):
        return
    quantiles = np.sort(output[rows], axis=2)
    reach = (quantiles[:, :, _HIGH] - quantiles[:, :, _LOW]) / 2 + 1e-9
    near_reach = reach[..., : min(spec.horizon, _RECENT_STEPS)].mean(axis=2)
    scale = windows.scale.reshape(direction.shape)[rows]
    needed = _needed_reach(frames.take(rows), spec, network) / np.where(scale > 0, scale, np.nan)
    factor = np.nan_to_num(needed / near_reach, nan=1).clip(*_FACTORS)
    trust = np.where(factor > 1, _WIDENING_TRUST, _NARROWING_TRUST) * (np.sign(factor - 1) == direction[rows])
    # Far ahead a band is wide for other reasons than noise, so only the near band's share of its variance changes.
    share = np.minimum(near_reach[..., None] / reach, 1) ** 2
    stretch = np.sqrt(1 + (factor ** (2 * trust) - 1)[..., None] * share)
    median = quantiles[:, :, MEDIAN, None]
    output[rows] = median + (quantiles - median) * stretch[:, :, None]


def _change_of_roughness(windows: Windows, spec: ModelSpec) -> Ints:
    """[B, targets]: 1 where the newest steps are far rougher than most before them, -1 where far calmer, or 0."""
    blocks = min((spec.context - 2) // _RECENT_STEPS, _MOST_BLOCKS)
    if blocks < _FEWEST_BLOCKS:
        return np.zeros_like(windows.steps)
    # The median of the second differences heeds neither a cycle's slope nor a jump.
    bends = np.abs(np.diff(windows.inputs.history[..., -blocks * _RECENT_STEPS - 2 :], 2))
    roughness = np.sort(bends.reshape(*bends.shape[:2], blocks, _RECENT_STEPS))[..., _RECENT_STEPS // 2]
    newest, earlier = roughness[..., -1], np.sort(roughness[..., :-1])
    low, high = earlier[..., (blocks - 1) // 3], earlier[..., -1 - (blocks - 1) // 3]
    is_rougher, is_calmer = newest > _CHANGE * high, _CHANGE * newest < low
    can_tell = (np.minimum(newest, high) > _SMOOTHEST) & (windows.readings >= _FEWEST_BLOCKS * _RECENT_STEPS)
    direction: Ints = (is_rougher.astype(np.int64) - is_calmer) * can_tell
    return direction


def _needed_reach(frames: Frames, spec: ModelSpec, network: Predictor) -> Floats:
    """[B, targets]: the distance from the network's median that held 80% of the newest readings, or NaN for too few."""
    ages = np.arange(_RECENT_STEPS, 0, -spec.horizon)
    earlier = frames.take(np.arange(len(frames.origins)).repeat(len(ages)))
    ages = np.resize(ages, len(earlier.origins))
    actual = _moved(earlier.targets, spec.context - ages, spec.horizon, np.nan)
    windows = Windows(_as_they_stood(earlier, ages, spec), spec)
    median = np.sort(network(windows.inputs)[..., : spec.horizon], axis=2)[:, :, MEDIAN]
    misses = np.abs(windows.scaled_future(actual) - median) * windows.scale.reshape(*median.shape[:2], 1)
    by_series = misses.reshape(len(frames.origins), -1, *misses.shape[1:]).swapaxes(1, 2)
    ranked = np.sort(by_series.reshape(*frames.targets.shape[:2], -1))
    count = np.isfinite(ranked).sum(axis=2)
    rank = ((LEVELS[_HIGH] - LEVELS[_LOW]) * count).astype(np.int64)
    return np.where(2 * count >= _RECENT_STEPS, np.take_along_axis(ranked, rank[..., None], axis=2)[..., 0], np.nan)


def _as_they_stood(frames: Frames, ages: Ints, spec: ModelSpec) -> Frames:
    """Each frame as it was so many steps ago."""
    targets = _moved(frames.targets, -ages, spec.context, np.nan)
    covariates = _moved(frames.covariates, -ages, spec.context + spec.horizon, np.nan)
    covariates[:, [not covariate.known_ahead for covariate in spec.covariates], spec.context :] = np.nan
    marks = None if frames.marks is None else _moved(frames.marks[:, None], -ages, spec.context, 0)[:, 0]
    return Frames(frames.origins - ages * spec.step.width, targets, covariates, frames.kinds, marks)


def _moved(cells: np.ndarray, firsts: Ints, length: int, blank: float) -> np.ndarray:
    """So many of each row's [B, columns, steps] cells, from its own first one on, and `blank` beyond either end."""
    places = firsts[:, None, None] + np.arange(length)
    inside = places.clip(0, cells.shape[2] - 1)
    return np.where(places == inside, np.take_along_axis(cells, inside, axis=2), blank)
