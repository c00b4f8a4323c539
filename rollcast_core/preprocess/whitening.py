"""Takes out of series what their own past explains: a shared season or trend is no sign that one moves another."""

import numpy as np

from rollcast_core.arrays import Floats32, Mask

# Plain differences would hide an effect that builds up over several steps.
_MOST_PERSISTENCE = 0.85
SLOW_WAVES = 4
_RECENCY = 2.5
"""The weight of the newest step in a fit, in times that of the oldest."""


def phase_means(cells: Floats32, is_read: Mask, season: int) -> Floats32:
    """[..., season]: the mean of the read cells at each phase, counted from the step after the last."""
    counts = _phase_sums(is_read.astype(np.float32), season).clip(1)
    means: Floats32 = _phase_sums(cells if is_read.all() else np.where(is_read, cells, 0), season) / counts
    return means


def _phase_sums(cells: Floats32, season: int) -> Floats32:
    part = cells.shape[-1] % season
    cycles = cells[..., part:].reshape(*cells.shape[:-1], -1, season)
    sums: Floats32 = np.einsum("...ij->...j", cycles)
    sums[..., season - part :] += cells[..., :part]
    return sums


def repeated(profile: Floats32, steps: int) -> Floats32:
    """Lays a [..., season] profile from `phase_means` over the last `steps` of the history."""
    return np.tile(profile, -(-steps // profile.shape[-1]))[..., -steps:]


def autocorrelation(cells: Floats32, lag: int = 1) -> Floats32:
    """[..., 1]: that of centred [..., steps] cells, or 0 if it is negative."""
    ratio: Floats32 = np.vecdot(cells[..., lag:], cells[..., :-lag]) / (np.vecdot(cells, cells) + 1e-20)
    return ratio.clip(0, 1)[..., None]


def whiten(cells: Floats32, is_read: Mask, season: int, cycle: int = 1) -> tuple[Floats32, Mask]:
    """Filters finite [rows, series, steps] cells, all of a row alike, so that its last series is nearly white noise.

    What goes is the part that lasts from one step to the next, the profile over `season` steps, and the part that
    lasts from one `cycle` to the next. Also returns the [rows, steps] that are usable. The others are zero.
    """
    departures = cells[:, -1:].copy()
    _remove_profile(departures, is_read, season)
    white = _less_earlier(cells, np.minimum(autocorrelation(departures), _MOST_PERSISTENCE), 1)
    is_usable = is_read.copy()
    is_usable[:, 1:] &= is_read[:, :-1]
    is_usable[:, 0] = False
    _remove_profile(white, is_usable, season)
    if cycle > 1:
        white = _less_earlier(white, autocorrelation(white[:, -1:], cycle), cycle)
        _blank(white, is_usable)
    return white, is_usable


def _remove_profile(cells: Floats32, is_read: Mask, season: int) -> None:
    """Takes the mean of each phase off [rows, series, steps] cells, in place, and sets those not read to zero."""
    _blank(cells, is_read)
    counts = _phase_sums(is_read[:, None].astype(np.float32), season).clip(1)
    cells -= repeated(_phase_sums(cells, season) / counts, cells.shape[2])
    _blank(cells, is_read)


def _blank(cells: Floats32, is_read: Mask) -> None:
    rows, steps = np.divmod(np.flatnonzero(~is_read), is_read.shape[1])
    cells[rows, :, steps] = 0


def _less_earlier(cells: Floats32, share: Floats32, lag: int) -> Floats32:
    rest = np.empty_like(cells)
    rest[..., :lag] = 0
    np.multiply(cells[..., :-lag], -share, out=rest[..., lag:])
    rest += cells
    return rest


def remove_drift(white: Floats32, is_usable: Mask) -> None:
    """Takes the slowest waves out of [rows, series, steps] whitened cells and weights the newer steps, in place."""
    count = np.maximum(is_usable.sum(axis=1), 1).astype(np.float32)[:, None, None]
    place = (is_usable.cumsum(axis=1, dtype=np.float32)[:, None] - 0.5) / count
    waves = np.cos(np.pi * np.arange(1, SLOW_WAVES + 1, dtype=np.float32)[:, None] * place)
    waves *= is_usable[:, None] * np.sqrt(2 / count)  # which makes them orthonormal
    white -= white @ waves.mT @ waves
    white *= _RECENCY ** (place / 2 - 0.25)
