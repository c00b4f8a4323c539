"""How much of its past a column remembers: slots of 5 minutes, then quarter hours, hours and days.

Only slots that have a point are counted, so neither a silence nor a stray timestamp pushes anything out.
"""

import numpy as np

from rollcast_core.arrays import Ints
from rollcast_core.history.summaries import Summaries, starts_of_runs
from rollcast_core.time.clock import DAY, HOUR, MINUTE, utc_offsets

FINEST_SLOT = 5 * MINUTE
_QUARTER = 15 * MINUTE
SLOTS = (DAY, HOUR, _QUARTER, FINEST_SLOT)
FINE_SPAN = 21 * DAY
"""So long a feed keeps every point, if they are 5 minutes or more apart."""
HOURS = 8 * 7 * 24
DAYS = 3 * 366
_HOURS_BY_THE_QUARTER = 15 * 24
_FINE_SLOTS = 2 * DAY // FINEST_SLOT
_POINTS_LEFT_APART = 2
"""A summary takes as much room as so many points."""


def compact(summaries: Summaries, newer: Ints, zone: str) -> Summaries:
    """Combines rows by their age, and forgets the oldest. `newer` are the times of the points in the buffer."""
    times, sizes = np.append(summaries.first, newer), np.append(summaries.size, np.ones(len(newer), np.int64))
    offsets = utc_offsets(times, zone)
    # Hours are not the wall clock's, which repeats one.
    numbers = (times + offsets) // DAY, (times + offsets % HOUR) // HOUR, times // _QUARTER, times // FINEST_SLOT
    opens = [starts_of_runs(some) for some in numbers]
    days, hours, _, slots = map(np.flatnonzero, opens)

    few_points = len(times) - int(sizes[::-1].cumsum().searchsorted((FINE_SPAN + DAY) // FINEST_SLOT))
    fine_from = min(_back(slots, _FINE_SLOTS), max(_back(hours, FINE_SPAN // HOUR), few_points))
    # A tier starts with a whole day or hour.
    tier_starts = (
        _start_of(days, _back(hours, HOURS)),
        _start_of(hours, _back(hours, _HOURS_BY_THE_QUARTER)),
        _start_of(hours, fine_from),
    )
    is_start = opens[0].copy()
    for first, finer in zip(tier_starts, opens[1:], strict=True):
        is_start[first:] |= finer[first:]

    points_in_slot = np.add.reduceat(sizes, np.flatnonzero(is_start))[is_start.cumsum() - 1]
    is_start |= points_in_slot <= _POINTS_LEFT_APART
    kept = slice(_back(days, DAYS), summaries.rows)
    return summaries.take(kept).combined(is_start[kept])


def _back(starts: Ints, count: int) -> int:
    """The row at which the newest `count` whole slots begin."""
    return int(starts[-count - 1]) if len(starts) > count else 0


def _start_of(starts: Ints, row: int) -> int:
    return int(starts[starts.searchsorted(row, side="right") - 1])
