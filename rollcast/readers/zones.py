"""Finds a time zone for a file that gives only UTC offsets."""

from datetime import timedelta
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from rollcast_core.arrays import Ints
from rollcast_core.time.clock import HOUR, to_datetime

_COMPARED = 200
# Many zones share their clock changes. These are the names that people know them by.
_WELL_KNOWN = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland", "Asia/Kolkata"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
)


def zone_with(instants: Ints, offsets: Ints) -> str | None:
    """A zone that has these offsets at these instants, if there is one."""
    if np.ptp(offsets) == 0 and offsets[0] % HOUR == 0 and -12 <= offsets[0] // HOUR <= 14:
        return f"Etc/GMT{-offsets[0] // HOUR:+d}"
    order = instants.argsort()
    changes = np.flatnonzero(np.diff(offsets[order]))[:_COMPARED]
    rows = order[np.concatenate([changes, changes + 1, np.linspace(0, len(order) - 1, _COMPARED).astype(np.int64)])]
    wanted = [(to_datetime(int(instants[row])), timedelta(microseconds=int(offsets[row]))) for row in rows]

    def fits(name: str) -> bool:
        zone = ZoneInfo(name)
        return all(moment.astimezone(zone).utcoffset() == offset for moment, offset in wanted)

    return next(filter(fits, _WELL_KNOWN), None) or next(filter(fits, sorted(available_timezones())), None)
