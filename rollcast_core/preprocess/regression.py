"""Fits the effect of a series' features inside each window, so that a model without them can forecast the rest.

The target and the features are whitened alike, and a ridge regression finds how the surprises in the one follow those
in the others. Each window decides for itself which features count, and whether they add to the target or multiply it.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Ints, Mask
from rollcast_core.preprocess.bounds import idle_steps
from rollcast_core.preprocess.cleaning import CleanedWindows
from rollcast_core.preprocess.counters import to_increments
from rollcast_core.preprocess.detrending import RemovedTrends
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.gaps import fill_from_season
from rollcast_core.preprocess.local_time import ClockShift
from rollcast_core.preprocess.regressors import FEWEST_READINGS, delay_leaders, encode, expand, fill, reach
from rollcast_core.preprocess.ridge import fit_ridge, pilot_residuals
from rollcast_core.preprocess.whitening import SLOW_WAVES, phase_means, remove_slow_level, whiten
from rollcast_core.spec import ModelSpec
from rollcast_core.time.calendar_features import is_holiday, wall_times

_FEWEST_CYCLES = 3
"""To tell a seasonal profile from noise."""
_LOG_OFFSET = 0.2
"""Added before a logarithm is taken, as a share of the window's mean, so that zeros do not dominate."""
_LARGEST_LOG = 5.0
_LOG_EVIDENCE = 4.0
"""The gain in log-likelihood that it takes to prefer effects that multiply."""
_RECENT_STEPS = 12
_RARE_SHARE = 0.1
_SHORT_REACH = 0.25
"""The share of the horizon below which a feature only corrects the first steps of the forecast."""
_CHUNK_CELLS = 50_000
"""Of regressors fitted at once, so that their columns stay in the processor's cache."""


@dataclass(frozen=True)
class Effects:
    """What the features do over the horizon, in some rows of a batch: the target is `factor * rest + offset`."""

    rows: Ints
    factor: Floats
    offset: Floats
    standard_error: Floats
    """[rows, horizon], as are the two before. It is in the units of the rest."""

    def add_to(self, quantiles: Floats) -> None:
        """Turns [all rows, Q, leads] ordered quantiles of the rest, which end at the horizon, into the target's."""
        leads = quantiles.shape[2]
        RemovedTrends(self.rows, np.zeros_like(self.offset), self.standard_error).add_to(quantiles)
        quantiles[self.rows] = quantiles[self.rows] * self.factor[:, None, -leads:] + self.offset[:, None, -leads:]

    def take_from(self, future: Floats) -> None:
        """Turns [all rows, leads] actuals into the rest, in place."""
        leads = future.shape[1]
        future[self.rows] = (future[self.rows] - self.offset[:, -leads:]) / self.factor[:, -leads:]


class _Sample(NamedTuple):
    """Windows as the regression reads them, with their histories on the wall clock."""

    target: Floats
    """[rows, context]"""
    is_read: Mask
    """[rows, context]: the steps to learn from."""
    regressors: Floats32
    """[rows, regressors, context + horizon]"""
    times: Ints
    """[rows, context + horizon]: steps on the wall clock, counted from the first one ahead."""


def remove_effects(
    cleaned: CleanedWindows, frames: Frames, spec: ModelSpec, shift: ClockShift | None
) -> Effects | None:
    """Takes the features' effects out of the cleaned windows in place, and returns them, or None if there are none."""
    context, cells, targets = spec.context, cleaned.cells, frames.targets.shape[1]
    if not len(cells) or not spec.known_channels or context < FEWEST_READINGS:
        return None
    regressors, times, order = (array.repeat(targets, axis=0) for array in _on_wall_clock(frames, spec, shift))

    def on_wall(history: Floats) -> Floats:
        return np.take_along_axis(history, order, axis=1) if shift else history

    readings = frames.targets.reshape(cells.shape).copy()
    readings[cleaned.counters] = to_increments(readings[cleaned.counters])
    readings, target = on_wall(readings), on_wall(cells).copy()
    is_read = readings == target
    is_flag = ~((regressors[..., :context] > 0) & (regressors[..., :context] < 1)).any(axis=2)
    is_explained = _explained_spikes(cleaned, readings, is_read, regressors, is_flag)
    target[is_explained] = readings[is_explained]
    is_read |= is_explained
    is_idle = np.zeros(times.shape, dtype=bool)
    if len(rows := np.flatnonzero(cleaned.stats.lowest == 0)):
        period = math.lcm(*spec.seasons[:2])
        idle = idle_steps(target[rows], cleaned.steps[rows], spec.seasons, np.arange(1, period + 1))
        is_idle[rows] = np.take_along_axis(idle, times[rows] % period, axis=1)

    sample = _Sample(target, is_read & ~is_idle[:, :context], regressors, times)
    effect, variance, log_offset = _fit_all(sample, is_flag, spec)
    effect[is_idle], variance[is_idle[:, context:]] = 0, 0  # nothing moves the sales of a closed shop
    if not len(rows := np.flatnonzero(effect.any(axis=1))):
        return None
    factor, offset = np.ones((len(rows), times.shape[1])), effect[rows]
    is_log = log_offset[rows] > 0
    factor[is_log] = np.exp(offset[is_log].clip(-_LARGEST_LOG, _LARGEST_LOG))
    offset[is_log] = (factor[is_log] - 1) * log_offset[rows[is_log], None]

    rest = np.where(is_read[rows], (target[rows] - offset[:, :context]) / factor[:, :context], np.nan)
    if shift:
        rest, on_clock = np.full_like(rest, np.nan), rest
        np.put_along_axis(rest, order[rows], on_clock, axis=1)
    # What was filled in had the effects of the steps that it was copied from, so it is filled in again.
    if np.isnan(rest).any():
        fill_from_season(rest, spec.seasons)
    cells[rows] = rest
    cleaned.stats.update(rows, rest)
    cleaned.set_aside[rows] -= np.minimum(is_explained[rows].sum(axis=1), cleaned.set_aside[rows])
    return Effects(rows, factor[:, context:], offset[:, context:], np.sqrt(variance[rows]))


def _on_wall_clock(frames: Frames, spec: ModelSpec, shift: ClockShift | None) -> tuple[Floats32, Ints, Ints]:
    """Each series' regressors and times, as in `_Sample`, and the [B, context] steps that its history is taken from."""
    context, features, leads = spec.context, frames.covariates, np.arange(1 - spec.context, spec.horizon + 1)
    times = np.tile(leads - 1, (len(features), 1))
    order = np.tile(np.arange(context, dtype=np.float64), (len(features), 1, 1))
    if shift:
        features = features.copy()
        shift.history_to_wall(features[..., :context])
        shift.history_to_wall(order)
        times[shift.rows, context:] += shift.future
    if spec.holidays:
        flags = is_holiday(wall_times(spec.step, spec.zone, frames.origins, times + 1), spec.holidays)
        features = np.concatenate([features, flags[:, None]], axis=1)
    return encode(features, context), times, order[:, 0].astype(np.int64)


def _explained_spikes(
    cleaned: CleanedWindows, readings: Floats, is_read: Mask, regressors: Floats32, is_flag: Mask
) -> Mask:
    """[rows, context]: readings that were set aside as wild, but come with a rare flag, as a day's promotion does."""
    is_explained = np.zeros_like(is_read)
    for row in np.flatnonzero(cleaned.set_aside).tolist():
        is_wild = ~is_read[row] & ~np.isnan(readings[row])
        for flag in regressors[row, is_flag[row], : len(is_wild)] == 1:
            if flag.sum() <= min(_RARE_SHARE * cleaned.steps[row], 2 * (flag & is_wild).sum()):
                is_explained[row] |= flag & is_wild
    return is_explained


def _fit_all(sample: _Sample, is_flag: Mask, spec: ModelSpec) -> tuple[Floats, Floats, Floats]:
    """As `_fit`, for any rows. Those with the same season and kinds of regressors are fitted together."""
    target, is_read, regressors, times = sample
    count, main = is_read.sum(axis=1), spec.seasons[0] if spec.seasons else 1
    mean = np.vecdot(target, is_read) / np.maximum(count, 1)
    centred = (target - mean[:, None]) * is_read
    deviation = np.sqrt(np.vecdot(centred, centred) / np.maximum(count, 1))
    can_fit = (count >= FEWEST_READINGS) & (deviation > 1e-12 * np.abs(mean))
    scaled = (centred / np.where(can_fit, deviation, np.inf)[:, None]).astype(np.float32)
    delay_leaders(regressors, scaled, is_read, main)
    is_used = (reach(regressors, spec.context) > 0) & ~np.isnan(regressors[..., : spec.context]).all(axis=2)

    alike = defaultdict(list)
    span = spec.context - is_read.argmax(axis=1)
    for row in np.flatnonzero(can_fit & is_used.any(axis=1)).tolist():
        # A profile of hundreds of steps is mostly noise unless it has more cycles behind it.
        seasons = [one for one in spec.seasons[:2] if span[row] >= one * (_FEWEST_CYCLES + one // 300)]
        season = max((one for one in seasons if 2 * one <= count[row] or one == main), default=1)
        alike[season, tuple(is_flag[row, is_used[row]].tolist())].append(row)

    effect, variance = np.zeros(times.shape), np.zeros((len(target), spec.horizon))
    log_offset = np.zeros(len(target))
    for (season, flags), group in alike.items():
        size = max(_CHUNK_CELLS // (len(flags) * times.shape[1]), 1)
        for rows in (group[first : first + size] for first in range(0, len(group), size)):
            own = regressors[rows][is_used[rows]].reshape(len(rows), len(flags), -1)
            chunk = _Sample(target[rows], is_read[rows], own, times[rows])
            effect[rows], variance[rows], log_offset[rows] = _fit(
                chunk, mean[rows, None], deviation[rows, None], flags, season, min(main, season)
            )
    return effect, variance, log_offset


def _fit(
    sample: _Sample, mean: Floats, deviation: Floats, flags: tuple[bool, ...], season: int, main: int
) -> tuple[Floats, Floats, Floats]:
    """Fits rows whose regressors are of the same kinds. The target's `mean` and `deviation` are [rows, 1].

    Returns:
        The effect, [rows, context + horizon]; its variance ahead in the target's units, [rows, horizon]; and what was
        added to the target if the effect is on its logarithm, or else zero, [rows].
    """
    target, is_read, regressors, times = sample
    context = target.shape[1]
    scaled = ((target - mean) / deviation * is_read).astype(np.float32)
    relative = scaled * (deviation / np.maximum(np.abs(mean), deviation / 2)).astype(np.float32)
    profiles = [
        np.take_along_axis(phase_means(relative, is_read, one), times % one, axis=1)
        for one in dict.fromkeys((season, main))
    ]
    expanded = [expand(regressors[:, at], flag, profiles, context, main) for at, flag in enumerate(flags)]
    groups = np.repeat(np.arange(len(flags)), list(map(len, expanded)))
    log_offset = _LOG_OFFSET * mean * (target.min(axis=1, keepdims=True) >= 0)
    logs, log_unit = _logarithms(target, is_read, log_offset, deviation)
    ahead = np.zeros_like(profiles[0][:, context:])
    table = np.stack([*chain(*expanded), np.hstack([logs, ahead]), np.hstack([scaled, ahead])], axis=1)

    white, is_usable = whiten(table[..., :context], is_read, season, main)
    remove_slow_level(white, is_usable)
    count = is_usable.sum(axis=1)
    residuals = pilot_residuals(white, 2)
    misses = np.abs(residuals).sum(axis=2) + 1e-9
    is_log = (log_offset[:, 0] > 0) & (count * np.log(misses[:, 1] / misses[:, 0]) > _LOG_EVIDENCE)
    white[~is_log, -2], residuals[~is_log, 0] = white[~is_log, -1], residuals[~is_log, 1]
    fit = fit_ridge(white[:, :-1], residuals[:, 0], groups, np.maximum(count - season - SLOW_WAVES, 2))

    columns = table[:, :-2]
    membership = groups == np.arange(len(flags))[:, None]
    effects = (fit.coefficients[:, None] * membership) @ columns
    # The network takes the level from the newest steps, so only a change from there can be wrong.
    change = columns[..., context:] - columns[..., context - _RECENT_STEPS : context].mean(axis=2, keepdims=True)
    variance = ((fit.covariance @ change) * change).sum(axis=1).clip(0)
    _allow_for_missing(effects, variance, regressors, main)
    unit = np.where(is_log[:, None], log_unit, deviation)
    return effects.sum(axis=1) * unit, variance * deviation**2, log_offset[:, 0] * is_log


def _logarithms(target: Floats, is_read: Mask, offset: Floats, deviation: Floats) -> tuple[Floats32, Floats]:
    """The centred logarithm of each row that has an offset, and its [rows, 1] unit.

    The unit is one deviation at the geometric mean, which makes errors comparable with those of the plain target.
    """
    logs = np.log1p(target / np.where(offset > 0, offset, np.inf))
    mean = (np.vecdot(logs, is_read) / is_read.sum(axis=1))[:, None]
    unit = deviation / np.where(offset > 0, offset * np.exp(mean), deviation)
    return ((logs - mean) / unit * is_read).astype(np.float32), unit


def _allow_for_missing(effects: Floats32, variance: Floats32, regressors: Floats32, season: int) -> None:
    """Changes [rows, regressors, steps] effects and their [rows, horizon] variance where regressors have gaps ahead."""
    horizon = variance.shape[1]
    context = effects.shape[2] - horizon
    is_missing = np.isnan(regressors)
    is_short = reach(regressors, context) < _SHORT_REACH * horizon
    # The network guesses the unknown steps better than `fill` does, so it keeps the effect and is only told the news.
    if is_short.any():
        unseen = effects[is_short]
        unseen[:, context:] = np.nan
        effects[is_short] -= fill(unseen, context, season).cells
    if (has_gaps := is_missing[..., context:].any(axis=2) & ~is_short).any():
        guessed = fill(np.where(is_missing, np.nan, effects)[has_gaps], context, season)
        np.add.at(variance, has_gaps.nonzero()[0], guessed.variance[:, context:])
