"""Instants and wall-clock readings, both as int64 microseconds since 1970."""

import time
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib import resources
from typing import SupportsIndex
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from rollcast_core.arrays import Ints
from rollcast_core.errors import RollcastError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now() -> int:
    """Returns the present instant."""
    return time.time_ns() // 1000


def to_micros(moment: datetime) -> int:
    """Returns the instant of a datetime that has a zone."""
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=instant)


def to_iso(instant: int) -> str:
    """Returns an instant as ISO 8601 text in UTC."""
    return to_datetime(instant).isoformat().replace("+00:00", "Z")


# Redis scripts hold times as doubles, which count microseconds exactly only within this range.
EARLIEST = to_micros(datetime(1700, 1, 1, tzinfo=UTC))
LATEST = to_micros(datetime(2250, 1, 1, tzinfo=UTC))


class _PackagedZone(ZoneInfo):
    """A zone from the `tzdata` package. Unlike other zones that are read from a file, it can be pickled."""

    # Not `__reduce__`: pandas takes a zone that has one for the system's zone of that name.
    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Callable[[str], ZoneInfo], tuple[str]]:
        return find_zone, (self.key,)


@cache
def zone_names() -> frozenset[str]:
    """The IANA names in the `tzdata` package."""
    return frozenset(resources.files("tzdata").joinpath("zones").read_text("utf-8").split())


@cache
def find_zone(name: str) -> ZoneInfo:
    """The zone of an IANA name such as `Europe/Berlin`, with the rules of the `tzdata` package.

    `ZoneInfo(name)` and pandas prefer the system's rules, and polars has its own. Those are often older, so every
    conversion starts from here.
    """
    if name in zone_names():
        with resources.files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
            return _PackagedZone.from_file(file, key=name)
    try:
        return ZoneInfo(name)  # a name that only this system has, such as `localtime`
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise RollcastError(f"unknown time zone {name!r}: use an IANA name such as Europe/Berlin") from None


def utc_offsets(instants: Ints, zone: str) -> Ints:
    """Returns how many microseconds the zone's clocks are ahead of UTC at each instant."""
    if zone == "UTC":
        return np.zeros_like(instants)
    changes, offsets = _clock_changes(zone)
    return offsets[np.searchsorted(changes, instants, side="right")]


def clock_changes_within(first: Ints, last: Ints, zone: str) -> Ints:
    """How often the zone's clocks change between each pair of instants."""
    changes, _ = _clock_changes(zone)
    return np.searchsorted(changes, last, side="right") - np.searchsorted(changes, first, side="right")


def to_wall(instants: Ints, zone: str) -> Ints:
    """Returns what the zone's clocks read at each instant."""
    return instants if zone == "UTC" else instants + utc_offsets(instants, zone)


def from_wall(wall: Ints, zone: str) -> Ints:
    """The inverse of `to_wall`. A repeated reading is the earlier one; a skipped one moves forward."""
    earlier = wall - utc_offsets(wall - DAY, zone)
    later = wall - utc_offsets(wall + DAY, zone)
    only_later_fits = (to_wall(earlier, zone) != wall) & (to_wall(later, zone) == wall)
    return np.where(only_later_fits, later, earlier)


def weekday(wall: Ints) -> Ints:
    """Returns the day of the week, with Monday as 0. The epoch was a Thursday."""
    return (wall // DAY + 3) % 7


@cache
def _clock_changes(zone: str) -> tuple[Ints, Ints]:
    """The instants at which the offset changes, and the offsets around them. zoneinfo does not list them."""
    info = find_zone(zone)

    def offset_at(second: int) -> int:
        return (to_datetime(second * SECOND).astimezone(info).utcoffset() or timedelta()) // _MICROSECOND

    week = WEEK // SECOND
    changes: list[int] = []
    offsets = [offset_at(EARLIEST // SECOND)]
    for after in range(EARLIEST // SECOND, LATEST // SECOND, week) if zone != "UTC" else ():
        if offset_at(after) != offsets[-1]:
            seconds = range(after - week, after + 1)
            change = seconds[bisect_left(seconds, True, key=lambda second: offset_at(second) != offsets[-1])]
            changes.append(change * SECOND)
            offsets.append(offset_at(after))
    return np.array(changes, dtype=np.int64), np.array(offsets, dtype=np.int64)
