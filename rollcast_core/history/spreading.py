"""Spreads summaries over steps that need not match their slots."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.history.summaries import Summaries
from rollcast_core.time.clock import SECOND

_NEIGHBOURS = 3


class Spans(NamedTuple):
    """Stretches of time that do not overlap, each with the mean level of a series over it."""

    start: Ints
    end: Ints
    level: Floats

    def take(self, rows: Mask) -> "Spans":
        return Spans(self.start[rows], self.end[rows], self.level[rows])


class Spread(NamedTuple):
    """Each field is [steps]. A step that no span reaches has NaN."""

    mean: Floats
    highest: Floats
    covered: Floats
    """The microseconds of the step that lie within spans."""


def spacings(summaries: Summaries, native: int) -> Ints:
    """[rows]: how far apart a regular feed's points were due. That is `native`, unless its rate has changed."""
    if summaries.rows < 2:
        return np.full(summaries.rows, native)
    pauses = summaries.first[1:] - summaries.last[:-1]
    within = (summaries.last - summaries.first) // np.maximum(summaries.size - 1, 1)
    gaps = np.where(summaries.size > 1, within, np.append(pauses[0], pauses))
    nearby = np.sort(sliding_window_view(np.pad(gaps, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1))
    least, usual = nearby[:, 0], nearby[:, _NEIGHBOURS]
    # Rows that are all alike lack no points: a shop's lunch break makes them look as if they did.
    is_steady = (least == usual) & (summaries.size > 1)
    is_native = (least > 0.6 * native) & (least < 1.5 * native) & (usual < 5 * native) & ~is_steady
    return np.maximum(np.where(is_native, native, usual), 1)


def spans_of(summaries: Summaries, last_lasts: Ints | int, level: Floats) -> Spans:
    """Each row's last point stands for so much time, or until the next row."""
    end = summaries.last + np.maximum(last_lasts, SECOND)
    end[:-1] = np.minimum(end[:-1], summaries.first[1:])
    return Spans(summaries.first, end, level)


def spread(spans: Spans, edges: Ints) -> Spread:
    """Within a span the level follows a slope, which keeps its mean and makes no new peak."""
    start, end, level = spans
    moments = np.concatenate([edges, start, end])
    moments.sort(kind="stable")  # which merges the three sorted runs
    lengths = moments[1:] - moments[:-1]
    begins, lengths = moments[:-1][lengths > 0], lengths[lengths > 0]
    rows, steps = start.searchsorted(begins, side="right") - 1, edges.searchsorted(begins, side="right") - 1
    is_used = (rows >= 0) & (begins < end[rows]) & (steps >= 0) & (steps < len(edges) - 1)
    rows, steps, begins, lengths = rows[is_used], steps[is_used], begins[is_used], lengths[is_used]

    from_centre = (2 * begins + lengths - (start + end)[rows]) / 2
    values = level[rows] + _slopes(spans)[rows] * from_centre
    covered = np.bincount(steps, lengths, len(edges) - 1).astype(np.float64)
    highest = np.full(len(covered), np.nan)
    np.fmax.at(highest, steps, level[rows])
    # By way of the highest, so that a constant comes out exactly.
    below = np.bincount(steps, (values - highest[steps]) * lengths, len(covered))
    return Spread(highest + below / np.maximum(covered, 1), highest, covered)


def _slopes(spans: Spans) -> Floats:
    """Flat at a peak, beside a plateau and beside a gap, so that a sharp edge stays sharp."""
    start, end, level = spans
    widths, slopes = end - start, np.zeros(len(level))
    rises = np.where(4 * (start[1:] - end[:-1]) < np.minimum(widths[1:], widths[:-1]), level[1:] - level[:-1], 0)
    before, after = rises[:-1], rises[1:]
    central = (before + after) / np.maximum((start[2:] + end[2:] - start[:-2] - end[:-2]) / 2, 1)
    steepest = 2 * np.minimum(np.abs(before), np.abs(after)) / np.maximum(widths[1:-1], 1)
    slopes[1:-1] = np.where(np.sign(before) == np.sign(after), central.clip(-steepest, steepest), 0)
    return slopes
