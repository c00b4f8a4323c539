"""Finds wild readings: brief excursions that are far larger than a series' other changes, and do not recur."""

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.preprocess.window_stats import WindowStats, count_by_row

LONGEST_GLITCH = 3
"""Readings in a row. What lasts longer is a change of level."""

_FEWEST_READINGS = 6
_LIGHT_TAIL, _HEAVY_TAIL = 3.0, 30.0
"""The range of how many times a rare change it takes to be wild."""
_BEYOND_DOUBT = 10.0
"""Times the usual limit."""
_ABSURD = 50.0
"""Times the size of the series' own readings."""
_SPAN_READINGS = 30
"""With so few readings, a wild one lies a whole span away from its neighbours."""
_ABSURD_AMONG_ZEROS = 1e4
_ERROR_CODES = np.array([-(2**31), -(2**15), -9999, -999, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1, np.inf])
_FLOAT32_LIMIT = 3e38


def find_wild(
    cells: Floats,
    filled: Floats,
    stats: WindowStats,
    gappy: Ints,
    seasons: tuple[int, ...],
    *,
    beyond_doubt: bool = False,
) -> dict[int, Ints]:
    """The columns of the wild readings of [rows, steps] windows, for each row that has some.

    `stats` are those of the `filled` windows, and `gappy` are the rows that needed filling.
    """
    length, most = cells.shape[1], _most_wild(cells.shape[1])
    lowest, highest = stats.lowest, stats.highest
    is_suspect = stats.large <= 2 * most
    if length > _FEWEST_READINGS and len(rows := is_suspect.nonzero()[0]):
        sizes = np.sort(np.abs(np.diff(filled[rows])))
        # With a margin, since filled gaps blur the changes.
        is_suspect[rows] = sizes[:, -1] > 0.8 * np.minimum(_limits(sizes), (highest - lowest)[rows] * 0.6)
    # Filling spreads a wild reading over a gap beside it, and repeats it in the padding. It still stands alone.
    if len(rows := gappy):
        upper = count_by_row(cells[rows] > (lowest + highest)[rows, None] / 2)
        lower = count_by_row(cells[rows] < (lowest + highest)[rows, None] / 2)
        is_suspect[rows] |= np.minimum(upper, lower) <= most
    if highest.max(initial=0) >= 2**15 - 1 or lowest.min(initial=0) <= -999:
        is_suspect |= _is_error_code(np.where(highest > -lowest, highest, lowest))
    if len(rows := (lowest == 0).nonzero()[0]):
        is_suspect[rows] |= count_by_row(cells[rows] == 0) <= most
    found = {
        row: wild_readings(cells[row], seasons, beyond_doubt=beyond_doubt) for row in is_suspect.nonzero()[0].tolist()
    }
    return {row: columns for row, columns in found.items() if len(columns)}


def wild_readings(cells: Floats, seasons: tuple[int, ...], *, beyond_doubt: bool = False) -> Ints:
    """The positions of the wild readings in one series of any length, which has NaN where nothing was read.

    With `beyond_doubt`, only those so far out that nobody would want them learned, scored or added up.
    """
    positions = np.flatnonzero(~np.isnan(cells))
    if len(positions) < 3:
        return positions[:0]
    is_code = _error_codes(cells[positions])
    codes, positions = positions[is_code], positions[~is_code]
    values = cells[positions]
    if len(values) < _FEWEST_READINGS:  # too few to judge by their changes
        sizes = np.abs(values)
        return np.union1d(codes, positions[(sizes > _ABSURD**2 * np.median(sizes)) & (np.median(sizes) > 0)])
    limit = _limit(values) * (_BEYOND_DOUBT if beyond_doubt else 1)
    excess = _excursions(values, limit)
    # A spike that the season has had no chance to repeat may be tomorrow's too.
    if seasons and excess.any():
        is_untested = (positions - seasons[0] < positions[0]) & (positions + seasons[0] > positions[-1])
        is_untested &= positions[-1] - positions[0] >= seasons[0]
        excess[is_untested & (np.abs(excess) < _LIGHT_TAIL * limit) & (values != 0)] = 0
    if not beyond_doubt:
        excess = np.where(excess != 0, excess, _dropouts(values))
    lone, calm = [], positions[excess == 0]
    for at in excess.nonzero()[0].tolist():
        following = calm.searchsorted(positions[at])
        neighbours = calm[max(following - 1, 0) : following + 1]
        if not _is_seasonal(cells, positions[at], neighbours, excess[at], seasons):
            lone.append(at)
    return np.union1d(codes, positions[lone]) if lone else codes


def _most_wild(readings: int) -> int:
    """Five in 500. More of a kind are part of the series."""
    return max(round(readings**0.5 / 4.5), 1)


def _limits(sizes: Floats) -> Floats:
    """[rows]: the change that is wild, given each row's sorted absolute changes. Heavy tails raise it."""
    count = sizes.shape[1]
    rank = count - 1 - 2 * _most_wild(count + 1)
    rare, common = sizes[:, rank], sizes[:, min(count * 4 // 5, rank)]
    tail = (rare / np.maximum(common, rare / _HEAVY_TAIL + 1e-300)) ** 2
    limits: Floats = rare * tail.clip(_LIGHT_TAIL, _HEAVY_TAIL) * (1 + 10 / count)
    return limits


def _limit(values: Floats) -> float:
    """The change that is wild in one series: judged by its other changes, and kept in proportion to its span."""
    count, most = len(values), _most_wild(len(values))
    sizes, ranked = np.sort(np.abs(values[1:] - values[:-1])), np.sort(values)
    if not (limit := float(_limits(sizes[None])[0])):
        # A series that hardly ever changes has only its level to be measured by.
        return _BEYOND_DOUBT * abs(float(ranked[count // 2])) or _ABSURD_AMONG_ZEROS
    inner = max(count // 10, most)
    span, bulk = float(ranked[-1 - most] - ranked[most]), float(ranked[-1 - inner] - ranked[inner])
    # A load that switches has heavy-tailed changes, yet keeps to its span.
    if span < _HEAVY_TAIL * bulk:
        limit = min(limit, max(span * max((span / bulk) ** 2 / 2, 1), _LIGHT_TAIL * sizes[-1 - 2 * most]))
    # A few smooth readings say little about how large a change can be.
    return max(limit, span * _SPAN_READINGS / count)


def _excursions(values: Floats, limit: float) -> Floats:
    """How far each reading of a brief excursion lies beyond the steady readings around it. Zero for all others."""
    edges = np.array([-1, *(np.abs(values[1:] - values[:-1]) > limit).nonzero()[0], len(values) - 1])
    lengths = edges[1:] - edges[:-1]
    is_brief = (lengths <= LONGEST_GLITCH).repeat(lengths)
    excess = np.zeros(len(values))
    if not is_brief.any() or is_brief.all():
        return excess
    brief, steady = is_brief.nonzero()[0], (~is_brief).nonzero()[0]
    following = steady.searchsorted(brief)
    nearest = steady.take([following - 1, following], mode="clip")
    around = values[nearest]
    beyond = values[brief] - values[brief].clip(around.min(axis=0), around.max(axis=0))
    # A sound reading between two glitches has had some steps in which to move.
    steps_away = np.abs(nearest - brief).min(axis=0)
    excess[brief] = np.where(np.abs(beyond) > limit * (1 + (steps_away - 1) / _LIGHT_TAIL), beyond, 0)

    newest = max(len(values) - 1 - np.flatnonzero(excess == 0)[-1], lengths[-1])
    if excess[-newest:].any() and is_brief[-1] and _may_last(values, newest, values[steady], edges[1:-1]):
        excess[-newest:] = 0
    sizes = np.abs(excess)
    if np.count_nonzero(sizes) > max(_most_wild(len(values)), LONGEST_GLITCH):
        excess[sizes < _BEYOND_DOUBT * np.median(sizes[sizes > 0])] = 0
    return excess


def _may_last(values: Floats, newest: int, steady: Floats, edges: Ints) -> bool:
    """Whether the `newest` readings, which have left the steady ones and not come back, are likely to be right."""
    leap = values[-1] - values[-newest - 1]
    if newest <= LONGEST_GLITCH and abs(leap) > _ABSURD * np.abs(steady).max() > 0:
        return False
    if newest > 1:
        return True
    # A lone one is borne out by a start in the same direction, or by like leaps that lasted.
    earlier = (values[edges[:-1] + 1] - values[edges[:-1]]) / leap
    alike = np.count_nonzero((earlier > 0.5) & (earlier < 2)) - np.count_nonzero(earlier < -0.5)
    return bool((values[-2] - values[-3]) / leap > 0.5 or alike >= 2)


def _dropouts(values: Floats) -> Floats:
    """The same for the odd zero in a series that otherwise keeps well clear of zero."""
    is_zero = values == 0
    is_lasting = is_zero[-2:].all()
    if not is_zero.any() or is_zero.sum() > _most_wild(len(values)) or is_lasting:
        return np.zeros(len(values))
    others = values[~is_zero]
    is_clear = others.min() > np.abs(np.diff(others)).mean() * 1.5
    return np.where(is_zero & is_clear, -others.min(), 0)


def _is_seasonal(cells: Floats, position: int, neighbours: Ints, excess: float, seasons: tuple[int, ...]) -> bool:
    """Whether most other cycles stand out in the same way at this phase from those of its `neighbours`."""
    for season in seasons:
        others = np.arange(position % season, len(cells), season)
        others = others[(others != position) & ~np.isnan(cells[others])]
        around = cells.take(others + (neighbours - position)[:, None], mode="clip")
        shares = np.fmin.reduce((cells[others] - around) / excess)
        if 2 * np.count_nonzero(shares > 1 / 3) > len(others):
            return True
    return False


def _is_error_code(values: Floats) -> Mask:
    is_code: Mask = (_ERROR_CODES[_ERROR_CODES.searchsorted(values)] == values) | (np.abs(values) >= _FLOAT32_LIMIT)
    return is_code


def _error_codes(values: Floats) -> Mask:
    """What devices send for a failed reading is wild however often it comes, if it lies far from the rest."""
    is_code = _is_error_code(values)
    if is_code.any() and is_code.mean() < 0.5:
        others = values[~is_code]
        lowest, highest = others.min(), others.max()
        is_far: Mask = np.abs(values - values.clip(lowest, highest)) > highest - lowest
        return is_code & is_far
    return np.zeros(len(values), dtype=bool)
