"""What the calendar says about a step: time of day, day of week, time of year, holidays."""

from functools import cache

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Ints, Mask
from rollcast_core.errors import RollcastError
from rollcast_core.time.clock import DAY, MINUTE, WEEK, to_wall, weekday
from rollcast_core.time.steps import MEAN_MONTH, Step

CALENDAR_FEATURES = 12
_HOLIDAY_YEARS = range(1970, 2101)


def wall_times(step: Step, zone: str, origins: Ints, leads: Ints) -> Ints:
    """[B, leads] wall-clock readings. Windows follow the wall clock, so a clock change leaves no mark here."""
    if step.unit == "micros":
        return to_wall(origins, zone)[:, None] + leads * step.width
    return step.from_axis(origins[:, None] + leads * step.width, "UTC")


def calendar_features(wall: Ints, step: Step) -> Floats32:
    """[..., 12]: two harmonics of the day (of the year, for longer steps), the day of the week, the weekend."""
    if step.unit == "micros":
        return _minutes_of_the_week().take(wall % WEEK // MINUTE, axis=0)
    features = _features(wall / (12 * MEAN_MONTH), weekday(wall))
    if step.unit == "months":
        features[..., 4:] = 0
    return features


def is_holiday(wall: Ints, region: str) -> Mask:
    """Tells which wall-clock readings fall on one of the region's public holidays."""
    return holiday_table(region).take(wall // DAY, mode="clip")


@cache
def holiday_table(region: str) -> Mask:
    """One flag for each day since 1970, for a region such as `DE`, `AU-VIC` or `DE-Augsburg` in any letter case."""
    import holidays  # slow to load, and most models do without

    country, _, subdivision = region.upper().partition("-")
    try:
        # The package tells letter cases apart, and spells some subdivisions as words, such as Augsburg.
        calendar = holidays.country_holidays(country)
        spellings = {name.upper(): name for name in (*calendar.subdivisions_aliases, *calendar.subdivisions)}
        subdivision = spellings.get(subdivision, subdivision)
        dates = holidays.country_holidays(country, subdiv=subdivision or None, years=_HOLIDAY_YEARS)
    except NotImplementedError as error:
        raise RollcastError(f"no holidays for {region!r} ({error}): use a code such as DE or AU-VIC") from None
    table = np.zeros(len(_HOLIDAY_YEARS) * 366, dtype=bool)
    table[np.array(list(dates), dtype="datetime64[D]").astype(np.int64)] = True
    table[0] = False  # earlier dates are clipped to this one
    return table


@cache
def _minutes_of_the_week() -> Floats32:
    wall = np.arange(0, WEEK, MINUTE)
    return _features(wall / DAY, weekday(wall))


def _features(cycles: Floats, days: Ints) -> Floats32:
    angles = 2 * np.pi * cycles[..., None] * (1, 2)
    day_flags = days[..., None] == np.arange(7)
    return np.concatenate([np.sin(angles), np.cos(angles), day_flags, days[..., None] >= 5], -1, dtype=np.float32)
