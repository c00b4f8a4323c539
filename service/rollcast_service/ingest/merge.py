"""The one merge rule: the last point to arrive wins, and a buffer keeps its newest points by timestamp."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from rollcast_core.preprocess.strays import LIVE_WITHIN, MOST_STRAYS
from rollcast_core.table import POINT, Points, category_code
from rollcast_core.time import clock
from rollcast_core.wire import MAX_FEATURES
from rollcast_service.stores.contract import VALUE, Edit, Replacement, StoredSeries, column_capacity, time_at

Column: TypeAlias = tuple[str, str]
"""A series id and a column name."""


TOO_MANY_FEATURES = f"a series holds at most {MAX_FEATURES} features"


@dataclass(slots=True)
class Writes:
    points: dict[Column, dict[int, float]]
    """Values by time."""
    texts: dict[Column, set[str]]
    """The categories whose codes are among the points."""
    withdrawals: dict[str, set[int]]
    """By series, times ahead of the clock that were sent null. That takes no room: it only removes a value there."""
    for_sweep: bool
    """False where the request that writes the series also forecasts them."""

    @staticmethod
    def combine(all_writes: list["Writes"]) -> "Writes":
        """Adds the later ones to the first."""
        combined = all_writes[0]
        for writes in all_writes[1:]:
            combined.for_sweep |= writes.for_sweep
            for column, points in writes.points.items():
                if (earlier := combined.points.setdefault(column, points)) is not points:
                    earlier.update(points)
            for column, texts in writes.texts.items():
                combined.texts.setdefault(column, set()).update(texts)
            for series_id, times in writes.withdrawals.items():
                combined.withdrawals.setdefault(series_id, set()).update(times)
        return combined


class ColumnRejection(NamedTuple):
    reason: str
    times: set[int] | None = None
    """None for all of the column's points."""


ColumnRejections: TypeAlias = dict[Column, ColumnRejection]


@lru_cache(maxsize=4096)
def text_token(column: str, text: str) -> str:
    """Lets a store see whether a column's catalog has a text, without parsing the catalog."""
    return hashlib.blake2b(f"{column}\0{text}".encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Merger:
    capacity: int
    texts: dict[Column, set[str]]
    rejections: ColumnRejections
    """Added to as points are left out."""

    def merge(
        self, series_id: str, stored: StoredSeries | None, sent: dict[str, bytes], limit_ahead: bool
    ) -> Replacement:
        """The columns that the points `sent` change. `stored` must hold those columns and the value."""
        held, catalog = (stored.columns, dict(stored.catalog)) if stored else ({}, {})
        edits: dict[str, Edit] = {}
        values = held.get(VALUE, b"")
        if VALUE in sent and (edit := _merged(values, sent[VALUE], VALUE, self.capacity)).points != values:
            edits[VALUE], values = edit, edit.points
        features = {name: sent[name] for name in sorted(sent) if name != VALUE}
        if limit_ahead and values and features:
            features = self._within_reach(series_id, held, features, time_at(values, -1))
        for name, new in features.items():
            old = held.get(name, b"")
            if name not in catalog and len(catalog) >= MAX_FEATURES:  # another replica has just added some
                self.rejections[series_id, name] = ColumnRejection(TOO_MANY_FEATURES)
            elif new and (edit := _merged(old, new, name, self.capacity)).points != old:
                texts = {*catalog.get(name, {}).values(), *self.texts.get((series_id, name), ())}
                edits[name], catalog[name] = (
                    edit,
                    {text_token(name, text): text for text in _in_use(texts, edit.points)},
                )
        return Replacement(series_id, stored, catalog, edits)

    def _within_reach(
        self, series_id: str, held: dict[str, bytes], features: dict[str, bytes], newest_value: int
    ) -> dict[str, bytes]:
        """Leaves out of every feature the times that would put more of one ahead of the values than it has room for."""
        excess: set[int] = set()
        reason = ""
        for name, new in features.items():
            ahead = _points(held.get(name, b""))["time"][_count_before(held.get(name, b""), newest_value + 1) :]
            if len(ahead) + len(new) // POINT.itemsize > self.capacity:
                added = np.setdiff1d(_points(new)["time"][_count_before(new, newest_value + 1) :], ahead)
                if beyond := added[max(self.capacity - len(ahead), 0) :].tolist():
                    excess.update(beyond)
                    reason = (
                        f"feature {name!r} may run at most {self.capacity} points ahead of the newest value: "
                        "send the values first (null for a missing reading)"
                    )
        if not excess:
            return features
        self.rejections.update({(series_id, name): ColumnRejection(reason, excess) for name in features})
        times, columns = np.array(list(excess)), {name: _points(new) for name, new in features.items()}
        return {name: new[~np.isin(new["time"], times)].tobytes() for name, new in columns.items()}


def _merged(old: bytes, new: bytes, column: str, capacity: int) -> Edit:
    """Where a live feed needs the room, values stamped far ahead of it give way before its own history does."""
    size, excess = POINT.itemsize, (len(old) + len(new)) // POINT.itemsize - capacity
    if column != VALUE or excess <= 0 or abs(time_at(new, -1) - clock.now()) > LIVE_WITHIN:
        return _newest_wins(old, new, column_capacity(column, capacity))
    ahead = _points(old)["time"][_count_before(old, time_at(new, -1) + 1) :]
    if len(ahead) <= MOST_STRAYS or ahead[0] - time_at(new, -1) <= max(LIVE_WITHIN, 3 * np.median(np.diff(ahead))):
        return _newest_wins(old, new, capacity)
    corrections = np.isin(_points(new)["time"], _points(old)["time"]).sum()
    dropped = int(np.clip(excess - corrections, 0, len(ahead) - MOST_STRAYS))
    edit = _newest_wins(old[: len(old) - dropped * size], new, capacity)
    return edit._replace(removed=edit.removed + dropped)


def _newest_wins(old: bytes, new: bytes, capacity: int) -> Edit:
    size = POINT.itemsize
    cut = _count_before(old, time_at(new, 0)) * size
    if cut < len(old):
        both = _points(old[cut:] + new)
        order = both["time"].argsort(kind="stable")
        times, is_last = both["time"][order], np.ones(len(both), bool)
        is_last[:-1] = times[1:] != times[:-1]
        new = both.take(order[is_last]).data.tobytes()
    return Edit((old[:cut] + new)[-capacity * size :], (len(old) - cut) // size, len(new) // size)


def _points(packed: bytes) -> Points:
    return np.frombuffer(packed, POINT)


def _count_before(points: bytes, time: int) -> int:
    return bisect_left(memoryview(points).cast("q")[::2], time)


def _in_use(texts: Iterable[str], points: bytes) -> list[str]:
    codes = set(_points(points)["value"].tolist()) if texts else set()
    return [text for text in sorted(texts) if category_code(text) in codes]
