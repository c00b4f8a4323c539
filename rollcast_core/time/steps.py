"""The step between a series' points, from a second to a year.

Each step has an *axis*: a number line on which its points are evenly spaced. That is UTC below a day, the
wall clock for days and weeks, the wall clock without weekends for weekdays, and months or half months of
equal width for those. Everything that lays points on a grid works on the axis and needs no calendar of its own.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from rollcast_core.arrays import Ints, Mask
from rollcast_core.errors import RollcastError
from rollcast_core.time.clock import DAY, HOUR, MINUTE, SECOND, WEEK, from_wall, to_wall, weekday

Unit = Literal["micros", "days", "weekdays", "halfmonths", "months"]

MEAN_MONTH = 2_629_746 * SECOND
_AXIS_MONTH = 31 * DAY
_AXIS_HALF_MONTH = 20 * DAY
_AXIS_WIDTHS: dict[Unit, int] = {
    "micros": 1,
    "days": DAY,
    "weekdays": DAY,
    "halfmonths": _AXIS_HALF_MONTH,
    "months": _AXIS_MONTH,
}
_MEANINGS: dict[str, tuple[Unit, int]] = {
    "y yr year": ("months", 12),
    "q quarter": ("months", 3),
    "mo month": ("months", 1),
    "b weekday": ("weekdays", 1),
    "w week": ("micros", WEEK),
    "d day": ("micros", DAY),
    "h hr hour": ("micros", HOUR),
    "m min minute": ("micros", MINUTE),
    "s sec second": ("micros", SECOND),
    "ms": ("micros", 1000),
    "us": ("micros", 1),
}
_SPELLINGS = {word: meaning for words, meaning in _MEANINGS.items() for word in words.split()}


@dataclass(frozen=True)
class Step:
    """The time between a series' points, as a count of a unit. Days and months follow the local calendar."""

    count: int
    unit: Unit
    split: int = 0
    """For half months, the days from a month's first point to its second: 14 for the 1st and the 15th."""

    @classmethod
    def lasting(cls, micros: int) -> Self:
        """Returns the step of so many microseconds. Whole days become calendar days."""
        return cls(micros // DAY, "days") if micros % DAY == 0 else cls(micros, "micros")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a step such as `15min`, `1d` or `1mo`, or raises `RollcastError`."""
        if halves := re.fullmatch(r"([1-9]\d{0,3})halfmonth\+(1[1-9])d", text):
            return cls(int(halves[1]), "halfmonths", int(halves[2]))
        if re.fullmatch(r"[\s\d]*MS?\s*", text):
            raise RollcastError(f"the duration {text!r} could be minutes or months: write m or mo")
        match = re.fullmatch(r"\s*([1-9]\d{0,11})?\s*([a-z]+)\s*", text.lower())
        meaning = match and (_SPELLINGS.get(match[2]) or _SPELLINGS.get(match[2].removesuffix("s")))
        if not match or not meaning:
            raise RollcastError(f"cannot read the duration {text!r}: write 30s, 15min, 1h, 1d, 1weekday, 1w, 1mo or 1y")
        unit, size = meaning
        count = int(match[1] or 1) * size
        return cls.lasting(count) if unit == "micros" else cls(count, unit)

    def __str__(self) -> str:
        if self.unit == "halfmonths":
            return f"{self.count}halfmonth+{self.split}d"
        if self.unit != "micros":
            return f"{self.count}{ {'days': 'd', 'weekdays': 'weekday', 'months': 'mo'}[self.unit] }"
        name = next(name for name in ("h", "min", "s", "ms", "us") if self.count % _SPELLINGS[name][1] == 0)
        return f"{self.count // _SPELLINGS[name][1]}{name}"

    @cached_property
    def iso(self) -> str:
        """The ISO 8601 duration, which has no word for weekdays."""
        if self.unit == "halfmonths":
            return f"P{self.count / 2:g}M"
        if self.unit == "months":
            return f"P{self.count}M" if self.count % 12 else f"P{self.count // 12}Y"
        if self.unit != "micros":
            return f"P{self.count}D"
        size, letter = next(((s, c) for s, c in ((HOUR, "H"), (MINUTE, "M")) if self.count % s == 0), (SECOND, "S"))
        return f"PT{np.format_float_positional(self.count / size, trim='-')}{letter}"

    @cached_property
    def width(self) -> int:
        """The distance between neighbouring steps on the axis."""
        return self.count * _AXIS_WIDTHS[self.unit]

    @property
    def duration(self) -> int:
        """The usual length in microseconds."""
        if self.unit == "halfmonths":
            return self.count * MEAN_MONTH // 2
        return self.count * MEAN_MONTH if self.unit == "months" else self.width

    @cached_property
    def seasons(self) -> tuple[int, ...]:
        """The cycles that data at this step tends to have, in steps, the most telling first."""
        if self.unit == "months":
            cycles = [12 / self.count]
        elif self.unit == "halfmonths":
            cycles = [24 / self.count, 2 / self.count]
        elif self.unit == "weekdays":
            cycles = [5 / self.count]
        elif self.unit == "days":
            cycles = [7 / self.count, 364 / self.count]
        else:
            cycles = [cycle / self.count for cycle in (DAY, WEEK, HOUR, MINUTE)]
        return tuple(int(cycle) for cycle in cycles if cycle > 1 and cycle.is_integer())

    @property
    def default_horizon(self) -> int:
        """The steps to forecast if the user names no horizon."""
        if self.unit == "months":
            return max(12 // self.count, 3)
        if self.unit == "micros":
            return DAY // self.count if 24 <= DAY // self.count <= 96 else 24
        return 10 if self.unit == "weekdays" else 14 if self.count == 1 else 13

    def steps_in(self, span: str) -> int:
        """Converts a horizon as users write it, `24` or `48h`, into a number of steps."""
        if re.fullmatch(r"\s*-?\d{1,9}\s*", span):
            return int(span)
        length = Step.parse(span)
        duration = length.duration
        if self.unit == "weekdays" and length.unit == "days" and length.count % 7 == 0:
            duration = duration // 7 * 5
        steps = round(duration / self.duration)
        if steps < 1 or (length.unit not in ("months", "halfmonths") and duration % self.duration):
            raise RollcastError(f"{span} is not a whole number of {self} steps: give a number of steps")
        return steps

    def to_axis(self, instants: Ints, zone: str) -> Ints:
        """Converts instants into positions on this step's axis."""
        if self.unit == "micros":
            return instants
        wall = to_wall(instants, zone)
        if self.unit == "days":
            return wall
        if self.unit == "weekdays":
            return wall - (wall // DAY + 3) // 7 * 2 * DAY
        month = wall.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
        start, end = _month_start(month), _month_start(month + 1)
        # Every month's last day counts as the 31st, so that month ends are evenly spaced too.
        within = np.where(wall >= end - DAY, wall - end + _AXIS_MONTH, wall - start)
        if self.unit == "halfmonths":
            is_second = within >= self.split * DAY
            return (2 * month + is_second) * _AXIS_HALF_MONTH + within - is_second * self.split * DAY
        return month * _AXIS_MONTH + within

    def from_axis(self, axis: Ints, zone: str) -> Ints:
        """Converts positions on this step's axis into instants."""
        if self.unit == "micros":
            return axis
        if self.unit == "days":
            return from_wall(axis, zone)
        if self.unit == "weekdays":
            return from_wall(axis + (axis // DAY + 3) // 5 * 2 * DAY, zone)
        if self.unit == "halfmonths":
            halves, within = np.divmod(axis, _AXIS_HALF_MONTH)
            month, within = halves // 2, within + halves % 2 * self.split * DAY
        else:
            month, within = np.divmod(axis, _AXIS_MONTH)
        last_day = _month_start(month + 1) - DAY
        return from_wall(np.minimum(_month_start(month) + within, last_day + within % DAY), zone)

    def skips(self, instants: Ints, zone: str) -> Mask:
        """Which instants have no place on the axis: weekends, for a step of weekdays."""
        if self.unit == "weekdays":
            return weekday(to_wall(instants, zone)) >= 5
        return np.zeros(instants.shape, dtype=bool)


def _month_start(month: Ints) -> Ints:
    return month.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)
