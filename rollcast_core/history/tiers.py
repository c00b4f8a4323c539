"""How much of its past a column remembers: slots of 5 minutes, then hours, then days.

Only slots that have a point are counted, so neither a silence nor a stray timestamp pushes anything out.
"""

import numpy as np

from rollcast_core.arrays import Ints, Mask
from rollcast_core.history.summaries import Summaries, starts_of_runs
from rollcast_core.time.clock import DAY, HOUR, MINUTE, utc_offsets

FINEST_SLOT = 5 * MINUTE
FINE_SPAN = 21 * DAY
"""So long a feed keeps every point, if they are 5 minutes or more apart."""
HOURS = 8 * 7 * 24
DAYS = 3 * 366
_FINE_SLOTS = 2 * DAY // FINEST_SLOT
_POINTS_LEFT_APART = 2
"""A summary takes as much room as so many points."""


def compact(summaries: Summaries, newer: Ints, zone: str) -> Summaries:
    """Combines rows by their age, and forgets the oldest. `newer` are the times of the points in the buffer."""
    times, sizes = np.append(summaries.first, newer), np.append(summaries.size, np.ones(len(newer), np.int64))
    opens_slot, opens_hour, opens_day = slot_starts(times, zone)
    slots, hours, days = map(np.flatnonzero, (opens_slot, opens_hour, opens_day))

    few_points = len(times) - int(sizes[::-1].cumsum().searchsorted((FINE_SPAN + DAY) // FINEST_SLOT))
    fine_from = min(_back(slots, _FINE_SLOTS), max(_back(hours, FINE_SPAN // HOUR), few_points))
    hourly_from = _start_of(days, _back(hours, HOURS))
    is_start = np.concatenate([opens_day[:hourly_from], opens_hour[hourly_from:]])
    fine_from = max(_start_of(hours, fine_from), hourly_from)
    is_start[fine_from:] = opens_slot[fine_from:]

    points_in_slot = np.add.reduceat(sizes, np.flatnonzero(is_start))[is_start.cumsum() - 1]
    is_start |= points_in_slot <= _POINTS_LEFT_APART
    kept = slice(_back(days, DAYS), summaries.rows)
    return summaries.take(kept).combined(is_start[kept])


def slot_starts(times: Ints, zone: str) -> tuple[Mask, Mask, Mask]:
    """Which times are the first of their 5 minutes, of their hour and of their local day."""
    offsets = utc_offsets(times, zone)
    hours = (times + offsets % HOUR) // HOUR  # not the wall clock's, which repeats one
    return starts_of_runs(times // FINEST_SLOT), starts_of_runs(hours), starts_of_runs((times + offsets) // DAY)


def _back(starts: Ints, count: int) -> int:
    """The row at which the newest `count` whole slots begin."""
    return int(starts[-count - 1]) if len(starts) > count else 0


def _start_of(starts: Ints, row: int) -> int:
    return int(starts[starts.searchsorted(row, side="right") - 1])
