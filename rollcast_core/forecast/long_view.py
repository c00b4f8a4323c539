"""A model's view of whole weeks and years, at steps where its window holds too few of them.

Where the long view knows better, its forecast takes the place of the window's own. For feeds faster than 5 minutes it
runs at that step, and takes over gradually, since the window knows best what comes next.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Ints
from rollcast_core.file_options import SeriesKind
from rollcast_core.forecast.baseline import SPREADS
from rollcast_core.forecast.prediction import Networks, predict_windows, prepare
from rollcast_core.forecast.results import Forecasts
from rollcast_core.history.recall import recall
from rollcast_core.history.tiers import DAYS, FINE_SPAN, FINEST_SLOT
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.kinds import AGGREGATES
from rollcast_core.preprocess.windows import Predictor, Windows
from rollcast_core.spec import MEDIAN, ModelSpec
from rollcast_core.table import Points, Series
from rollcast_core.time.clock import DAY, HOUR, MINUTE, WEEK
from rollcast_core.time.schedules import usually_closed
from rollcast_core.time.steps import Step

_DAILY = Step.lasting(DAY)
_TAKEN_OVER_AFTER = 30 * MINUTE
_FEWEST_CLOSED = 0.05
"""The share of empty steps that it takes to look for closing hours."""
_NEWEST_STEPS, _FAR_OFF = 3, 6
"""It has left its pattern if so many steps are off by so many times what one in ten is."""
_TWO_YEARS = 2 * 364
_DWARFING = 5
"""A past that varies by so many times as much as a window of whole cycles is one that the series has left for good."""
_FEWEST_SWINGS = 10
_STEPS_WITHOUT_SEASON = 12
_CLEAR_PATTERN = 0.7
"""The variance of the changes over a cycle, as a share of that over parts of one."""


def long_view_spec(spec: ModelSpec, context_for: Callable[[Step], int]) -> ModelSpec | None:
    """The spec of the long view, if a model that reads so many steps has a use for one under this spec."""
    duration = spec.step.duration
    if duration >= FINEST_SLOT:
        context = context_for(spec.step)
        return spec.replacing(context=context) if context > spec.context else None
    if spec.context * duration >= FINE_SPAN or spec.horizon * duration <= HOUR or spec.aggregate in ("max", "last"):
        return None
    step, horizon = Step.lasting(FINEST_SLOT), math.ceil(spec.horizon * duration / FINEST_SLOT) + 2
    return spec.replacing(step=step, context=context_for(step), horizon=horizon)


@lru_cache(maxsize=256)
def baseline_long_spec(spec: ModelSpec) -> ModelSpec | None:
    """The baseline looks at three weeks below an hour, and at three years by the day."""
    if spec.step == _DAILY:
        return long_view_spec(spec.baseline, lambda _: DAYS)
    return long_view_spec(spec.baseline, lambda step: FINE_SPAN // step.duration) if spec.step.duration < HOUR else None


class _View(NamedTuple):
    """The long windows of a batch's series of one kind."""

    spec: ModelSpec
    network: Predictor | None
    rows: list[int]
    """In the batch."""
    recalled: list[Series]
    frames: Frames
    windows: Windows


class LongViews:
    """Prepares the long views of a batch, and decides which rows take them before any model has run."""

    def __init__(
        self,
        batch: Sequence[Series],
        frames: Frames,
        windows: Windows,
        spec: ModelSpec,
        long_spec: ModelSpec | None,
        networks: Networks,
    ) -> None:
        """The `frames` and `windows` are those of the `batch` under `spec`."""
        self._batch, self._origins, self._windows, self._spec = batch, frames.origins, windows, spec
        self._views: list[_View] = []
        self.rows: set[int] = set()
        """The rows that take their long view."""
        self.replaced = self.rows if long_spec and long_spec.step == spec.step else set()
        """Those of them that need no forecast from their window."""
        if not long_spec:
            return
        trends, kinds = windows.trends, windows.kinds[:: len(spec.targets)]
        self._slopes = dict(zip(trends.rows.tolist(), trends.ahead[:, 0].tolist(), strict=True)) if trends else {}
        is_baseline = networks(spec) is None
        rows = [row for row, series in enumerate(batch) if _reaches_further(series, spec, is_baseline)]
        for kind in {kinds[row] for row in rows}:
            own_rows, own_spec = [row for row in rows if kinds[row] == kind], _of_kind(long_spec, kind)
            recalled, network = [recall(batch[row], own_spec) for row in own_rows], networks(own_spec)
            long_frames = Frames.from_series(recalled, own_spec)
            # A summary turns a jump into a slope, which would pass for a trend. A model finds a steady one itself.
            long_windows = prepare(long_frames, own_spec, network, with_trends=False)
            view = _View(own_spec, network, own_rows, recalled, long_frames, long_windows)
            knows_better = self._baseline_knows_better if is_baseline else self._network_knows_better
            self.rows.update(row for at, row in enumerate(own_rows) if knows_better(view, at))
            self._views.append(view)

    def apply(self, forecasts: Forecasts) -> dict[int, str]:
        """Runs the model on the chosen views, and changes those forecasts in place.

        Returns the rows that the baseline answered in a network's place, with the reasons.
        """
        spec, (_, first, last), fallbacks = self._spec, forecasts.leads, dict[int, str]()
        for view in self._views:
            chosen = {at: row for at, row in enumerate(view.rows) if row in self.rows}
            skipped = set(range(len(view.rows))) - chosen.keys()
            quantiles, windows, reasons = predict_windows(view.frames, view.windows, view.spec, view.network, skipped)
            fallbacks |= {view.rows[at]: reason for at, reason in reasons.items()}
            if self.replaced:
                places, rows = list(chosen), list(chosen.values())
                forecasts.quantiles[rows] = quantiles[places, ..., first - 1 : last]
                is_bridged = self._windows.steps[rows, 0] < spec.context  # a silence that the window starts after
                forecasts.imputed[rows] = np.where(is_bridged, windows.imputed[places].sum(1), forecasts.imputed[rows])
            else:
                for at, row in chosen.items():
                    starts = view.frames.origins[at] + np.arange(1, view.spec.horizon + 1) * FINEST_SLOT
                    starts -= forecasts.origins[row] + first * spec.step.width
                    _blend_in(forecasts, row, quantiles[at], starts, self._batch[row].target, spec)
            may_close = (windows.imputed[:, 0] > _FEWEST_CLOSED * windows.steps[:, 0]) & (view.spec.kind == "level")
            for at in chosen.keys() & may_close.nonzero()[0].tolist():
                axis = forecasts.origins[chosen[at]] + np.arange(first, last + 1) * spec.step.width
                ahead, times = spec.step.from_axis(axis, spec.zone), view.recalled[at].target["time"]
                if (closed := usually_closed(times, ahead, view.spec.step, spec.zone)).any():
                    forecasts.closed[chosen[at]] = tuple(closed.nonzero()[0].tolist())
        return fallbacks

    def _network_knows_better(self, view: _View, at: int) -> bool:
        """A network reads all that there is, unless the window shows a flatline, an unusual trend or a new level."""
        row, step, targets = view.rows[at], self._spec.step, len(self._spec.targets)
        seen, seen_in_window = view.windows.steps.item(at, 0), self._windows.steps.item(row, 0)
        if seen * view.spec.step.duration <= seen_in_window * step.duration or seen < view.spec.min_history:
            return False
        if view.spec.step == step and view.frames.origins[at] != self._origins[row]:
            return False
        spans_its_cycles = seen_in_window > max(step.seasons[:2], default=0)
        for target in range(targets):
            own = row * targets + target
            if own in self._windows.flatlines:
                return False
            if own in self._slopes:
                if not self._is_a_swing(view, at, target):
                    return False
            elif spans_its_cycles and view.windows.scale[at * targets + target] > _DWARFING * self._windows.scale[own]:
                return False
        return True

    def _baseline_knows_better(self, view: _View, at: int) -> bool:
        """The baseline's rules gain from weeks only where those show a pattern, and from years once there are two."""
        cells, step = _cells(view, at, 0), view.spec.step
        if step == _DAILY:
            return not self._slopes.get(view.rows[at] * len(view.spec.targets)) and len(cells) > _TWO_YEARS
        return _keeps_to_a_pattern(cells, step) or self._is_a_swing(view, at, 0)

    def _is_a_swing(self, view: _View, at: int, target: int) -> bool:
        spec, targets = view.spec, len(view.spec.targets)
        finer = spec.step.duration / self._spec.step.duration
        slope = self._slopes.get(view.rows[at] * targets + target, 0) * finer
        if spec.kind and (spec.aggregate or AGGREGATES[spec.kind]) == "sum":
            slope *= finer
        slope /= view.windows.scale[at * targets + target] or 1
        return _is_a_usual_swing(slope, _cells(view, at, target), spec.step)


def _reaches_further(series: Series, spec: ModelSpec, is_baseline: bool) -> bool:
    """Whether a series may hold more than its window. Only a network gains from a few points that lie far apart."""
    times = series.target["time"]
    if series.histories or len(times) > spec.context:
        return True
    return not is_baseline and times.item(-1) - times.item(0) > spec.context * spec.step.duration


@lru_cache(maxsize=1024)
def _of_kind(spec: ModelSpec, kind: SeriesKind) -> ModelSpec:
    return spec.replacing(kind=kind)


def _cells(view: _View, at: int, target: int) -> Floats32:
    return view.windows.inputs.history[at, target, -view.windows.steps[at, target] :]


def _keeps_to_a_pattern(cells: Floats32, step: Step) -> bool:
    """A series that has just left its pattern, as a disk that starts to fill has, is better seen from close by."""
    per_hour = round(HOUR / step.duration)
    hours = _block_means(cells, per_hour)

    def variance(lag: int) -> float:
        return float(np.var(hours[lag:] - hours[:-lag]))

    cycles = [round(cycle / (per_hour * step.duration)) for cycle in (DAY, WEEK)]
    clear = [
        cycle * per_hour
        for cycle in cycles
        if len(hours) >= cycle + cycles[0] // 2
        and variance(cycle) < _CLEAR_PATTERN * (variance(cycle // 2) + variance(cycle // 4)) / 2
    ]
    if not clear:
        return False
    usual, newest = min(_departures(cells[lag:] - cells[:-lag]) for lag in clear)
    return newest <= _FAR_OFF * usual + 1e-4  # the cells are scaled, so that is only rounding


def _is_a_usual_swing(slope: float, cells: Floats32, step: Step) -> bool:
    """Whether the series has often moved by so much a step, up and down alike, as a turbine's power does.

    Short steps are judged by the hour. Longer ones are judged by their main season, which hides the cycle.
    """
    size = round(HOUR / step.duration) if step.duration < HOUR else (*step.seasons, _STEPS_WITHOUT_SEASON)[0]
    means = _block_means(cells, size)
    rises, falls = (int(np.count_nonzero(sign * np.diff(means) > abs(slope) * size / 2)) for sign in (1, -1))
    if not slope or min(rises, falls) < max(_FEWEST_SWINGS, (rises + falls) / 3):
        return False
    before = means[: len(means) * 9 // 10]
    return bool(before.min() - np.ptp(before) / 10 <= means[-1] <= before.max() + np.ptp(before) / 10)


def _block_means(cells: Floats32, size: int) -> Floats32:
    means: Floats32 = cells[len(cells) % size :].reshape(-1, size).mean(axis=1)
    return means


def _departures(changes: Floats32) -> tuple[float, float]:
    """How far from their median one change in ten lies, and how far all of the newest do."""
    sizes = np.abs(changes - np.sort(changes)[len(changes) // 2])
    return float(np.sort(sizes)[len(sizes) * 9 // 10]), float(sizes[-_NEWEST_STEPS:].min())


def _blend_in(forecasts: Forecasts, row: int, coarse: Floats, starts: Ints, buffer: Points, spec: ModelSpec) -> None:
    """`coarse` is [targets, Q, steps of 5 minutes], which start so long after the forecast's first row."""
    own, kind, width = forecasts.quantiles[row], forecasts.kinds[row], spec.step.width
    after_first = np.arange(own.shape[2]) * width
    # A counter is read at the end of a step, and anything else stands for its middle.
    times = starts + (FINEST_SLOT - width) / (1 if kind == "counter" else 2)
    fine = np.array([[np.interp(after_first, times, level) for level in target] for target in coarse])
    if (spec.aggregate or AGGREGATES[kind]) == "sum":
        fine *= width / FINEST_SLOT
    if kind != "counter":
        # Only the buffer's steps have their noise. Those from the history are smooth.
        windows = forecasts.histories[row, :, -max(int(np.ptp(buffer["time"])) // width, 2) :]
        fine = np.array([_widened(*pair) for pair in zip(fine, windows, strict=True)])
        fine[0] = fine[0].clip(spec.lowest, spec.highest) if (spec.lowest, spec.highest) != (None, None) else fine[0]
    lead_times = after_first + forecasts.leads.first * width
    own += (fine - own) * np.interp(lead_times, (2 * FINEST_SLOT, _TAKEN_OVER_AFTER), (0, 1))
    if kind == "counter":
        np.maximum.accumulate(own, axis=2, out=own)


def _widened(quantiles: Floats, window: Floats) -> Floats:
    """Adds the noise between single steps, which the mean of 5 minutes lacks, to [Q, leads] quantiles."""
    readings = window[~np.isnan(window)]
    changes = np.sort(np.abs(np.diff(readings)))[: len(readings) * 49 // 50]
    noise = changes.mean() / math.sqrt(2) if len(changes) else 0.0
    median = quantiles[MEDIAN]
    widened: Floats = median + np.sign(SPREADS)[:, None] * np.hypot(quantiles - median, SPREADS[:, None] * noise)
    # The quantiles have kept to any floor or ceiling, and the noise must not take them past the usual ones.
    lowest, highest = min(quantiles.min(), readings.min(initial=np.inf)), max(quantiles.max(), readings.max(initial=0))
    return widened.clip(0 if lowest >= 0 else -np.inf, highest if highest in (1, 100) else np.inf)
