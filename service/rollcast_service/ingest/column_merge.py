"""The one merge rule, for one column: the last point to arrive wins, and older points go into the history."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from rollcast_core.history.encoding import decode_history, newest_time
from rollcast_core.history.folding import fold, hand_back, keep_before
from rollcast_core.preprocess.strays import LIVE_WITHIN, MOST_STRAYS
from rollcast_core.table import POINT, Points
from rollcast_core.time import clock
from rollcast_service.stores.contract import time_at

_POINT_BYTES = POINT.itemsize


class StoredColumn(NamedTuple):
    points: bytes
    history: bytes
    """All of it is older than the points."""


class ColumnRules(NamedTuple):
    capacity: int
    limit: int
    """Past so many points, all but the newest `capacity` go into the history."""
    zone: str
    present: int
    """The history's reach is counted back from here, so points that are sent ahead do not shorten it."""


class MergedColumn(NamedTuple):
    column: StoredColumn
    unchanged: int
    """How many of the oldest points are where they were."""
    too_old: list[int]
    """The times of the points that could not be kept."""


def merge_column(old: StoredColumn, sent: bytes, rules: ColumnRules) -> MergedColumn:
    history, late = old.history, b""
    if history and old.points:
        split = count_before(sent, newest_time(history) + 1) * _POINT_BYTES
        if split and (room := rules.capacity - len(old.points) // _POINT_BYTES) > 0:
            history = hand_back(history, unpacked(sent[:split]), room)
            split = count_before(sent, newest_time(history) + 1) * _POINT_BYTES if history else 0
        late, sent = sent[:split], sent[split:]
    elif history:  # the points were evicted from the store
        history = keep_before(history, time_at(sent, 0))

    unchanged = count_before(old.points, time_at(sent, 0)) if sent else len(old.points) // _POINT_BYTES
    points = old.points[: unchanged * _POINT_BYTES] + _newest_wins(old.points[unchanged * _POINT_BYTES :], sent)
    leaving = b""
    if len(points) > rules.limit * _POINT_BYTES:
        leaving, points, unchanged = (
            points[: -rules.capacity * _POINT_BYTES],
            points[-rules.capacity * _POINT_BYTES :],
            0,
        )
    if not late and not leaving:
        return MergedColumn(StoredColumn(points, history), unchanged, [])
    newer = unpacked(points)["time"][: count_before(points, rules.present + 1)]
    history, too_old = fold(history, unpacked(late + leaving), newer, rules.zone)
    return MergedColumn(StoredColumn(points, history), unchanged, too_old.tolist())


def without_strays(old: StoredColumn, sent: bytes, capacity: int) -> StoredColumn:
    """Where a live feed needs the room, values stamped far ahead of it give way before its own past does."""
    newest = time_at(sent, -1)
    excess = min(len(old.points) // _POINT_BYTES, capacity) + len(sent) // _POINT_BYTES - capacity
    if excess <= 0 or abs(newest - clock.now()) > LIVE_WITHIN:
        return old
    times = unpacked(old.points)["time"]
    behind = count_before(old.points, newest + 1)
    ahead = times[behind:]
    if len(ahead) <= MOST_STRAYS or ahead[0] - newest <= max(LIVE_WITHIN, 3 * np.median(np.diff(ahead))):
        return old
    corrections = np.isin(unpacked(sent)["time"], times).sum()
    kept = int(np.clip(capacity - behind - len(sent) // _POINT_BYTES + corrections, MOST_STRAYS, len(ahead)))
    history = keep_before(old.history, time_at(sent, 0)) if old.history and not behind else old.history
    return StoredColumn(old.points[: (behind + kept) * _POINT_BYTES], history)


def values_held(column: StoredColumn) -> set[float]:
    return {*unpacked(column.points)["value"].tolist(), *decode_history(column.history).final.tolist()}


def unpacked(packed: bytes) -> Points:
    return np.frombuffer(packed, POINT)


def count_before(points: bytes, time: int) -> int:
    return bisect_left(memoryview(points).cast("q")[::2], time)


def _newest_wins(old: bytes, new: bytes) -> bytes:
    if not old:
        return new
    both = unpacked(old + new)
    order = both["time"].argsort(kind="stable")
    times, is_last = both["time"][order], np.ones(len(both), bool)
    is_last[:-1] = times[1:] != times[:-1]
    return both.take(order[is_last]).data.tobytes()
