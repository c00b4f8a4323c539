"""Between time zones and UTC offsets: finds a zone for a file's offsets, and writes times with a zone's offsets."""

from datetime import timedelta

import numpy as np
import polars as pl

from rollcast_core.arrays import Ints
from rollcast_core.time.clock import HOUR, MINUTE, find_zone, to_datetime, utc_offsets, zone_names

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
        zone = find_zone(name)
        return all(moment.astimezone(zone).utcoffset() == offset for moment, offset in wanted)

    return next(filter(fits, _WELL_KNOWN), None) or next(filter(fits, sorted(zone_names())), None)


def as_local_text(times: pl.Series, zone: str) -> pl.Series:
    """Instants as ISO 8601 text on a zone's clock, such as `2027-01-01T00:00:00+01:00`. Times with no zone are UTC.

    polars is not asked to convert them, because the zone rules compiled into it differ from those of `tzdata`.
    """
    instants = times.dt.epoch("us")
    # The text has no place for the seconds that some offsets had before 1972.
    minutes = pl.Series(utc_offsets(instants.fill_null(0).to_numpy(), zone) // MINUTE)
    suffixes = {one: f"{'-' if one < 0 else '+'}{abs(one) // 60:02}:{abs(one) % 60:02}" for one in minutes.unique()}
    wall = (instants + minutes * MINUTE).cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
    return wall + minutes.replace_strict(suffixes, return_dtype=pl.String)
