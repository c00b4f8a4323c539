"""Points that are stamped ahead of their feed, and would drag the forecast's start along with them."""

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_core.table import Points
from rollcast_core.time import clock
from rollcast_core.time.clock import DAY, HOUR
from rollcast_core.time.step_inference import typical_spacing

MOST_STRAYS = 3
LIVE_WITHIN = HOUR
"""A feed is live if its newest point is this close to the clock."""

_FEWEST_POINTS = 12


def count_strays(readings: Points, has_rhythm: bool) -> int:
    """Counts the newest readings that are stamped ahead of their feed.

    For a feed with no regular rhythm, only the clock can tell.
    """
    times, now = readings["time"], clock.now()
    if len(times) < _FEWEST_POINTS or (times[-1] <= now and not has_rhythm):
        return 0
    gaps = np.diff(times[-DEFAULT_BUFFER:])
    # Nights and weekends recur. An outage or two makes no precedent.
    longest_usual = np.sort(gaps[:-1])[-3]
    is_leap = has_rhythm and gaps[-1] > 3 * longest_usual
    if times[-1] <= now and not is_leap:
        return 0
    spacing = typical_spacing(times[-DEFAULT_BUFFER:])
    slack = min(spacing // 2, LIVE_WITHIN) + clock.MINUTE
    behind = int(times.searchsorted(now + slack, side="right"))
    if 0 < behind < len(times):
        ahead, leap = len(times) - behind, times[behind] - times[behind - 1]
        # Many are strays only while the feed goes on far behind them. Otherwise its clock is simply ahead.
        goes_on = now - times[behind - 1] <= max(2 * spacing, LIVE_WITHIN // 4) and leap > max(3 * spacing, LIVE_WITHIN)
        if leap > max(1.5 * spacing, 1.1 * longest_usual, slack) and (goes_on or ahead <= MOST_STRAYS):
            return ahead
    # Away from the clock, a lone point after a leap is a stray unless it looks like the feed coming back.
    is_current = abs(now - int(times[-1])) <= 2 * spacing + slack
    return int(is_leap and not is_current and not _fits_its_time_of_day(times, readings["value"], spacing))


def describe_strays(strays: Points) -> str:
    """Returns the note that tells the user which points were set aside."""
    first = clock.to_iso(int(strays["time"][0]))
    which = (
        f"the point at {first}, which is" if len(strays) == 1 else f"{len(strays)} points from {first} on, which are"
    )
    return f"set aside {which} stamped ahead of the feed"


def _fits_its_time_of_day(times: Ints, values: Floats, spacing: int) -> bool:
    """Whether the newest value is much more like those at its time of day than like the one before it."""
    distance = np.abs((times[-1] - times[-DEFAULT_BUFFER:-1] + DAY // 2) % DAY - DAY // 2)
    alike = values[-DEFAULT_BUFFER:-1][distance <= spacing // 2][-3:]
    return len(alike) > 0 and bool(abs(values[-1] - np.median(alike)) < abs(values[-1] - values[-2]) / 2)
