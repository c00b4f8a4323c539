"""Takes out of series what their own past explains: a shared season or trend is no sign that one moves another."""

import numpy as np

from rollcast_core.arrays import Floats32, Mask

# Plain differences would hide an effect that builds up over several steps.
_MOST_PERSISTENCE = 0.85
SLOW_WAVES = 4


def phase_means(cells: Floats32, is_read: Mask, season: int) -> Floats32:
    """[..., season]: the mean of the read cells at each phase, counted from the step after the last."""
    counts = _phase_sums(is_read.astype(np.float32), season)
    return _phase_sums(cells if is_read.all() else np.where(is_read, cells, 0), season) / np.maximum(counts, 1)


def _phase_sums(cells: Floats32, season: int) -> Floats32:
    part = cells.shape[-1] % season
    cycles = cells[..., part:].reshape(*cells.shape[:-1], -1, season)
    sums: Floats32 = np.einsum("...ij->...j", cycles)
    sums[..., season - part :] += cells[..., :part]
    return sums


def autocorrelation(cells: Floats32, lag: int = 1) -> Floats32:
    """[..., 1]: that of centred [..., steps] cells, or 0 if it is negative."""
    ratio: Floats32 = np.vecdot(cells[..., lag:], cells[..., :-lag]) / (np.vecdot(cells, cells) + 1e-20)
    return ratio.clip(0, 1)[..., None]


def whiten(cells: Floats32, is_read: Mask, season: int, cycle: int = 1) -> tuple[Floats32, Mask]:
    """Filters finite [rows, series, steps] cells, all of a row alike, so that its last series is nearly white noise.

    What goes is the part that lasts from one step to the next, the profile over `season` steps, and the part that
    lasts from one `cycle` to the next. Also returns the [rows, steps] that are usable. The others are zero.
    """
    phases = np.arange(-cells.shape[2], 0) % season
    departures = (cells[:, -1] - phase_means(cells[:, -1], is_read, season)[:, phases]) * is_read
    white = _less_earlier(cells, np.minimum(autocorrelation(departures), _MOST_PERSISTENCE), 1)
    is_usable = is_read.copy()
    is_usable[:, 1:] &= is_read[:, :-1]
    is_usable[:, 0] = False
    usable = is_usable[:, None].astype(np.float32)
    white *= usable
    white -= (_phase_sums(white, season) / np.maximum(_phase_sums(usable, season), 1)).take(phases, axis=2)
    white *= usable
    if cycle > 1:
        white = _less_earlier(white, autocorrelation(white[:, -1], cycle), cycle)
        white *= usable
    return white, is_usable


def _less_earlier(cells: Floats32, share: Floats32, lag: int) -> Floats32:
    rest = np.zeros_like(cells)
    np.multiply(cells[..., :-lag], -share[..., None], out=rest[..., lag:])
    rest += cells
    return rest


def remove_slow_level(white: Floats32, is_usable: Mask) -> None:
    """Takes the few slowest waves out of [rows, series, steps] whitened cells, in place."""
    count = np.maximum(is_usable.sum(axis=1), 1).astype(np.float32)[:, None, None]
    place = (is_usable.cumsum(axis=1, dtype=np.float32)[:, None] - 0.5) / count
    waves = np.cos(np.pi * np.arange(1, SLOW_WAVES + 1, dtype=np.float32)[:, None] * place)
    waves *= is_usable[:, None] * np.sqrt(2 / count)  # which makes them orthonormal
    white -= white @ waves.mT @ waves
