"""The baseline's view of whole weeks and years, at steps where its window holds too few of them.

Below an hour, a forecast from three weeks takes over from the window's own where they show a daily or weekly pattern,
or that the window's trend is only a swing. For feeds faster than 5 minutes it runs at that step, and takes over
gradually, since the window knows best what comes next. By the day, one from three years takes over.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rollcast_core.arrays import Floats, Floats32, Ints
from rollcast_core.forecast.baseline import SPREADS, Baseline
from rollcast_core.forecast.results import Forecasts
from rollcast_core.history.recall import recall
from rollcast_core.history.tiers import DAYS, FINE_SPAN, FINEST_SLOT
from rollcast_core.preprocess.detrending import RemovedTrends
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.kinds import AGGREGATES
from rollcast_core.preprocess.windows import Windows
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
_FEWEST_SWINGS = 10
_CLEAR_PATTERN = 0.7
"""The variance of the changes over a cycle, as a share of that over parts of one."""


@lru_cache(maxsize=256)
def long_view_spec(spec: ModelSpec) -> ModelSpec | None:
    """The spec of the long view, if the baseline has a use for one under this spec."""
    duration = spec.step.duration
    if spec.step == _DAILY and spec.context < DAYS:
        return spec.baseline.replacing(context=DAYS)
    if duration >= HOUR or spec.context * duration >= FINE_SPAN:
        return None
    if duration >= FINEST_SLOT:
        return spec.baseline.replacing(context=FINE_SPAN // duration)
    if spec.horizon * duration <= HOUR or spec.aggregate in ("max", "last"):
        return None
    horizon = math.ceil(spec.horizon * duration / FINEST_SLOT) + 2
    return spec.baseline.replacing(step=Step.lasting(FINEST_SLOT), context=FINE_SPAN // FINEST_SLOT, horizon=horizon)


def apply_long_view(
    forecasts: Forecasts, batch: Sequence[Series], spec: ModelSpec, trends: RemovedTrends | None
) -> set[int]:
    """Changes the baseline's forecasts in place where the long view knows better, and returns those rows.

    `trends` are those that the windows have shown.
    """
    changed: set[int] = set()
    if not (long_spec := long_view_spec(spec)):
        return changed
    rows = [row for row, series in enumerate(batch) if series.histories or len(series.target) > spec.context]
    slopes = (
        {}
        if trends is None
        else dict(zip(trends.rows.tolist(), trends.ahead[:, 0] * HOUR / spec.step.duration, strict=True))
    )
    for kind in {forecasts.kinds[row] for row in rows}:
        own_rows, own_spec = [row for row in rows if forecasts.kinds[row] == kind], long_spec.replacing(kind=kind)
        recalled = [recall(batch[row], own_spec) for row in own_rows]
        frames = Frames.from_series(recalled, own_spec)
        # A summary turns a jump into a slope, which would pass for a trend. The baseline finds a steady one itself.
        windows = Windows(frames, own_spec, with_trends=False)
        quantiles = windows.restore(Baseline(own_spec, windows.kinds)(windows.inputs))
        for at, row in enumerate(own_rows):
            cells, targets = windows.inputs.history[at, 0, -windows.steps[at, 0] :], len(spec.targets)
            slope = slopes.get(row * targets, 0) / (windows.scale[at * targets] or 1)
            if (spec.aggregate or AGGREGATES[kind]) == "sum":
                slope *= long_spec.step.duration / spec.step.duration
            if not _knows_better(cells, slope, long_spec.step):
                continue
            changed.add(row)
            leads = np.arange(forecasts.leads.first, forecasts.leads.last + 1)
            ahead = forecasts.origins[row] + leads * spec.step.width
            long_times = frames.origins[at] + np.arange(1, long_spec.horizon + 1) * long_spec.step.width
            if long_spec.step == spec.step:
                forecasts.quantiles[row] = quantiles[at][..., leads - 1]
            else:
                _blend_in(forecasts, row, quantiles[at], long_times - ahead[0], batch[row].target, spec)
            if kind == "level" and windows.imputed[at, 0] > _FEWEST_CLOSED * windows.steps[at, 0]:
                closed = usually_closed(recalled[at].target["time"], ahead, long_spec.step, spec.zone)
                if closed.any():
                    forecasts.closed[row] = tuple(closed.nonzero()[0].tolist())
    return changed


def _knows_better(cells: Floats32, slope: float, step: Step) -> bool:
    """`slope` is the window's trend over an hour, on the scale of the cells."""
    if step == _DAILY:
        return not slope and len(cells) > _TWO_YEARS
    return _keeps_to_a_pattern(cells, step) or _is_a_usual_swing(slope, cells, step)


def _keeps_to_a_pattern(cells: Floats32, step: Step) -> bool:
    """A series that has just left its pattern, as a disk that starts to fill has, is better seen from close by."""
    per_hour, hours = round(HOUR / step.duration), _by_the_hour(cells, step)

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
    """Whether the series has often moved by so much an hour, up and down alike, as a turbine's power does."""
    hours = _by_the_hour(cells, step)
    rises, falls = (int(np.count_nonzero(sign * np.diff(hours) > abs(slope) / 2)) for sign in (1, -1))
    if not slope or min(rises, falls) < max(_FEWEST_SWINGS, (rises + falls) / 3):
        return False
    before = hours[: len(hours) * 9 // 10]
    return bool(before.min() - np.ptp(before) / 10 <= hours[-1] <= before.max() + np.ptp(before) / 10)


def _by_the_hour(cells: Floats32, step: Step) -> Floats32:
    per_hour = round(HOUR / step.duration)
    hours: Floats32 = cells[len(cells) % per_hour :].reshape(-1, per_hour).mean(axis=1)
    return hours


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
