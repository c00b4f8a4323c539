"""Fits the effect of a series' features inside each window, so that a model without them can forecast the rest.

The target and the features are whitened alike, and a ridge regression finds how the surprises in the one follow those
in the others. Each window decides for itself which features count, and whether they add to the target or multiply it.
"""

import math
from collections import defaultdict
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
from rollcast_core.preprocess.regressors import FEWEST_READINGS, delay_leaders, encode, expand, fill, rare_events, reach
from rollcast_core.preprocess.ridge import fit_ridge, pilot_residuals
from rollcast_core.preprocess.whitening import SLOW_WAVES, phase_means, remove_drift, repeated, whiten
from rollcast_core.spec import MEDIAN, ModelSpec
from rollcast_core.time.calendar_features import is_holiday, wall_times

_FEWEST_CYCLES = 3
"""To tell a seasonal profile from noise."""
_LOG_OFFSET = 0.2
"""Added before a logarithm is taken, as a share of the window's mean, so that zeros do not dominate."""
_LARGEST_LOG = 5.0
_LOG_EVIDENCE = 4.0
"""The gain in log-likelihood that it takes to prefer effects that multiply."""
_DAY_OFF_WEIGHT = 3.0
"""Lightens the penalty on a flag that turns a day into a day off, as a holiday does."""
_RECENT_STEPS = 12
_SHORT_REACH = 0.25
"""The share of the horizon below which a feature only corrects the first steps of the forecast."""
_CHUNK_CELLS = 100_000
"""Of regressors fitted at once, which bounds the memory that their columns take."""


class Effects(NamedTuple):
    """What the features do to the target in some rows of a batch. The *rest* is the target without that."""

    rows: Ints
    effect: Floats
    """[rows, steps]: it adds to the target, or to the logarithm of the target plus `log_offset`."""
    standard_error: Floats
    """[rows, horizon]: that of the effect ahead."""
    log_offset: Floats
    """[rows, 1]: zero where the effect adds to the target itself."""

    def add_to(self, quantiles: Floats) -> None:
        """Turns [all rows, Q, leads] ordered quantiles of the rest, which end at the horizon, into the target's."""
        leads = quantiles.shape[2]
        unit = np.where(self.log_offset > 0, quantiles[self.rows, MEDIAN] + self.log_offset, 1)
        error = self.standard_error[:, -leads:] * unit
        RemovedTrends(self.rows, np.zeros_like(error), error).add_to(quantiles)  # which only widens the band
        factor, offset = self._line(slice(-leads, None))
        quantiles[self.rows] = quantiles[self.rows] * factor[:, None] + offset[:, None]

    def rest(self, target: Floats, steps: slice) -> Floats:
        """Takes the effect at these steps off a [rows, steps] target."""
        factor, offset = self._line(steps)
        return (target - offset) / factor

    def sizes(self, level: Floats) -> Floats:
        """[rows, steps]: what the effect adds to a rest that lies at this [rows] level."""
        factor, offset = self._line(slice(None))
        return level[:, None] * (factor - 1) + offset

    def _line(self, steps: slice) -> tuple[Floats, Floats]:
        """The factor and the offset that turn the rest into the target."""
        effect, is_log = self.effect[:, steps], self.log_offset > 0
        factor = np.exp((effect * is_log).clip(-_LARGEST_LOG, _LARGEST_LOG))
        return factor, np.where(is_log, (factor - 1) * self.log_offset, effect)


class _Sample(NamedTuple):
    """Windows as the regression reads them, with their histories on the wall clock."""

    target: Floats
    """[rows, context]"""
    is_read: Mask
    """[rows, context]: the steps to learn from."""
    regressors: Floats32
    """[rows, regressors, context + horizon]"""
    leads: Ints
    """[rows, horizon]: the steps ahead on the wall clock, counted from zero."""


def remove_effects(
    cleaned: CleanedWindows, frames: Frames, spec: ModelSpec, shift: ClockShift | None
) -> Effects | None:
    """Takes the features' effects out of the cleaned windows in place, and returns them, or None if there are none."""
    context, cells, targets = spec.context, cleaned.cells, frames.targets.shape[1]
    if not len(cells) or not spec.known_channels or context < FEWEST_READINGS:
        return None
    regressors, leads, order = _on_wall_clock(frames, spec, shift, cleaned.steps.reshape(-1, targets).max(axis=1))
    if targets > 1:
        regressors, leads, order = regressors.repeat(targets, 0), leads.repeat(targets, 0), order.repeat(targets, 0)

    def on_wall(history: Floats) -> Floats:
        return np.take_along_axis(history, order, axis=1) if shift else history

    readings = frames.targets.reshape(cells.shape).copy()
    readings[cleaned.counters] = to_increments(readings[cleaned.counters])
    readings, target = on_wall(readings), on_wall(cells).copy()
    is_read = readings == target
    is_explained = _explained_spikes(cleaned, readings, is_read, regressors)
    target[is_explained] = readings[is_explained]
    is_read |= is_explained
    is_idle = np.zeros((len(cells), context + spec.horizon), dtype=bool)
    if len(rows := np.flatnonzero(cleaned.stats.lowest == 0)):
        period = math.lcm(*spec.seasons[:2])
        idle = idle_steps(target[rows], cleaned.steps[rows], spec.seasons, np.arange(1, period + 1))
        is_idle[rows] = np.take_along_axis(idle, _times(leads[rows], context) % period, axis=1)

    sample = _Sample(target, is_read & ~is_idle[:, :context], regressors, leads)
    effect, variance, log_offset = _fit_all(sample, spec)
    effect[is_idle], variance[is_idle[:, context:]] = 0, 0  # nothing moves the sales of a closed shop
    if not len(rows := np.flatnonzero(effect.any(axis=1))):
        return None
    effects = Effects(rows, effect[rows], np.sqrt(variance[rows]), log_offset[rows, None])
    rest = np.where(is_read[rows], effects.rest(target[rows], slice(context)), np.nan)
    if shift:
        rest, on_clock = np.full_like(rest, np.nan), rest
        np.put_along_axis(rest, order[rows], on_clock, axis=1)
    # What was filled in had the effects of the steps that it was copied from, so it is filled in again.
    if np.isnan(rest).any():
        fill_from_season(rest, spec.seasons)
    cells[rows] = rest
    cleaned.stats.update(rows, rest)
    cleaned.set_aside[rows] -= np.minimum(is_explained[rows].sum(axis=1), cleaned.set_aside[rows])
    return effects


def _on_wall_clock(
    frames: Frames, spec: ModelSpec, shift: ClockShift | None, steps: Ints
) -> tuple[Floats32, Ints, Ints]:
    """Each series' regressors and leads, as in `_Sample`, and the [B, context] steps that its history is taken from."""
    context, features = spec.context, frames.covariates
    leads = np.tile(np.arange(spec.horizon), (len(features), 1))
    order = np.tile(np.arange(context, dtype=np.float64), (len(features), 1, 1))
    if shift:
        features = features.copy()
        shift.history_to_wall(features[..., :context])
        shift.history_to_wall(order)
        leads[shift.rows] += shift.future
    if spec.holidays:
        flags = is_holiday(wall_times(spec.step, spec.zone, frames.origins, _times(leads, context) + 1), spec.holidays)
        features = np.concatenate([features, flags[:, None]], axis=1)
    if steps.min() < context:  # what a feature did before the target began says nothing about its effect
        features = np.where(np.arange(features.shape[2]) < context - steps[:, None, None], np.nan, features)
    return encode(features, context), leads, order[:, 0].astype(np.int64)


def _times(leads: Ints, context: int) -> Ints:
    """[rows, context + horizon]: the steps of the history, which are negative, and then the leads."""
    return np.hstack([np.tile(np.arange(-context, 0), (len(leads), 1)), leads])


def _explained_spikes(cleaned: CleanedWindows, readings: Floats, is_read: Mask, regressors: Floats32) -> Mask:
    """[rows, context]: readings that were set aside as wild, but come with a rare event, such as a day's promotion."""
    is_explained = np.zeros_like(is_read)
    if len(rows := np.flatnonzero(cleaned.set_aside)):
        is_wild = (~is_read[rows] & ~np.isnan(readings[rows]))[:, None]
        events = rare_events(regressors[rows, :, : is_read.shape[1]], cleaned.steps[rows])
        is_telling = 2 * (events & is_wild).sum(axis=2, keepdims=True) >= events.sum(axis=2, keepdims=True)
        is_explained[rows] = (events & is_wild & is_telling).any(axis=1)
    return is_explained


def _fit_all(sample: _Sample, spec: ModelSpec) -> tuple[Floats, Floats, Floats]:
    """As `_fit`, for any rows. Those with the same season and kinds of regressors are fitted together."""
    target, is_read, regressors, leads = sample
    count, main = is_read.sum(axis=1), spec.seasons[0] if spec.seasons else 1
    mean = np.vecdot(target, is_read) / np.maximum(count, 1)
    centred = (target - mean[:, None]) * is_read
    deviation = np.sqrt(np.vecdot(centred, centred) / np.maximum(count, 1))
    can_fit = (count >= FEWEST_READINGS) & (deviation > 1e-12 * np.abs(mean))
    scaled = (centred / np.where(can_fit, deviation, np.inf)[:, None]).astype(np.float32)
    delay_leaders(regressors, scaled, is_read, main)
    past = regressors[..., : spec.context]
    is_used = (reach(regressors, spec.context) > 0) & ~np.isnan(past).all(axis=2)
    is_flag = np.logical_not(((past > 0) & (past < 1)).any(axis=2))

    spans = spec.context - is_read.argmax(axis=1)
    seasons = np.ones(len(target), dtype=np.int64)
    for season in sorted(spec.seasons[:2]):
        # A profile of hundreds of steps is mostly noise unless it has more cycles behind it.
        seasons[(spans >= season * (_FEWEST_CYCLES + season // 300)) & (count >= 2 * season)] = season
    # Most of a short history's padding is left out. Rounding up lets similar lengths be fitted together.
    lengths = np.minimum(2 ** np.ceil(np.log2(np.maximum(spans, 64))), spec.context).astype(np.int64)
    alike = defaultdict(list)
    for row in np.flatnonzero(can_fit & is_used.any(axis=1)).tolist():
        alike[int(seasons[row]), int(lengths[row]), tuple(is_flag[row, is_used[row]].tolist())].append(row)

    effect = np.zeros((len(target), spec.context + spec.horizon))
    variance, log_offset = np.zeros(leads.shape), np.zeros(len(target))
    for (season, length, flags), group in alike.items():
        kept, size = slice(spec.context - length, None), max(_CHUNK_CELLS // (len(flags) * (length + spec.horizon)), 1)
        for rows in (group[first : first + size] for first in range(0, len(group), size)):
            own = regressors[rows, :, kept][is_used[rows]].reshape(len(rows), len(flags), -1)
            chunk = _Sample(target[rows, kept], is_read[rows, kept], own, leads[rows])
            effect[rows, kept], variance[rows], log_offset[rows] = _fit(
                chunk, mean[rows, None], deviation[rows, None], flags, season, min(main, season)
            )
    return effect, variance, log_offset


def _fit(
    sample: _Sample, mean: Floats, deviation: Floats, flags: tuple[bool, ...], season: int, main: int
) -> tuple[Floats, Floats, Floats]:
    """Fits rows whose regressors are of the same kinds. The target's `mean` and `deviation` are [rows, 1].

    Returns:
        The effect, [rows, context + horizon]; its variance ahead, [rows, horizon]; and what was
        added to the target if the effect is on its logarithm, or else zero, [rows].
    """
    target, is_read, regressors, leads = sample
    context = target.shape[1]
    scaled = ((target - mean) / deviation * is_read).astype(np.float32)
    profiles = _profiles(scaled, sample, season, main)
    # As a share of the mean, so that a weak season is expected to change an effect but little.
    profiles[0] *= deviation / np.maximum(2 * np.abs(mean), deviation)
    expanded = [expand(regressors[:, at], flag, profiles, context, main) for at, flag in enumerate(flags)]
    groups = np.repeat(np.arange(len(flags)), list(map(len, expanded)))
    log_offset = _LOG_OFFSET * mean * (target.min(axis=1, keepdims=True) >= 0)
    logs, log_unit = _logarithms(target, is_read, log_offset, deviation)
    ahead = np.zeros(leads.shape, dtype=np.float32)
    table = np.stack([*chain(*expanded), np.hstack([logs, ahead]), np.hstack([scaled, ahead])], axis=1)

    white, is_usable = whiten(table[..., :context], is_read, season, main)
    remove_drift(white, is_usable)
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
    return effects.sum(axis=1) * unit, variance * unit**2, log_offset[:, 0] * is_log


def _profiles(target: Floats32, sample: _Sample, season: int, main: int) -> list[Floats32]:
    """The [rows, context] target's mean at each phase and, where that is a week, what makes each day a day off.

    Each is [rows, context + horizon].
    """
    context, count = target.shape[1], sample.is_read.sum(axis=1)
    # A rare event must stay out of a profile, or it would be explained by its own trace there.
    is_rare = rare_events(sample.regressors[..., :context], count).any(axis=1)
    is_ordinary = sample.is_read & ~(is_rare & (3 * is_rare.sum(axis=1) < count)[:, None])
    profiles = [phase_means(target, is_ordinary, season)]
    if season > main:
        profiles.append(_DAY_OFF_WEIGHT * (_oddest_day(profiles[0], main) - profiles[0]))
    phases = sample.leads % season
    return [np.hstack([repeated(one, context), np.take_along_axis(one, phases, axis=1)]) for one in profiles]


def _oddest_day(week: Floats32, day: int) -> Floats32:
    """Repeats, over a [rows, season] profile, the `day` steps in a row that are least like the other days."""
    days, phases = week.reshape(len(week), -1, day), np.arange(week.shape[1])
    oddness = np.abs(days - np.median(days, axis=1, keepdims=True)).reshape(week.shape)
    totals = np.hstack([oddness, oddness[:, :day]]).cumsum(axis=1)
    first = (totals[:, day:] - totals[:, :-day]).argmax(axis=1)[:, None] + 1
    return np.take_along_axis(week, (first + (phases - first) % day) % len(phases), axis=1)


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
