"""Aggregates points that are finer than the step."""

import numpy as np

from forecast_core.arrays import Floats, Ints
from forecast_core.clock import DAY, utc_offsets
from forecast_core.file_options import Aggregate
from forecast_core.steps import Step
from forecast_core.table import LARGEST_NUMBER

_FIRST_MONDAY = 4 * DAY


def calendar_phase(step: Step, instant: int, zone: str) -> int:
    """An axis position at which a step starts, so that steps begin at local midnight, on Monday or in January."""
    if step.unit == "micros":
        return -int(utc_offsets(np.array([instant]), zone)[0])
    return _FIRST_MONDAY if step.unit == "days" else 0


def coarsen(axis: Ints, values: Floats, width: int, phase: int, how: Aggregate | None) -> tuple[Ints, Floats]:
    """One value for each step that has points, placed at the step's start."""
    if values.max() > LARGEST_NUMBER:
        how = "last"  # categories
    elif how is None:
        how = "last" if np.mean(np.diff(values) < 0) < 0.01 else "mean"  # a counter's reading is its last
    spacing = int(np.median(np.diff(axis))) if len(axis) > 1 else width
    jitter = min(spacing, width) // 20
    position = axis - phase + jitter
    if how != "last":
        position, values = _complete_last_step(position, values, width, 2 * jitter)
    steps = position // width
    starts = np.flatnonzero(np.diff(steps, prepend=steps[0] - 1))
    counts = np.diff(starts, append=len(steps))
    if how == "last":
        result = values[starts + counts - 1]
    elif how == "max":
        result = np.maximum.reduceat(values, starts)
    else:
        result = np.add.reduceat(values, starts) / (counts if how == "mean" else 1)
    whole = np.ones(len(starts), dtype=bool)
    if how != "last" and len(starts) > 1:
        # The buffer's edge cuts the first step, and an outage others: their sums would read as drops.
        if how == "sum" and np.mean(np.abs(np.diff(axis) - spacing) <= 2 * jitter) > 0.8:
            whole = counts >= np.median(counts) / 2
        whole[0] &= counts[0] >= counts[1] or position[0] % width < spacing
        whole[-1] = True
    return steps[starts][whole] * width + phase, result[whole]


def _complete_last_step(position: Ints, values: Floats, width: int, slack: int) -> tuple[Ints, Floats]:
    """Borrows the part of the last step that has not happened yet from the step before it."""
    newest = int(position[-1])
    first, end = np.searchsorted(position, [newest - width + slack + 1, newest // width * width])
    return np.append(position, position[first:end] + width), np.append(values, values[first:end])
