"""The forecast that needs no training: simple rules, blended by how well each did within the window.

A rule is a season's profile (or none), moved by the series' latest distance from it, on top of a trend where
one is clear.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats32, Ints
from rollcast_core.file_options import SeriesKind
from rollcast_core.preprocess.window_stats import count_by_row
from rollcast_core.preprocess.windows import Inputs
from rollcast_core.spec import LEVELS, MEDIAN, ModelSpec
from rollcast_core.time.clock import DAY, HOUR, MINUTE, WEEK

# A logistic distribution's quantiles, in mean absolute errors. At 10 and 90% normal and Laplace errors agree.
SPREADS = (np.log(np.divide(LEVELS, np.subtract(1, LEVELS))) / np.log(4)).astype(np.float32)
_CLEAR_TREND = 3.5  # standard errors
_CYCLES = 6
"""A profile is the mean of up to so many, or the last one alone."""
_SPANS = (1, 6, 32)
"""The numbers of steps that the distance from a profile is averaged over."""
_TESTED_LEADS = (1, 3, 10, 30, 100, 300)
_TESTED_STEPS = 168
"""Or, if a week has more and is in the window, a sample of it: a rule that fits Friday may fail on Saturday."""
_ENOUGH_TESTS = 91
"""A profile counts once it has been tried on so many steps, or on a quarter of its season."""
_SMOOTHED_OVER = 40 * MINUTE
"""A few weeks of short steps make a noisy profile."""
_EDGE = 3
_DECISIVENESS = 9
"""A rule's weight is its error to the minus this."""
_RESTING_SHARE = 0.3
_FEWEST_STEPS_FOR_SHARES = 12


class _Profile(NamedTuple):
    season: int
    cycles: int
    smoothing: int = 1
    """The neighbouring steps that it is averaged over."""


@dataclass(frozen=True)
class Baseline:
    """The baseline as a `Predictor`, which takes the same inputs as a network and gives the same output."""

    spec: ModelSpec
    kinds: Sequence[SeriesKind] = ()
    """The kind of each row of the inputs that it will be given."""

    def __call__(self, inputs: Inputs) -> Floats32:
        spec = self.spec
        history = inputs.history.reshape(-1, spec.context)
        steps = np.rint(inputs.coverage.ravel() * spec.context).astype(np.int64)
        slope = _clear_slope(history, steps, spec.seasons)
        flat = np.asarray(history - slope * np.arange(1 - spec.context, 1, dtype=np.float32), np.float32)

        cycles, tested = _cycles(spec), _TESTED_STEPS
        profiles = [_Profile(0, 0), *(_Profile(cycle, _CYCLES) for cycle in cycles)]
        profiles += [_Profile(main, 1) for main in cycles[:1]]
        if spec.step.duration < HOUR and spec.context * spec.step.duration > 2 * WEEK:
            tested, width = cycles[1], 2 * max(_SMOOTHED_OVER // spec.step.duration // 2, 1) + 1
            profiles += [_Profile(tested, _CYCLES, width), _Profile(tested, 1, width)]
            _tame_lone_week(flat, steps, tested)
        rules = [_try_profile(flat, steps, profile, spec.horizon, tested) for profile in profiles]
        forecasts, errors = map(np.concatenate, zip(*rules, strict=True))
        weights = ((errors.min(axis=0) + 1e-9) / (errors + 1e-9)) ** _DECISIVENESS
        weights /= weights.sum(axis=0)
        median = (weights * forecasts).sum(axis=0) + slope * np.arange(1, spec.horizon + 1, dtype=np.float32)
        error = (weights * errors).sum(axis=0)
        quantiles: Floats32 = median[:, None] + SPREADS[:, None] * error[:, None]
        recent = history[:, -_TESTED_STEPS:]
        resting = count_by_row(recent == history.min(axis=1, keepdims=True))
        for row in (resting >= _RESTING_SHARE * recent.shape[1]).nonzero()[0].tolist():
            is_state = bool(self.kinds) and self.kinds[row] == "state"
            _prefer_plain_shares(quantiles[row], error[row], history[row, -steps[row] :], is_state)
        return quantiles.reshape(*inputs.coverage.shape, len(LEVELS), spec.horizon)


def _cycles(spec: ModelSpec) -> list[int]:
    """The two main seasons. Below a day those are the day and the week, to the nearest step, where they fit."""
    if spec.step.unit != "micros":
        return list(spec.seasons[:2])
    rounded = [round(cycle / spec.step.duration) for cycle in (DAY, WEEK)]
    return list(dict.fromkeys([cycle for cycle in rounded if 1 < cycle < spec.context] + list(spec.seasons)))[:2]


def _tame_lone_week(history: Floats32, steps: Ints, week: int) -> None:
    """Draws in, in place, what lies far outside all that came since and has had no chance to come again.

    With under two weeks of history, an outage in the first would otherwise pass for the weekly pattern.
    """
    for row in ((steps >= week + week // 7) & (steps < 2 * week)).nonzero()[0].tolist():
        since = history[row, week - steps[row] :]
        history[row] = history[row].clip(since.min() - np.ptp(since) / 2, since.max() + np.ptp(since) / 2)


def _prefer_plain_shares(quantiles: Floats32, error: Floats32, history: Floats32, is_state: bool) -> None:
    """Gives a series that mostly rests, as a slow seller does, its own quantiles wherever no rule beats them."""
    ranked = np.sort(history)
    is_resting = history == ranked[0]
    by_chance = 2 * is_resting.mean() * np.count_nonzero(~is_resting)
    # Long spells, such as a turbine's calms, say more about the next steps than their share does.
    has_spells = np.count_nonzero(is_resting[1:] != is_resting[:-1]) < by_chance / 2
    rests = is_resting[-_TESTED_STEPS:].mean() >= _RESTING_SHARE  # the caller's count took in the padding
    if len(history) < _FEWEST_STEPS_FOR_SHARES or not rests or (has_spells and not is_state):
        return
    shares = ranked[(np.array(LEVELS) * len(ranked)).astype(np.int64)]
    is_better = np.abs(history[-_TESTED_STEPS:] - shares[MEDIAN]).mean() < error
    if is_state:  # its steps are means over time, and so is its forecast
        shares[MEDIAN] = history.mean()
        shares[:MEDIAN], shares[MEDIAN:] = (
            shares[:MEDIAN].clip(max=shares[MEDIAN]),
            shares[MEDIAN:].clip(min=shares[MEDIAN]),
        )
    quantiles[:, is_better] = shares[:, None]


def _try_profile(
    history: Floats32, steps: Ints, rule: _Profile, horizon: int, tested: int
) -> tuple[Floats32, Floats32]:
    """The forecasts of one profile's rules and their mean absolute errors, each [rules, rows, horizon]."""
    leads, interpolation = _tested_leads(horizon, tested)
    season, (residuals, profile) = rule.season, _without_profile(history, *rule, horizon)
    stride, tested = tested // (2 * _TESTED_STEPS) | 1, min(tested, residuals.shape[1])
    distances = _trailing_means(residuals, tested + leads[-1], with_zero=season > 0)

    sample = residuals[:, -tested::stride]
    misses = np.abs(np.stack([sample - distances[..., -tested - lead : -lead : stride] for lead in leads], 2))
    counts = np.minimum(steps[:, None] - season - leads, tested)
    if counts.min() < tested:
        misses *= np.arange(tested, 0, -stride) <= counts[..., None]
    errors = misses @ np.ones(sample.shape[1], np.float32) / np.maximum(counts / stride, 1).astype(np.float32)
    # Where the history is too short to test a lead, errors grow as a random walk's do.
    errors = np.where(counts > leads // 2, errors, errors[..., :1] * np.sqrt(leads, dtype=np.float32))
    if season and tested > _TESTED_STEPS:  # a profile alone does as well at any lead, so a week and a day will do
        errors[-1] = errors[-1, :, :1]
    errors = np.maximum.accumulate(errors, axis=2) @ interpolation
    if season:
        errors *= (np.arange(horizon, dtype=np.float32) // season + 1) ** 0.15
        errors[:, counts[:, 0] <= max(min(season // 4, _ENOUGH_TESTS), 2)] = 1e9
    return profile + distances[..., -1:], errors


def _without_profile(
    history: Floats32, season: int, cycles: int, smoothing: int, horizon: int
) -> tuple[Floats32, Floats32]:
    """What is left of each step once the cycles before it have had their say, and what they say of the horizon."""
    if not season:
        return history, np.zeros((1, horizon), np.float32)
    profile = history.copy()
    for cycle in range(1, min(cycles, history.shape[1] // season)):
        profile[:, cycle * season :] += (history[:, : -cycle * season] - profile[:, cycle * season :]) / (cycle + 1)
    if smoothing > 1:
        # The newest steps have no later neighbours, so those of a cycle earlier stand in.
        side, length = smoothing // 2, profile.shape[1]
        wrapped = np.concatenate([profile[:, :side], profile, profile[:, -season : side - season]], axis=1)
        change = np.mean([wrapped[:, at : at + length] for at in range(smoothing)], axis=0) - profile
        # What would move by more than noise does is an edge, and stays sharp.
        noise = np.median(np.abs(change[:, -season::smoothing]), axis=1, keepdims=True)
        profile += change.clip(-_EDGE * noise, _EDGE * noise)
    return history[:, season:] - profile[:, :-season], profile[:, np.arange(horizon) % season - season]


def _trailing_means(values: Floats32, length: int, with_zero: bool) -> Floats32:
    """[spans, rows, length]: the means that end at each of the last steps."""
    sums = values.take(np.arange(-length - _SPANS[-1], 0) + values.shape[1], axis=1, mode="clip").cumsum(axis=1)
    means = [(sums[:, -length:] - sums[:, -length - span : -span]) / np.float32(span) for span in _SPANS]
    if with_zero:
        means.append(np.zeros_like(means[0]))
    return np.stack(means)


@lru_cache(maxsize=64)
def _tested_leads(horizon: int, tested: int) -> tuple[Ints, Floats32]:
    """The leads, and the [leads, horizon] weights that carry their errors to every step ahead."""
    leads, ahead = np.array(_TESTED_LEADS[: np.searchsorted(_TESTED_LEADS, horizon) + 1]), np.arange(1, horizon + 1)
    leads = leads[leads < tested]
    weights = [np.interp(np.sqrt(ahead), np.sqrt(leads), row) for row in np.eye(len(leads))]
    return leads, (weights * np.maximum(ahead / leads[-1], 1) ** 0.25).astype(np.float32)


def _clear_slope(history: Floats32, steps: Ints, seasons: tuple[int, ...]) -> Floats32:
    """[rows, 1]: the mean change per step, at the lag where it stands out most, or zero."""
    slope, clarity = np.zeros(len(history)), np.full(len(history), _CLEAR_TREND)
    for lag in (1, seasons[0] if seasons else 8):
        if lag >= history.shape[1]:
            continue
        changes, counts = history[:, lag:] - history[:, :-lag], np.maximum(steps - lag, 0)
        if counts.min() < changes.shape[1]:
            changes *= np.arange(changes.shape[1], 0, -1) <= counts[:, None]
        mean = changes.sum(axis=1) / np.maximum(counts, 1)
        variance = np.einsum("ij,ij->i", changes, changes) / np.maximum(counts, 1) - mean**2
        independent = np.maximum(counts / lag - 1, 0)
        score = np.abs(mean) * np.sqrt(independent / np.maximum(variance, 1e-12))
        slope, clarity = np.where(score > clarity, mean / lag, slope), np.maximum(score, clarity)
    return slope.astype(np.float32)[:, None]
