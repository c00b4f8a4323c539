"""Estimates the points that a regular feed has missed, so that a coarser step does not read as a drop."""

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.table import NO_POINTS, Points, make_points
from rollcast_core.time.clock import to_wall
from rollcast_core.time.schedules import usually_closed
from rollcast_core.time.steps import Step

_MOST_SLOTS_PER_POINT = 50
_SLOTS_ALWAYS_AFFORDABLE = 100_000


def estimate_missing(
    points: Points, wild: Ints, spans: tuple[Ints, Ints], native: Step, period: int, zone: str
) -> Points:
    """The points that are due every `native` step within these spans of time and have not come.

    Each is the mean of the nearest sound points a whole number of `period` steps before and after it. The hours at
    which a feed is always silent have none due.
    """
    times, width = points["time"], native.width
    axis = native.to_axis(times, zone)
    anchor = int(axis[-1])
    slots = (axis - anchor + width // 2) // width
    firsts, ends = (-((anchor - native.to_axis(edges, zone)) // width) for edges in spans)
    firsts = np.maximum(firsts, slots[0])
    sizes = np.maximum(ends - firsts, 0)
    if sizes.sum() > max(_MOST_SLOTS_PER_POINT * len(points), _SLOTS_ALWAYS_AFFORDABLE):
        return NO_POINTS
    # A point that is late by half a spacing leaves an empty slot, though none is missing.
    sizes *= slots.searchsorted(ends) - slots.searchsorted(firsts) < sizes
    due = np.arange(sizes.sum()) + np.repeat(firsts - (sizes.cumsum() - sizes), sizes)
    missing = due[slots.take(slots.searchsorted(due), mode="clip") != due]
    instants = native.from_axis(anchor + missing * width, zone)
    if len(missing) and (missing[0] < 0 or len(points) < 0.95 * -slots[0]):
        instants = instants[~usually_closed(times, instants, native, zone)]
    if not len(instants):
        return NO_POINTS

    def on_the_clock(moments: Ints) -> Ints:
        places: Ints = to_wall(moments, zone) if native.unit == "micros" else native.to_axis(moments, zone)
        return (places - anchor + width // 2) // width

    sound = np.delete(points, wild) if len(wild) else points
    return make_points(
        instants, _from_like_slots(on_the_clock(sound["time"]), sound["value"], on_the_clock(instants), period)
    )


def _from_like_slots(slots: Ints, values: Floats, wanted: Ints, period: int) -> Floats:
    first = min(slots.min(), wanted.min())
    length = max(slots.max(), wanted.max()) - first + 1
    keys, wanted_keys = (some % period * length + some - first for some in (slots, wanted))
    order = keys.argsort()
    following = keys[order].searchsorted(wanted_keys)
    nearest = order.take([following - 1, following], mode="clip")
    is_alike = slots[nearest] % period == wanted % period
    count = is_alike.sum(axis=0)
    means: Floats = (values[nearest] * is_alike).sum(axis=0) / np.maximum(count, 1)
    return np.where(count > 0, means, values.mean())
