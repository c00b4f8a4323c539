"""Makes one value for each step out of points that do not come one to a step, by the rules of their kind."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.file_options import Aggregate
from rollcast_core.preprocess.missing_points import estimate_missing
from rollcast_core.preprocess.wild import wild_readings
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_core.table import Points
from rollcast_core.time import clock
from rollcast_core.time.clock import DAY, WEEK, from_wall, to_wall, utc_offsets
from rollcast_core.time.schedules import usually_closed
from rollcast_core.time.step_inference import infer_step, is_regular, keep_to
from rollcast_core.time.steps import Step

_FIRST_MONDAY = 4 * DAY
_EVENTS_THAT_WOULD_SHOW = 4
_STEPS_COMPARED = 8
_MOST_STEPS_PER_POINT = 50
_NO_STEPS: Ints = np.empty(0, np.int64)


class Resampled(NamedTuple):
    """One value for each step. The steps are numbered by a `StepNumbering`."""

    steps: Ints
    values: Floats
    patched: Ints = _NO_STEPS
    """The steps some of whose points were missing, and estimated."""
    wild: Ints = _NO_STEPS
    """The step of each wild point."""


@dataclass(frozen=True)
class StepNumbering:
    """Gives each step a number, and converts between those numbers and instants."""

    step: Step
    zone: str
    phase: int
    """The axis position at which step 0 starts."""

    @classmethod
    def local(cls, step: Step, zone: str, instant: int) -> "StepNumbering":
        """Returns a numbering whose steps begin at local midnight, on Monday or in January."""
        if step.unit == "micros":
            return cls(step, zone, -int(utc_offsets(np.array([instant]), zone)[0]))
        return cls(step, zone, _FIRST_MONDAY if step.unit == "days" else 0)

    def numbers(self, instants: Ints) -> Ints:
        """Returns the number of the step that each instant falls in."""
        return (self.step.to_axis(instants, self.zone) - self.phase) // self.step.width

    def starts(self, numbers: Ints) -> Ints:
        """Returns the instant at which each of these steps starts."""
        return self.step.from_axis(numbers * self.step.width + self.phase, self.zone)


def add_up_events(points: Points, numbering: StepNumbering, most: int, through: int | None) -> Resampled:
    """The sums of the `most` newest steps, with their zeros, up to the last event's or `through` a later one."""
    times, values = points["time"], points["value"]
    numbers = numbering.numbers(times)
    last = max(int(numbers[-1]), int(numbers[-1]) if through is None else through)
    steps = np.arange(max(int(numbers[0]), last - most + 1), last + 1)
    is_kept = numbers >= steps[0]
    times, values, places = times[is_kept], values[is_kept], numbers[is_kept] - steps[0]
    sums = np.bincount(places, values, len(steps)).astype(np.float64)
    if len(steps) < 2 or not len(times):
        return Resampled(steps, sums)
    starts = numbering.starts(np.append(steps, last + 1))
    offsets = times - starts[places]
    # A buffer's edge cuts the first step: others have plenty of events before the time at which this one begins.
    is_cut = steps[0] == numbers[0] and np.sum(offsets < offsets[0]) >= _EVENTS_THAT_WOULD_SHOW * (len(steps) - 1)
    if last == numbers[-1] and (known := _known_until(int(times[-1]), numbering)) < starts[-1] - 1:
        first = max(len(steps) - 1 - _STEPS_COMPARED, int(is_cut and len(steps) > 2))
        is_later = (places >= first) & (places < len(steps) - 1) & (offsets > known - starts[-2])
        is_later[wild_readings(values, (), beyond_doubt=True)] = False
        sums[-1] += values[is_later].sum() / (len(steps) - 1 - first)
    return Resampled(steps[int(is_cut) :], sums[int(is_cut) :])


def _known_until(newest: int, numbering: StepNumbering) -> int:
    """A day that is over counts as whole. Today's events are known only up to the newest."""
    wall = to_wall(np.array([newest]), numbering.zone)
    midnight = int(from_wall(wall // DAY * DAY + DAY, numbering.zone)[0])
    step_end = int(numbering.starts(numbering.numbers(np.array([newest])) + 1)[0])
    end = min(midnight, step_end)
    return end - 1 if end <= clock.now() or wall[0] % DAY == 0 else newest


def hold_state(points: Points, numbering: StepNumbering, how: Aggregate, most: int, through: int | None) -> Resampled:
    """Resamples a state: each value holds until the next, and is weighted by how long that is.

    `most` and `through` are as for `add_up_events`.
    """
    times = points["time"]
    first, last = numbering.numbers(times[[0, -1]]).tolist()
    last = last if through is None else max(last, through)
    steps = np.arange(max(first, last - most + 1), last + 1)
    edges = numbering.starts(np.append(steps, last + 1))
    if edges[0] < times[0] and len(steps) > 1:
        steps, edges = steps[1:], edges[1:]
    edges[0] = max(edges[0], times[0])
    moments = np.union1d(edges, times[times > edges[0]])
    held, firsts = points["value"][times.searchsorted(moments[:-1], side="right") - 1], moments.searchsorted(edges)
    if how == "mean":
        # By way of each step's first value, so that one which holds throughout comes out exactly.
        opening = held[firsts[:-1]]
        weighted = (held - np.repeat(opening, np.diff(firsts))) * np.diff(moments)
        values = opening + np.add.reduceat(weighted, firsts[:-1]) / np.diff(edges)
    else:
        values = _combine(held, firsts[:-1], how)
    reports = wild_readings(points["value"], (), beyond_doubt=True)
    if not len(reports):
        return Resampled(steps, values)
    # The state is unknown for as long as a wild report holds. Its last step stays, to bear the mark.
    firsts, lasts = numbering.numbers(times[reports]), numbering.numbers(np.append(times, edges[-1] - 1)[reports + 1])
    is_known = ~((steps >= firsts[:, None]) & (steps < lasts[:, None])).any(axis=0)
    return Resampled(steps[is_known], values[is_known], wild=np.intersect1d(lasts, steps[is_known]))


def downsample(points: Points, numbering: StepNumbering, how: Aggregate, is_counter: bool) -> Resampled:
    """Makes one value for each step that has points.

    Points that a regular feed has missed, or has not sent yet, are estimated.
    """
    times, step = points["time"], numbering.step
    native = infer_step(times[-DEFAULT_BUFFER:], numbering.zone) or step
    gaps = np.diff(times[-DEFAULT_BUFFER:])
    keeps_time = native.duration < step.duration and (
        is_regular(gaps, native.duration) or keep_to(gaps, native.duration)
    )
    # So that a point which comes a moment early stays in its step.
    early = min(native.duration, step.duration, DAY) // 20 if keeps_time else 0
    numbers = numbering.numbers(times + early)
    firsts = np.flatnonzero(np.diff(numbers, prepend=numbers[0] - 1))
    steps, counts = numbers[firsts], np.diff(firsts, append=len(numbers))
    if how == "last":
        ends = numbering.starts(steps + 1) - (native.duration if keeps_time else 0)
        return Resampled(
            steps,
            _register_at(points, firsts + counts - 1, ends, step)
            if is_counter
            else _combine(points["value"], firsts, how),
        )

    usual = np.sort(counts)[len(counts) // 2]
    is_kept = counts >= (usual / 4 if keeps_time and how == "sum" else 0)
    # The buffer's edge cuts the first step, whose sum would read as a drop.
    is_kept[0] &= counts[0] >= usual or times[0] + early - numbering.starts(steps[:1])[0] < native.duration
    is_kept[-1] = True
    wild = wild_readings(points["value"], native.seasons, beyond_doubt=True)
    values, patched = points["value"], _NO_STEPS
    if keeps_time:
        kept = steps[is_kept]
        spans = numbering.starts(kept) - early, numbering.starts(kept + 1) - early
        missing = estimate_missing(points, wild, spans, native, _period(native, step), numbering.zone)
        missing_steps = numbering.numbers(missing["time"] + early)
        patched = np.unique(missing_steps[missing["time"] < times[-1]])
        order = np.append(numbers, missing_steps).argsort(kind="stable")
        values = np.append(values, missing["value"])[order]
        firsts = np.append(numbers, missing_steps)[order].searchsorted(steps)
    wild_steps = numbers[wild][np.isin(numbers[wild], steps[is_kept])]
    return Resampled(steps[is_kept], _combine(values, firsts, how)[is_kept], patched, wild_steps)


def with_zeros_when_closed(resampled: Resampled, numbering: StepNumbering, most: int) -> Resampled:
    """Gives an amount a zero at each time of the day or week at which it never has a point."""
    steps = resampled.steps
    # Bounded by the points, since one stray can make the span vast.
    span = min(int(steps[-1] - steps[0]), most, _MOST_STEPS_PER_POINT * len(steps))
    if steps[-1] - steps[0] < len(steps):
        return resampled
    silent = np.setdiff1d(np.arange(steps[-1] - span, steps[-1]), steps)
    closed = silent[usually_closed(numbering.starts(steps), numbering.starts(silent), numbering.step, numbering.zone)]
    places = steps.searchsorted(closed)
    return resampled._replace(steps=np.insert(steps, places, closed), values=np.insert(resampled.values, places, 0))


def _period(native: Step, step: Step) -> int:
    """How many points away to look for one like a missing one: a step, in whole weeks where it is that long."""
    if step.duration >= WEEK and native.duration <= DAY:
        return round(step.duration / WEEK) * (5 if native.unit == "weekdays" else round(WEEK / native.duration))
    return round(step.duration / native.duration)


def _combine(values: Floats, firsts: Ints, how: Aggregate) -> Floats:
    counts = np.diff(firsts, append=len(values))
    if how == "last":
        return values[firsts + counts - 1]
    if how == "max":
        return np.maximum.reduceat(values, firsts)
    combined: Floats = np.add.reduceat(values, firsts) / (counts if how == "mean" else 1)
    return combined


def _register_at(points: Points, lasts: Ints, ends: Ints, step: Step) -> Floats:
    """A counter's readings at the ends of its steps. A last reading that came early would read as a slow step."""
    times, values = points["time"], points["value"]
    readings: Floats = values[lasts]
    newest = times[-1] - step.duration, ends[-1] - step.duration
    rises = np.interp(ends, times, values) - readings
    rises[-1] = np.diff(np.interp(newest, times, values))[0]
    # Not across a restart or a dip, where the rise would be negative or vast.
    usual = np.median(np.abs(np.diff(readings))) if len(readings) > 1 else 0
    is_early = (ends - times[lasts] > step.duration // 100) & (rises > 0) & (rises < 3 * usual)
    readings[is_early] += rises[is_early]
    return readings
