"""Turns a window's raw features into regressors, and those into the columns of a regression."""

from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Ints, Mask
from rollcast_core.preprocess.whitening import autocorrelation, phase_means, whiten
from rollcast_core.table import LARGEST_NUMBER

FEWEST_READINGS = 12
_MOST_CATEGORIES = 12
_WILD, _WILD_AHEAD = 5.0, 50.0
"""How far a reading may lie from the others, in times their spread. Ahead, a new value is more likely meant."""
_EXTRAPOLATION = 0.5
"""How far beyond its range in the window a feature is followed, in widths of that range."""
_LONGEST_LEAD = 168
_LEAD_DEVIATIONS = 5.0
"""A correlation at some lag counts if it is so many standard errors from zero."""
_KNOTS = np.array([0.03, 0.15, 0.3, 0.5, 0.7, 0.85, 0.97])
"""The quantiles of a feature at which its effect may bend."""
_DELAYS = (3, 12)
_NEIGHBOURS = 4
_RARE_SHARE = 0.1


def encode(features: Floats, context: int) -> Floats32:
    """Scales [B, features, steps] so that each spans 0 to 1 in its window, as [B, regressors, steps].

    Text becomes one flag for each common category. NaN marks unread and wild cells, and all of a constant.
    """
    is_text = features > LARGEST_NUMBER
    columns = [np.where(is_text, np.nan, features)]
    for index in np.flatnonzero(is_text.any(axis=(0, 2))).tolist():
        is_category = is_mostly_text(features[:, index])
        flags = np.full((len(features), _MOST_CATEGORIES, features.shape[2]), np.nan)
        for row in np.flatnonzero(is_category).tolist():
            _one_hot(features[row, index], context, flags[row])
        columns[0][is_category, index] = np.nan
        columns.append(flags[:, ~np.isnan(flags).all(axis=(0, 2))])
    cells = np.concatenate(columns, axis=1)
    past, ahead = cells[..., :context], cells[..., context:]

    ranked, count = np.sort(past), (~np.isnan(past)).sum(axis=2, keepdims=True)
    low = np.take_along_axis(ranked, np.minimum(1 + count // 100, context - 1), axis=2)
    high = np.take_along_axis(ranked, np.maximum(count - 2 - count // 100, 0), axis=2)
    spread = np.where(high > low, high - low, np.inf)  # in a feature that rests, every move is meant
    for part, reach in ((past, _WILD), (ahead, _WILD_AHEAD)):
        part[(part < low - reach * spread) | (part > high + reach * spread)] = np.nan
    lowest, highest = np.fmin.reduce(past, axis=2, keepdims=True), np.fmax.reduce(past, axis=2, keepdims=True)
    cells -= lowest
    cells /= np.where((highest > lowest) & (count >= FEWEST_READINGS), highest - lowest, np.nan)
    np.clip(ahead, -_EXTRAPOLATION, 1 + _EXTRAPOLATION, out=ahead)
    return cells.astype(np.float32)


def is_mostly_text(cells: Floats) -> Mask:
    """[rows]: whether [rows, steps] cells of a feature are categories, and not numbers with a stray word among them."""
    is_text: Mask = (cells > LARGEST_NUMBER).sum(axis=1) > (cells <= LARGEST_NUMBER).sum(axis=1)
    return is_text


def _one_hot(cells: Floats, context: int, flags: Floats) -> None:
    """Writes flags for the commonest categories of [steps] cells into [categories, steps]."""
    past = cells[:context]
    codes, counts = np.unique(past[past > LARGEST_NUMBER], return_counts=True)
    codes = codes[np.argsort(-counts, kind="stable")[: len(flags)]]
    flags[: len(codes)] = cells == codes[:, None]
    read = np.flatnonzero(~np.isnan(past))
    # A column of events is blank on ordinary days, so there a blank means that none takes place.
    if len(read) and 2 * len(read) > context - read[0]:
        flags[:, np.isnan(cells)] = np.nan


def reach(regressors: Floats32, context: int) -> Ints:
    """For [..., steps] regressors, the last step ahead that has a reading, or 0."""
    leads = np.arange(1, regressors.shape[-1] - context + 1)
    last: Ints = (~np.isnan(regressors[..., context:]) * leads).max(axis=-1)
    return last


def delay_leaders(regressors: Floats32, target: Floats32, is_read: Mask, season: int) -> None:
    """Delays, in place, each past-only regressor that runs ahead of its target, so that it reaches the horizon.

    The regressors are [rows, regressors, steps] and the target [rows, context]. A lead must stand out from chance, and
    from every lag at which the regressor keeps pace or follows: a copy of the target has none.
    """
    context = target.shape[1]
    rows, columns = np.nonzero((reach(regressors, context) == 0) & ~np.isnan(regressors).all(axis=2))
    if not len(rows):
        return
    pairs = np.stack([regressors[rows, columns, :context], target[rows]], axis=1)
    white, is_usable = whiten(np.nan_to_num(pairs), is_read[rows] & ~np.isnan(pairs[:, 0]), season)
    count = np.maximum(is_usable.sum(axis=1), 1)
    # Any two spikes meet at some lag, so none may count for much.
    limit = 3 * np.abs(white).sum(axis=2, keepdims=True) / count[:, None, None].astype(np.float32)
    white = white.clip(-limit, limit)
    longest = min(context // 4, _LONGEST_LEAD)
    lags, size = np.arange(-longest, longest + 1), -(-(context + longest) // 256) * 256
    spectra = np.fft.rfft(white, size)
    products = np.abs(np.fft.irfft(spectra[:, 1] * spectra[:, 0].conj(), size)[:, lags])
    chance = np.sqrt(np.vecdot(white, white).prod(axis=1) / count)
    rival = np.maximum(_LEAD_DEVIATIONS * chance, 1.5 * products[:, lags <= 0].max(axis=1))
    for at in np.flatnonzero(products.max(axis=1) > rival).tolist():
        cells, lead = regressors[rows[at], columns[at]], lags[products[at].argmax()]
        cells[lead:], cells[:lead] = cells[:-lead].copy(), np.nan


class Filled(NamedTuple):
    """Series whose unread cells hold what was to be expected there. Both fields are [N, steps]."""

    cells: Floats32
    variance: Floats32
    """Of that guess, and zero where there was a reading."""


def fill(cells: Floats32, context: int, season: int) -> Filled:
    """Fills [N, steps] with the seasonal profile plus the last departure from it, which fades as others have."""
    is_read, steps = ~np.isnan(cells), np.arange(cells.shape[1])
    was_read = is_read[:, :context]
    mean = phase_means(cells[:, :context], was_read, 1)
    usual = mean + phase_means(cells[:, :context] - mean, was_read, season)[:, (steps - context) % season]
    last = np.maximum.accumulate(is_read * steps, axis=1)
    departures = np.take_along_axis(np.where(is_read, cells - usual, 0), last, axis=1)
    past = departures[:, :context]
    lasting = autocorrelation(past) ** (steps - last).astype(np.float32)
    variance = phase_means(past**2, was_read, 1) * (1 - lasting**2)
    return Filled(np.where(is_read, cells, usual + lasting * departures), variance)


def rare_events(regressors: Floats32, steps: Ints) -> Mask:
    """[rows, regressors, context]: where a regressor that mostly rests, over [rows] real `steps`, is away from rest."""
    is_up, is_down = regressors > 0, regressors < 1
    most = _RARE_SHARE * steps[:, None, None]
    is_rare: Mask = is_up & (is_up.sum(axis=2, keepdims=True) <= most)
    is_rare |= is_down & (is_down.sum(axis=2, keepdims=True) <= most)
    return is_rare


def expand(regressor: Floats32, is_flag: bool, profiles: list[Floats32], context: int, season: int) -> list[Floats32]:
    """The columns of a [rows, steps] regressor: itself first, and then the ways in which its effect may bend or lag.

    An effect may also follow one of the target's seasonal `profiles`, [rows, steps] each: rain takes more cyclists
    off the road at the rush hour. A number takes only the first of them.
    """
    is_read = ~np.isnan(regressor[:, :context])
    cells = regressor - phase_means(regressor[:, :context], is_read, 1)
    cells /= np.sqrt(phase_means(cells[:, :context] ** 2, is_read, 1)) + 1e-6
    ranked = np.sort(cells[:, :context])
    knots = np.take_along_axis(ranked, (is_read.sum(axis=1)[:, None] * _KNOTS).astype(np.int64), axis=1)
    if (has_gaps := np.isnan(cells).any(axis=1)).any():
        cells[has_gaps] = fill(cells[has_gaps], context, season).cells
    knots, middle = knots.T[..., None], len(_KNOTS) // 2
    if is_flag:
        cells -= knots[middle]  # so that it is zero on ordinary days
        before = np.concatenate([cells[:, :1], cells[:, :-1]], axis=1)
        return [cells, before - cells, *(cells * profile for profile in profiles)]
    hinges = [*np.minimum(cells - knots[:middle], 0), *np.maximum(cells - knots[middle:], 0)]
    lagging = [smooth - cells for smooth in _smoothed(cells)]
    return [cells, *hinges, *lagging, cells * profiles[0]]


def _smoothed(cells: Floats32) -> list[Floats32]:
    """A centred mean of [rows, steps] cells, and a trailing triangular mean for each of the delays."""
    steps, margin = cells.shape[1], 2 * max(_DELAYS)
    sums = np.pad(cells.astype(np.float64), ((0, 0), (margin, _NEIGHBOURS)), mode="edge").cumsum(axis=1)
    twice = sums.cumsum(axis=1)

    def earlier(totals: Floats, lag: int) -> Floats:
        return totals[:, margin - lag :][:, :steps]

    means = [(earlier(sums, -_NEIGHBOURS) - earlier(sums, _NEIGHBOURS + 1)) / (2 * _NEIGHBOURS + 1)]
    means += [(earlier(twice, 0) - 2 * earlier(twice, lag) + earlier(twice, 2 * lag)) / lag**2 for lag in _DELAYS]
    return [mean.astype(np.float32) for mean in means]
