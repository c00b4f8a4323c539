"""Turns covariate cells into a network's channels."""

from functools import lru_cache

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Mask
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.gaps import cut_at_silence, fill_gaps
from rollcast_core.preprocess.local_time import ClockShift
from rollcast_core.spec import Covariate, ModelSpec
from rollcast_core.table import LARGEST_NUMBER, category_code
from rollcast_core.time.calendar_features import is_holiday, wall_times

# Keeps a wild reading from overflowing half precision, or from dragging the forecast along with it.
_MAX_DEVIATIONS = 8.0
_WILD_DEVIATIONS, _MOST_WILD = 100.0, 5
"""Up to so many readings this far out are filled in, as missing ones are."""
_MAX_ZERO_SHOT_DEVIATIONS = 100.0
"""Wider, as Chronos-2 compresses large values itself. Their squares still fit into half precision."""


def covariate_channels(frames: Frames, spec: ModelSpec, shift: ClockShift | None) -> Floats32:
    """[B, channels, context + horizon], scaled and filled. A past covariate is zero over the horizon.

    A zero-shot model gets `zero_shot_channels` instead.
    """
    if spec.any_step:
        return zero_shot_channels(frames, spec, shift)
    channels = np.zeros((len(frames.origins), len(spec.known_channels), spec.context + spec.horizon))
    first = 0
    for index, covariate in enumerate(spec.covariates):
        length = spec.context + (spec.horizon if covariate.known_ahead else 0)
        encoded = _encode(frames.covariates[:, index, :length], covariate)
        fill_gaps(encoded.reshape(-1, length), spec.seasons)
        channels[:, first : first + covariate.channels, :length] = encoded
        first += covariate.channels
    if shift:
        shift.history_to_wall(channels[..., : spec.context])
        shift.future_to_wall(channels[..., spec.context :])
    if spec.holidays:
        leads = np.arange(1 - spec.context, spec.horizon + 1)
        channels[:, -1] = is_holiday(wall_times(spec.step, spec.zone, frames.origins, leads), spec.holidays)
    return channels.astype(np.float32)


def zero_shot_channels(frames: Frames, spec: ModelSpec, shift: ClockShift | None) -> Floats32:
    """[B, 1 + 2 * covariates, context + horizon], for a model that was fitted to no column and masks what is missing.

    The first channel is 1 over the horizon. Then come the covariates, each scaled by its own window, and then a
    channel for each that is 1 where it has a reading. So zeros can pad the horizon to the model's reach.
    """
    cells = np.where(frames.covariates > LARGEST_NUMBER, np.nan, frames.covariates)
    if spec.covariates:
        if shift:
            shift.history_to_wall(cells[..., : spec.context])
            shift.future_to_wall(cells[..., spec.context :])
        steps, _ = cut_at_silence(frames.targets[:, 0].copy())
        for columns, start in zip(cells, spec.context - steps, strict=True):
            columns[:, :start] = np.nan
            for column in columns:
                _scale_by_past(column, spec.context)
    is_ahead = np.zeros((len(cells), 1, cells.shape[2]))
    is_ahead[..., spec.context :] = 1
    return np.concatenate([is_ahead, np.nan_to_num(cells), ~np.isnan(cells)], axis=1, dtype=np.float32)


def _scale_by_past(cells: Floats, context: int) -> None:
    """Standardises one column's [context + horizon] cells in place, and blanks its wild readings."""
    past = np.sort(cells[:context][~np.isnan(cells[:context])])
    if len(past) > 4 * _MOST_WILD and (usual := past[_MOST_WILD:-_MOST_WILD])[0] < usual[-1]:
        is_wild = np.abs(cells - usual.mean()) > _WILD_DEVIATIONS * (usual[-1] - usual[0]) / 2
        if is_wild.sum() <= _MOST_WILD:
            cells[is_wild] = np.nan
            past = np.sort(cells[:context][~np.isnan(cells[:context])])
    if not len(past) or past[0] == past[-1]:  # its effect cannot be told, and it has no scale
        cells[:] = np.nan
        return
    cells[:] = ((cells - past.mean()) / past.std()).clip(-_MAX_ZERO_SHOT_DEVIATIONS, _MAX_ZERO_SHOT_DEVIATIONS)


def is_unusable(cells: Floats, covariate: Covariate) -> Mask:
    """Cells that hold text in a numeric column, or a category that training never saw."""
    if covariate.categories:
        return ~np.isin(cells, _codes(covariate.categories)) & ~np.isnan(cells)
    return cells > LARGEST_NUMBER


def _encode(cells: Floats, covariate: Covariate) -> Floats:
    if covariate.categories:
        one_hot = cells[:, None] == _codes(covariate.categories)[:, None]
        return np.where(np.isnan(cells[:, None]), np.nan, one_hot)
    scaled = (cells - covariate.mean) / covariate.deviation
    is_wild = np.abs(scaled) > _WILD_DEVIATIONS
    is_wild &= is_wild.sum(axis=1, keepdims=True) <= _MOST_WILD
    return np.where(is_unusable(cells, covariate) | is_wild, np.nan, scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))[
        :, None
    ]


@lru_cache(maxsize=256)
def _codes(categories: tuple[str, ...]) -> Floats:
    return np.array([category_code(category) for category in categories])
