"""Turns what a series remembers back into points, so that the one preparation serves a buffer and its history alike."""

import math
from dataclasses import dataclass

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.file_options import Aggregate, SeriesKind
from rollcast_core.history.encoding import decode_history, decode_tail
from rollcast_core.history.spreading import spacings, spans_of, spread
from rollcast_core.history.summaries import Summaries, starts_of_runs
from rollcast_core.preprocess.counters import read_register
from rollcast_core.preprocess.frames import covariate_grid, leading_columns, target_grid
from rollcast_core.preprocess.grid import Grid
from rollcast_core.preprocess.kinds import AGGREGATES, detect_kind, plain_kind
from rollcast_core.preprocess.resampling import StepNumbering
from rollcast_core.preprocess.strays import count_strays
from rollcast_core.preprocess.wild import wild_readings
from rollcast_core.spec import DEFAULT_BUFFER, ModelSpec
from rollcast_core.table import LARGEST_NUMBER, NO_POINTS, POINT, VALUE, Points, Series, join_points, make_points
from rollcast_core.time import clock
from rollcast_core.time.clock import DAY, HOUR, MINUTE, SECOND, to_wall
from rollcast_core.time.step_inference import infer_step
from rollcast_core.time.steps import Step

_PARTS_OF_A_STEP = 4
"""With so many, the preparation can tell how much of a step is missing."""
_LONGEST_CONTEXT_IN_PARTS = 2500
_DAYS_TO_TELL_HOURS = 3
_SAME_RATE = 0.1
_NEWEST_POINTS = 5
"""If so many come evenly, and not ahead of the clock, the last is no stray."""


def needs_history(series: Series, spec: ModelSpec) -> bool:
    """Whether some column's buffer is shorter than the model's context."""
    span = (spec.context - 1.5) * spec.step.duration
    columns = [series.target] if spec.targets else []
    for points in (*columns, *(series.features.get(name, NO_POINTS) for name in spec.feature_names)):
        times = points["time"]
        if len(times) and times.item(-1) - times.item(0) < span:
            return True
    return False


def recall(series: Series, spec: ModelSpec) -> Series:
    """Returns the series with points for as much of the model's context as it remembers."""
    if not series.histories or not needs_history(series, spec):
        return series
    grid, histories = target_grid(spec), series.histories
    [leading] = leading_columns([series], spec)
    kind = grid.kind or detect_kind(leading, grid.aggregate).kind
    if (newest := _present(leading, grid, kind)) is None:
        return series
    duration = spec.step.duration
    since = newest - (spec.context + 1) * duration

    def column(name: str, points: Points, grid: Grid, kind: SeriesKind, until: int) -> Points:
        history = histories.get(name)
        if not history or not len(points) or points["time"].item(0) <= since:
            return points
        if (joined := _after_its_tail(points, history, since, since + 2 * duration)) is not None:
            return joined
        return _Recall(points, grid, kind, spec.context, since, until).of(decode_history(history))

    features, end = dict(series.features), newest + (spec.horizon + 1) * duration
    for name in features.keys() & spec.feature_names:
        own = grid if name in spec.targets else covariate_grid(spec)
        features[name] = column(name, features[name], own, own.kind or plain_kind(own.aggregate), end)
    return Series(column(VALUE, series.target, grid, kind, newest), features, zone=series.zone)


def _present(points: Points, grid: Grid, kind: SeriesKind) -> int | None:
    """The time of the newest reading that is no stray."""
    if len(points) >= _NEWEST_POINTS and grid.step.unit != "weekdays":
        times, values = zip(*points[-_NEWEST_POINTS:].tolist(), strict=True)
        *earlier, last = map(int.__sub__, times[1:], times)
        if last <= 2 * min(earlier) and times[-1] <= clock.now() and not math.isnan(sum(values)):
            return int(times[-1])
    if not len(readings := grid.readings(points)):
        return None
    return int(readings["time"][-1 - count_strays(readings, has_rhythm=kind not in ("state", "events"))])


def _after_its_tail(buffer: Points, history: bytes, since: int, needed_from: int) -> Points | None:
    """The fast path, for a feed that has kept its rate, where the tail holds all the points that are needed."""
    if len(buffer) < 2 or not (tail := decode_tail(history)):
        return None
    times, own = tail.times, buffer["time"]
    spacing = (times.item(-1) - times.item(0)) / (len(times) - 1)
    own_spacing = (own.item(-1) - own.item(0)) / (len(own) - 1)
    if abs(spacing / own_spacing - 1) > _SAME_RATE or not (tail.is_all or times.item(0) <= needed_from):
        return None
    first, end = times.searchsorted((since, own.item(0))).tolist()
    first = max(first - 1, 0)
    points = np.empty(end - first + len(buffer), POINT)
    np.concatenate([times[first:end], own], out=points["time"])
    np.concatenate([tail.values[first:end], buffer["value"]], out=points["value"])
    return points


def held_values(summaries: Summaries, how: Aggregate) -> Points:
    """A state's points: each summary's mean over time until its last point, and then that."""
    spans = summaries.last - summaries.first
    within = summaries.peak if how == "max" else summaries.area / np.maximum(spans, 1)
    points = make_points(np.stack([summaries.first, summaries.last], 1), np.stack([within, summaries.final], 1))
    held: Points = points[np.stack([spans > 0, np.ones(len(spans), dtype=bool)], 1)]
    return held


def _with_wild_readings(rows: Summaries) -> Ints:
    high = wild_readings(rows.peak, (), beyond_doubt=True)
    # A low one leaves the peak as it is, and drags the mean away from it.
    low = np.setdiff1d(wild_readings(rows.peak - rows.mean, ()), wild_readings(rows.peak, ()))
    beside = np.minimum(rows.mean.take(low - 1, mode="clip"), rows.mean.take(low + 1, mode="clip"))
    low = low[rows.mean[low] <= beside]
    return np.concatenate([high, low, wild_readings(rows.mean, (), beyond_doubt=True)])


@dataclass(frozen=True)
class _Recall:
    """Of one column, from one instant to another."""

    buffer: Points
    grid: Grid
    kind: SeriesKind
    context: int
    since: int
    until: int

    def of(self, history: Summaries) -> Points:
        older, grid = self._usable(history), self.grid
        if not older.rows:
            return self.buffer
        has_categories = np.fmax.reduce(np.append(older.final, self.buffer["value"])) > LARGEST_NUMBER
        how = "last" if has_categories else grid.aggregate or AGGREGATES[self.kind]
        native = infer_step(self.buffer["time"][-DEFAULT_BUFFER:], grid.zone) or grid.step
        gaps = older.first[1:] - older.last[:-1]
        has_same_rate = not len(gaps) or abs(np.median(gaps) / native.duration - 1) < 0.25
        if older.size.max() == 1 and (has_same_rate or self.kind in ("state", "events")):
            before = make_points(older.first, older.final)
        elif how == "last":
            before = self._last_readings(older, native)
        elif self.kind == "state" and how != "sum":
            before = held_values(older, how)
        elif self.kind == "events" and how == "sum":
            before = self._events(older)
        else:
            return self._regular(older, native, how)
        return join_points(before, self.buffer)

    def _usable(self, history: Summaries) -> Summaries:
        """A day's summary says nothing of its hours. An hour's has enough of a shape for finer steps."""
        end = history.last.searchsorted(self.buffer["time"][0])
        too_coarse = np.flatnonzero((history.last - history.first)[:end] > 1.05 * self._widest)
        start = max(history.last.searchsorted(self.since) - 1, too_coarse.max(initial=-1) + 1)
        return history.take(slice(start, end))

    @property
    def _widest(self) -> int:
        return max(self.grid.step.duration, HOUR)

    def _regular(self, older: Summaries, native: Step, how: Aggregate) -> Points:
        """At the feed's own step if that is affordable. Otherwise the buffer goes onto a coarser one too."""
        part, times = self._part(native), self.buffer["time"]
        if part == native:
            anchor = int(native.to_axis(times[:1], self.grid.zone)[0])
            edges = self._edges(StepNumbering(native, self.grid.zone, anchor), older, int(times[0]) - 1)
            rows, kept = older, self.buffer
        else:
            edges = self._edges(StepNumbering.local(part, self.grid.zone, self.until), older, self.until)
            end = times.searchsorted(self.until, side="right")
            recent = Summaries.of(self.buffer[:end])
            rows, kept = Summaries.joined([older, recent.combined(starts_of_runs(recent.first))]), self.buffer[end:]
            edges = edges[: edges.searchsorted(rows.last[-1], side="right") + 1]
        spacing = spacings(rows, native.duration)
        level = rows.peak if how == "max" else rows.mean / spacing if how == "sum" else rows.mean
        spans = spans_of(rows, np.minimum(spacing, self._widest), level)

        # Spread over several parts, a wild reading would pass for a change of level.
        is_sound = np.ones(rows.rows, dtype=bool)
        wide = np.flatnonzero((rows.size > 1) | (spacing > part.duration))
        is_sound[wide[_with_wild_readings(rows.take(wide))]] = False
        mean, highest, covered = spread(spans.take(is_sound), edges)

        widths = np.diff(edges)
        values = highest if how == "max" else mean * self._open_time(edges, covered) if how == "sum" else mean
        has_reading = covered >= np.minimum(widths / 4, native.duration / 2)
        return join_points(make_points(edges[:-1], values)[has_reading], kept)

    def _open_time(self, edges: Ints, covered: Floats) -> Floats:
        """How much of each part a sum stands for: all of it, unless the feed is always silent for some of that time."""
        widths = np.diff(edges)
        if widths[0] > HOUR:
            return widths.astype(np.float64)
        slots = to_wall(edges[:-1], self.grid.zone) % DAY // widths[0]
        fullest = np.zeros(slots.max() + 1)
        np.maximum.at(fullest, slots, covered)
        is_told = np.bincount(slots, covered > 0) >= _DAYS_TO_TELL_HOURS
        return np.where(is_told[slots], fullest[slots], widths)

    def _events(self, older: Summaries) -> Points:
        numbering = StepNumbering.local(Step.lasting(self._whole), self.grid.zone, self.until)
        edges = self._edges(numbering, older, int(older.last[-1]))
        to_next_edge = edges[edges.searchsorted(older.last, side="right")] - older.last
        usual_gap = (older.last - older.first) // np.maximum(older.size - 1, 1)
        spans = spans_of(older, np.minimum(usual_gap, to_next_edge), older.total)
        mean, _, covered = spread(spans._replace(level=older.total / (spans.end - spans.start)), edges)
        return make_points(edges[:-1], mean * covered)[covered > 0]

    def _last_readings(self, older: Summaries, native: Step) -> Points:
        """For steps that are finer than the summaries, a counter rises evenly within each, and all else holds on."""
        readings, step = make_points(older.last, older.final), self.grid.step
        if step.duration >= HOUR:
            return readings
        if self.kind == "counter" and (register := read_register(older.final, step, is_known=True)):
            readings = readings[~np.isnan(register.readings)]
        known = join_points(readings, self.grid.readings(self.buffer)[:1])
        first = int(self.buffer["time"][0])
        is_finer = native.duration < 0.75 * step.duration
        phase = StepNumbering.local(step, self.grid.zone, first).phase - native.duration if is_finer else first
        times = self._edges(StepNumbering(step, self.grid.zone, phase), older, first - step.duration // 2)[:-1]
        times = times[(times >= known["time"][0]) & (times < known["time"][-1])]
        before = known["time"].searchsorted(times, side="right") - 1
        rises = np.diff(known["value"])[before]
        is_known = np.diff(known["time"])[before] <= 1.05 * HOUR
        values = known["value"][before]
        if self.kind == "counter":
            values, is_known = np.interp(times, known["time"], known["value"]), is_known & (rises >= 0)
        return make_points(times[is_known], values[is_known])

    @property
    def _whole(self) -> int:
        """The longest time that both a step and an hour are made of."""
        return math.gcd(self.grid.step.width, HOUR)

    def _part(self, native: Step) -> Step:
        parts = _PARTS_OF_A_STEP if self.context <= _LONGEST_CONTEXT_IN_PARTS else 1
        for size in (self._whole, 15 * MINUTE, 5 * MINUTE, MINUTE, 15 * SECOND, 5 * SECOND, SECOND):
            if self._whole % size == 0 and parts * size <= self.grid.step.duration:
                return Step.lasting(size) if size > native.duration else native
        return native

    def _edges(self, numbering: StepNumbering, older: Summaries, last: int) -> Ints:
        """Of the steps from the oldest that is wanted to the one that holds the `last` instant."""
        first, end = numbering.numbers(np.array([min(max(self.since, int(older.first[0])), last), last])).tolist()
        return numbering.starts(np.arange(first, end + 2))
