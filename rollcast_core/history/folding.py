"""Folds points into a history, so that sending them twice changes nothing."""

from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.history.encoding import decode_history, encode_history, newest_time, total_tolerance
from rollcast_core.history.summaries import Summaries, starts_of_runs, to_the_second
from rollcast_core.history.tiers import compact
from rollcast_core.table import LARGEST_NUMBER, Points
from rollcast_core.time.clock import SECOND


class Folded(NamedTuple):
    history: bytes
    too_old: Ints
    """The times of the points that are older than all it keeps, or would change a part of a summary."""


class _Overlap(NamedTuple):
    """How some points meet the rows of a history."""

    is_resent: Mask
    """[rows]: all of the row's points are there again."""
    is_outdated: Mask
    """[rows]: and they differ."""
    is_new: Mask
    is_unplaced: Mask
    """[points]: it repeats or corrects one of a row's points, and there is no telling which."""


def fold(history: bytes, points: Points, newer: Ints, zone: str) -> Folded:
    """Adds points that are older than the buffer, whose own times are `newer`."""
    summaries, newest = decode_history(history), int(points["time"][-1])
    is_new, too_old, has_changed = np.ones(len(points), dtype=bool), points["time"][:0], False
    if history and (late := points["time"].searchsorted(newest_time(history), side="right")):
        overlap = _find_overlap(summaries, points[:late])
        is_new[:late], too_old = overlap.is_new, points["time"][:late][overlap.is_unplaced]
        summaries, newest = summaries.take(~overlap.is_outdated), max(newest, newest_time(history))
        has_changed = bool(overlap.is_outdated.any())
    added = Summaries.of(points[is_new])
    if not added.rows and not has_changed:
        return Folded(history, too_old)
    joined = Summaries.joined([summaries, added])
    kept = compact(joined, newer, zone)
    forgotten = joined.rows if not kept.rows else joined.first.searchsorted(kept.first[0])
    if forgotten:
        is_forgotten = to_the_second(points["time"]) <= joined.first[forgotten - 1]
        too_old = np.union1d(too_old, points["time"][is_forgotten])
        if not has_changed and is_forgotten[is_new].all():
            return Folded(history, too_old)
    return Folded(encode_history(kept, newest), too_old)


def hand_back(history: bytes, points: Points, room: int) -> bytes:
    """Removes the newest rows, as far as `points` hold them whole and a buffer that has grown has `room` for those."""
    summaries = decode_history(history)
    first = int(np.flatnonzero(~_find_overlap(summaries, points[-room:]).is_resent).max(initial=-1)) + 1
    return keep_before(history, int(summaries.first[first]) - SECOND // 2) if first < summaries.rows else history


def keep_before(history: bytes, time: int) -> bytes:
    """Returns a history without the rows that reach to this time or later."""
    if newest_time(history) < time:
        return history
    summaries = decode_history(history)
    return encode_history(summaries.take(summaries.last < time), time - 1)


def _find_overlap(summaries: Summaries, points: Points) -> _Overlap:
    times = to_the_second(points["time"])
    rows = np.maximum(summaries.first.searchsorted(times, side="right") - 1, 0)
    is_within = (times >= summaries.first[rows]) & (times <= summaries.last[rows])

    def per_row(weights: Mask | Floats) -> Floats:
        return np.bincount(rows[is_within], weights[is_within], summaries.rows).astype(np.float64)

    has_both_ends = (per_row(times == summaries.first[rows]) > 0) & (per_row(times == summaries.last[rows]) > 0)
    is_resent = has_both_ends & (per_row(is_within) >= summaries.size)

    values, is_category = points["value"], points["value"] > LARGEST_NUMBER
    is_final = np.append(starts_of_runs(times)[1:], True) & (times == summaries.last[rows])
    totals = per_row(np.where(values <= LARGEST_NUMBER, values, 0))
    categories = per_row(np.where(is_final & is_category, values, 0))
    is_same = per_row(~np.isnan(values)) == summaries.size
    is_same &= np.abs(totals - summaries.total) <= total_tolerance(summaries)
    is_same &= categories == np.where(summaries.final > LARGEST_NUMBER, summaries.final, 0)
    is_outdated = is_resent & ~is_same

    is_partial = is_within & ~is_resent[rows]
    is_unplaced = is_partial & summaries.have_seen(rows, times)
    return _Overlap(is_resent, is_outdated, ~is_within | is_outdated[rows] | (is_partial & ~is_unplaced), is_unplaced)
