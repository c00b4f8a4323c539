"""Timestamps as callers write them."""

import re
from datetime import datetime
from functools import lru_cache

from rollcast_core.errors import RollcastError
from rollcast_core.time.clock import EARLIEST, LATEST, SECOND, find_zone, to_micros

# As seconds this is the year 2286, as milliseconds April 1970.
FIRST_MILLISECONDS = 1e10
_EPOCH_TEXT = re.compile(r"\d{9,13}(\.\d+)?", re.ASCII)
_DATE_DIGITS = re.compile(
    r"((?:19|20)\d\d)(0[1-9]|1[0-2])(?:(0[1-9]|[12]\d|3[01])((?:[01]\d|2[0-3])[0-5]\d)?)?", re.ASCII
)
"""From 202401 to 202401011230, but for the ten digits that epoch seconds have too."""


class _LocalTimeError(Exception):
    """The timestamp has no offset, so it takes a zone."""


@lru_cache(maxsize=4096)
def parse_timestamp(stamp: str | float, zone: str) -> int:
    """ISO 8601, or epoch seconds or milliseconds, as microseconds. The points of a bulk request mostly share one."""
    return _parse(stamp, zone)


@lru_cache(maxsize=4096)
def parse_if_absolute(stamp: str | float) -> int | None:
    """The same, or None for a time with no offset."""
    try:
        return _parse(stamp, None)
    except _LocalTimeError:
        return None


def _parse(stamp: str | float, zone: str | None) -> int:
    # As an epoch, 20240101 would be in August 1970.
    if date := _DATE_DIGITS.fullmatch(str(stamp).removesuffix(".0")):
        instant: float = _parse_iso(f"{date[1]}-{date[2]}-{date[3] or '01'}T{date[4] or '00'}", zone)
    elif isinstance(stamp, str) and not _EPOCH_TEXT.fullmatch(stamp):
        instant = _parse_iso(stamp, zone)
    else:
        epoch = float(stamp)
        instant = epoch * (SECOND if abs(epoch) < FIRST_MILLISECONDS else 1000)
    if not EARLIEST <= instant <= LATEST:
        raise RollcastError(f"timestamp {stamp!r} is not within the years 1700 to 2250: epochs are in s or ms")
    return round(instant)


def _parse_iso(text: str, zone: str | None) -> int:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise RollcastError(
            f"cannot read timestamp {text[:60]!r}: use ISO 8601, such as 2026-03-01T10:00:00Z, or an epoch"
        ) from None
    if moment.tzinfo is None:
        if zone is None:
            raise _LocalTimeError
        moment = moment.replace(tzinfo=find_zone(zone))
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise RollcastError(f"a clock change in {zone} repeats or skips {text}: add the UTC offset")
    return to_micros(moment)
