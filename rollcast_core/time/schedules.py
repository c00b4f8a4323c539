"""What a series does by the clock: the hours at which it is closed, and the resets that come on time."""

import numpy as np

from rollcast_core.arrays import Ints, Mask
from rollcast_core.time.clock import DAY, WEEK, to_wall
from rollcast_core.time.steps import Step

_CHANCE = 0.05
_ODD_OPENINGS = 0.05
_CYCLES = 28
_MOST_SLOTS = 100_000


def closed_phases(is_idle: Mask, season: int, steps: Ints) -> Mask:
    """[rows, season]: the phases at which a row is always idle, beyond chance. The first follows the last step.

    Only the newest `steps` of each row are real, and those before repeat them.
    """
    whole = min(is_idle.shape[1] // season, _CYCLES)
    cycles = np.minimum(steps // season, whole)
    if whole < 2:
        return np.zeros((len(is_idle), season), dtype=bool)
    shares = np.einsum("ijk->ik", is_idle[:, -whole * season :].view(np.uint8).reshape(-1, whole, season)) / whole
    is_closed = shares >= 1 - _ODD_OPENINGS
    closed = is_closed.sum(axis=1)
    idle_when_open = np.where(is_closed, 0, shares).sum(axis=1) / np.maximum(season - closed, 1)
    ways = season * (whole if whole * _ODD_OPENINGS >= 1 else 1)
    is_plain = (np.maximum(idle_when_open, 0.01) ** cycles * ways < _CHANCE) & (cycles >= 2) & (closed < season)
    plainly_closed: Mask = is_closed & (is_plain & ((cycles > 3) | (closed > 3)))[:, None]
    return plainly_closed


def usually_closed(times: Ints, asked: Ints, step: Step, zone: str) -> Mask:
    """Which of the `asked` instants fall at a time of the day or week at which a series never has a point."""
    is_closed = np.zeros(len(asked), dtype=bool)
    if step.unit not in ("micros", "days"):
        return is_closed
    wall = to_wall(times, zone)
    slots, asked_slots = ((one - wall[-1] + step.width // 2) // step.width for one in (wall, to_wall(asked, zone)))
    length = min(1 - int(slots.min()), _MOST_SLOTS)
    is_idle = np.ones(length, dtype=bool)
    is_idle[slots[(slots > -length) & (slots <= 0)] + length - 1] = False
    for cycle in (DAY, WEEK):
        if cycle > step.width and cycle % step.width == 0:
            season = cycle // step.width
            is_closed |= closed_phases(is_idle[None], season, np.array([length]))[0, (asked_slots - 1) % season]
    return is_closed


def reset_period(resets: Ints, length: int, step: Step) -> int | None:
    """The steps between resets that keep to the clock throughout a window, as a nightly job's do."""
    if len(resets) < 2:
        return None
    intervals = np.diff(resets)
    period = int(np.sort(intervals)[len(intervals) // 2])
    duration = period * step.duration
    is_round = DAY % duration == 0 or duration == WEEK or period in step.seasons
    is_round |= duration % DAY == 0 and step.duration < DAY and len(resets) > 3
    # A clock change or an outage upsets an interval or two.
    is_kept = np.mean(intervals == period) >= 0.7 and max(resets[0], length - resets[-1]) <= 1.5 * period
    return period if is_round and is_kept else None
