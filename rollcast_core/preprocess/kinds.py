"""Tells a series' kind, and with it its step, from its points."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.file_options import Aggregate, SeriesKind
from rollcast_core.preprocess.counters import read_register
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_core.table import LARGEST_NUMBER, Points, make_points
from rollcast_core.time.clock import DAY, HOUR
from rollcast_core.time.step_inference import (
    infer_step,
    is_regular,
    mean_gap,
    on_time_share,
    round_step,
    typical_spacing,
)
from rollcast_core.time.steps import Step

AGGREGATES: dict[SeriesKind, Aggregate] = {
    "level": "mean",
    "amount": "sum",
    "counter": "last",
    "state": "mean",
    "events": "sum",
}
_SILENCE_MEANS: dict[SeriesKind, str] = {
    "level": "unknown",
    "amount": "unknown",
    "state": "unchanged",
    "events": "zero",
}
_FEWEST_POINTS = 6
_VOTERS = 200
_SWITCH_POSITIONS = 5
_BURST_RATE = 10
_REPEATED_SHARE = 0.1


class DetectedKind(NamedTuple):
    """The kind that a series' points suggest."""

    kind: SeriesKind
    alternative: SeriesKind | None = None
    """Another kind that fits, and would give another forecast."""

    @property
    def note(self) -> str | None:
        """Tells the user about the alternative, if there is one."""
        if not self.alternative:
            return None
        return (
            f"read as the kind {self.kind}, where a step with no reading is {_SILENCE_MEANS[self.kind]}: "
            f"if it is {_SILENCE_MEANS[self.alternative]}, set --kind {self.alternative}"
            + (" and name the --target" if self.alternative == "events" else "")
        )


def plain_kind(aggregate: Aggregate | None) -> SeriesKind:
    """Returns the kind of a series with one reading for each step. A level may still turn out to be a counter."""
    return "amount" if aggregate == "sum" else "level"


def detect_kind(points: Points, aggregate: Aggregate | None) -> DetectedKind:
    """Tells a series' kind from its newest points, so that a file and a buffer agree.

    If `aggregate` is `sum`, the kind can only be `amount` or `events`.
    """
    points = points[-DEFAULT_BUFFER:]
    readings = points[~np.isnan(points["value"])]
    values = readings["value"]
    if len(values) < (3 if aggregate == "sum" else _FEWEST_POINTS) or values.max() > LARGEST_NUMBER:
        return DetectedKind(plain_kind(aggregate))
    # A null is a point that came on time.
    gaps, spacing = np.diff(points["time"]), typical_spacing(points["time"])
    if aggregate == "sum":
        return _amount_or_events(values, gaps, spacing)
    if read_register(values, Step.lasting(spacing)):
        return DetectedKind("counter")
    if _rests_in_silence(values, np.diff(readings["time"])):
        return DetectedKind("state")
    if is_regular(gaps, spacing):
        # A sensor that is polled, and logged only where it has changed, is silent for spells of any length.
        spells = np.rint(gaps[gaps > 1.5 * spacing] / spacing)
        is_patchy = len(np.unique(spells)) > 3 and spells.sum() > 0.3 * gaps.sum() / spacing
        return DetectedKind("state" if is_patchy and _never_repeats(values) else "level")
    if _never_repeats(values):
        return DetectedKind("state")
    if _are_dates(gaps):
        is_sold = aggregate is None and _are_counts(values) and 0 not in values[1:-1]
        return (
            DetectedKind("events", "level")
            if is_sold
            else DetectedKind("level", "events" if values.min() > 0 else None)
        )
    return DetectedKind("state") if len(np.unique(values)) <= _SWITCH_POSITIONS else DetectedKind("level", "state")


def shared_kind(columns: Sequence[Points], aggregate: Aggregate | None) -> SeriesKind:
    """The commonest kind, judged on an even sample of the series."""
    votes = Counter(detect_kind(points, aggregate).kind for points in columns[:: len(columns) // _VOTERS + 1])
    return votes.most_common(1)[0][0]


def repeats_add_up(times: Ints, values: Floats, aggregate: Aggregate | None) -> bool:
    """Whether rows that share a time are separate events, not copies or corrections. Give them in their own order."""
    order = times.argsort(kind="stable")
    is_repeat = np.diff(times[order]) == 0
    if not is_repeat.any():
        return False
    distinct = make_points(times[order], values[order])[np.append(~is_repeat, True)]
    if detect_kind(distinct, aggregate).kind == "events":
        return True
    # Unless a sum was asked for, it takes a ledger of single units to be sure.
    is_ledger = np.mean(values == 1) > 0.5 and is_repeat.sum() >= max(len(distinct) / 2, _FEWEST_POINTS)
    if not (is_ledger or (aggregate == "sum" and is_repeat.sum() >= _REPEATED_SHARE * len(distinct))):
        return False
    are_equal = np.mean(np.diff(values[order])[is_repeat] == 0) >= 0.9
    are_adjacent = np.mean(np.diff(order)[is_repeat] == 1) >= 0.5
    is_metered = len(distinct) >= _FEWEST_POINTS and typical_spacing(distinct["time"]) < DAY
    are_copies = are_equal and len(times) <= 3 * len(distinct) and (is_metered or not are_adjacent)
    return not are_copies and (aggregate == "sum" or not is_metered)


def own_step(
    points: Points, zone: str, kind: SeriesKind | None = None, aggregate: Aggregate | None = None
) -> Step | None:
    """The step that a series comes at. One that is written only when something happens gets a round step."""
    times = points["time"][-DEFAULT_BUFFER:]
    step = infer_step(times, zone)
    if step is None or abs(int(times[-1] - times[0]) / (len(times) - 1) / step.duration - 1) < 0.02:
        return step
    kind, gaps = kind or detect_kind(points, aggregate).kind, np.diff(times)
    if kind not in ("state", "events"):
        return _after_a_burst(times, step, zone)
    if _are_dates(gaps):
        return step if on_time_share(gaps, step.duration) > 0.3 and gaps.min() > 5 * DAY else Step(1, "days")
    # Two changes a day make a daily pattern, which takes hours to show.
    gap = mean_gap(gaps)
    return round_step(DAY if gap >= DAY else min(2 * gap, HOUR))


def shared_step(columns: Sequence[Points], zone: str, kind: SeriesKind) -> Step | None:
    """The step of most of the points, judged on an even sample of the series."""
    votes: Counter[Step] = Counter()
    for points in columns[:: len(columns) // _VOTERS + 1]:
        if step := own_step(points, zone, kind):
            votes[step] += len(points)
    return votes.most_common(1)[0][0] if votes else None


def _after_a_burst(times: Ints, step: Step, zone: str) -> Step:
    """A burst fills the buffer, and would set the step for long after the feed has gone back to its own."""
    gaps = np.diff(times[-4:])
    has_slowed = gaps.min() > _BURST_RATE * step.duration and np.ptp(gaps) < gaps.min() / 10
    return (infer_step(times[-4:], zone) or step) if has_slowed else step


def _amount_or_events(values: Floats, gaps: Ints, spacing: int) -> DetectedKind:
    on_time, are_dates = on_time_share(gaps, spacing), _are_dates(gaps)
    if not is_regular(gaps, spacing):
        return DetectedKind("events", "amount" if on_time > 0.5 and not _are_counts(values) else None)
    # A feed that writes down its zeros does not leave them out.
    if on_time == 1 or 0 in values[1:-1]:
        return DetectedKind("amount")
    if _are_counts(values) and (are_dates or values.max() > 1):
        return DetectedKind("events")
    return DetectedKind("amount", "events" if on_time < (0.98 if are_dates else 0.8) else None)


def _are_dates(gaps: Ints) -> bool:
    """Whole days apart, give or take a clock change."""
    return bool(gaps.min() >= DAY - HOUR and ((gaps + HOUR) % DAY <= 2 * HOUR).all())


def _are_counts(values: Floats) -> bool:
    """Whole numbers that are often 1, so that 0 would be no surprise."""
    return bool(np.mean(values == 1) >= 0.05 and np.mean(values % 1 == 0) > 0.9)


def _rests_in_silence(values: Floats, gaps: Ints) -> bool:
    """Whether a device reports while it runs, and falls silent once it has reported that it is off."""
    running = np.sort(np.abs(values))[len(values) * 9 // 10]
    is_off = np.abs(values[:-1]) < running / 20
    if not 3 <= is_off.sum() <= len(gaps) - 3 or values.min() < -running / 20:
        return False
    return bool(np.median(gaps[is_off]) >= 3 * np.median(gaps[~is_off]) and gaps[is_off].sum() > gaps.sum() / 10)


def _never_repeats(values: Floats) -> bool:
    """Whether no value follows itself, where by chance several would."""
    counts = np.unique(values, return_counts=True)[1]
    by_chance = (counts * (counts - 1)).sum() / len(values)
    repeats = np.count_nonzero(np.diff(values) == 0)
    return bool(by_chance >= max(2, min(len(values) / 30, 6)) and repeats <= by_chance / 20)
