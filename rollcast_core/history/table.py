"""All that a series remembers, as rows for people to read. Nothing is estimated or set aside."""

from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import Aggregate, SeriesKind
from rollcast_core.history.encoding import decode_history
from rollcast_core.history.recall import held_values
from rollcast_core.history.summaries import Summaries, starts_of_runs
from rollcast_core.history.tiers import SLOTS
from rollcast_core.preprocess.kinds import AGGREGATES
from rollcast_core.preprocess.resampling import StepNumbering
from rollcast_core.table import LARGEST_NUMBER, Points, make_points
from rollcast_core.time.steps import Step

MAX_STEPS = 200_000
_SLOTS = [Step.lasting(size) for size in SLOTS]


class Rules(NamedTuple):
    """How several points make one value."""

    kind: SeriesKind
    aggregate: Aggregate | None = None


def remembered(buffer: Points, history: bytes) -> Summaries:
    """Returns a column's history and then its buffer, whose times stay exact."""
    recent = Summaries.of(buffer)
    times = buffer["time"][~np.isnan(buffer["value"])]
    older = decode_history(history)
    if len(buffer):
        older = older.take(older.first < buffer["time"][0])
    return Summaries.joined([older, recent._replace(first=times, last=times)])


def as_kept(rows: Summaries, rules: Rules, zone: str) -> Points:
    """Returns each point as it is, and each summary at the start of its slot."""
    times, is_run = rows.first.copy(), rows.size > 1
    first, last = rows.first[is_run], rows.last[is_run]
    starts = first.copy()
    for slot in _SLOTS if len(first) else ():
        numbering = StepNumbering.local(slot, zone, int(first[-1]))
        numbers = numbering.numbers(first)
        starts = np.where(numbers == numbering.numbers(last), numbering.starts(numbers), starts)
    times[is_run] = starts
    # Only after a change of zone can two summaries share a slot.
    times = np.where(times > np.append(times[:1] - 1, rows.last[:-1]), times, rows.first)
    values = _values(rows, rules)
    if _is_held(rows, rules):
        values[is_run] = _means_over_time(rows, np.append(times, rows.last[-1] + 1))[is_run]
    return make_points(times, values)


def by_step(rows: Summaries, rules: Rules, numbering: StepNumbering, period: tuple[int, int]) -> Points:
    """Returns a value for each step of the period, as far back as the summaries are fine enough for it."""
    is_too_coarse = numbering.numbers(rows.first) != numbering.numbers(rows.last)
    is_too_coarse &= rows.last - rows.first > numbering.step.duration / 2
    rows = rows.take(slice(np.flatnonzero(is_too_coarse).max(initial=-1) + 1, None))
    if not rows.rows:
        return make_points([], [])
    numbers = numbering.numbers(rows.first)
    is_start = starts_of_runs(numbers)
    steps = rows.combined(is_start)
    numbers, values = numbering.numbers(steps.first), _values(steps, rules)
    if rules.kind not in ("state", "events"):
        return make_points(numbering.starts(numbers), values)

    # Their silence has a value.
    first, last = np.clip(numbering.numbers(np.array(period)), numbers[0], numbers[-1]).tolist()
    if last - first >= MAX_STEPS:
        raise RollcastError(f"that is over {MAX_STEPS:,} steps: choose a longer step, or a start and an end")
    every = np.arange(first, last + 1)
    at = numbers.searchsorted(every, side="right") - 1
    filled = np.where(numbers[at] == every, values[at], steps.final[at] if rules.kind == "state" else 0)
    if _is_held(rows, rules):
        filled = _means_over_time(rows, numbering.starts(np.append(every, last + 1)))
    return make_points(numbering.starts(every), filled)


def _values(rows: Summaries, rules: Rules) -> Floats:
    how = rules.aggregate or AGGREGATES[rules.kind]
    numbers = {"mean": rows.mean, "sum": rows.total, "max": rows.peak, "last": rows.final}[how]
    return np.where(rows.final > LARGEST_NUMBER, rows.final, numbers)


def _is_held(rows: Summaries, rules: Rules) -> bool:
    has_numbers = rows.rows > 0 and rows.final.max() <= LARGEST_NUMBER
    return rules.kind == "state" and rules.aggregate in (None, "mean") and bool(has_numbers)


def _means_over_time(rows: Summaries, edges: Ints) -> Floats:
    """Of a state, between each two edges. Before its first point it counts for nothing."""
    points = held_values(rows, "mean")
    edges = np.maximum(edges, points["time"][0])
    moments = np.union1d(edges, points["time"][(points["time"] > edges[0]) & (points["time"] < edges[-1])])
    held = points["value"][points["time"].searchsorted(moments[:-1], side="right") - 1]
    places = edges.searchsorted(moments[:-1], side="right") - 1
    means: Floats = np.bincount(places, held * np.diff(moments), len(edges) - 1) / np.maximum(np.diff(edges), 1)
    return means
