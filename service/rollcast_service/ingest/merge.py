"""The one merge rule: the last point to arrive wins, and a buffer keeps its newest points by timestamp."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from rollcast_core.preprocess.strays import LIVE_WITHIN, MOST_STRAYS
from rollcast_core.table import POINT, Points, category_code
from rollcast_core.time import clock
from rollcast_core.wire import MAX_FEATURES
from rollcast_service.stores.contract import VALUE, Edit, Replacement, Stored, column_capacity, time_at

Column: TypeAlias = tuple[str, str]
"""A series id and a column name."""


@dataclass(slots=True)
class Writes:
    points: dict[Column, dict[int, float]] = field(default_factory=dict)
    """Values by time."""
    texts: dict[Column, set[str]] = field(default_factory=dict)
    """The categories whose codes are among the points."""
    for_sweep: bool = True
    """False where the request that writes the series also forecasts them."""


class Refusal(NamedTuple):
    reason: str
    times: frozenset[int] | None = None
    """None for all of the column's points."""


Refusals: TypeAlias = dict[Column, Refusal]


@lru_cache(maxsize=4096)
def text_token(column: str, text: str) -> str:
    """Lets a store see whether a column's catalog has a text, without parsing the catalog."""
    return hashlib.blake2b(f"{column}\0{text}".encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Merger:
    capacity: int
    texts: dict[Column, set[str]]
    refusals: Refusals
    """Added to as points are refused."""

    def merge(self, series_id: str, stored: Stored | None, runs: dict[str, bytes], limit_ahead: bool) -> Replacement:
        """The columns that the runs change. `stored` must hold those columns and the value."""
        held, catalog = (stored.columns, dict(stored.catalog)) if stored else ({}, {})
        edits: dict[str, Edit] = {}
        for column in sorted(runs):  # the value first, since it says which features are ahead
            if column != VALUE and column not in catalog and len(catalog) >= MAX_FEATURES:
                self.refusals[series_id, column] = Refusal(f"a series holds at most {MAX_FEATURES} features")
                continue
            old, new = held.get(column, b""), runs[column]
            values = edits[VALUE].points if VALUE in edits else held.get(VALUE)
            if column != VALUE and limit_ahead and values:
                new = self._within_reach((series_id, column), old, new, time_at(values, -1))
            if new and (edit := _merged(old, new, column, self.capacity)).points != old:
                edits[column] = edit
                if column != VALUE:
                    texts = {*catalog.get(column, {}).values(), *self.texts.get((series_id, column), ())}
                    catalog[column] = {text_token(column, text): text for text in _in_use(texts, edit.points)}
        return Replacement(series_id, stored, catalog, edits)

    def _within_reach(self, column: Column, held: bytes, run: bytes, newest_value: int) -> bytes:
        """Leaves out the points that would put more ahead of the newest value than a feature has room for."""
        ahead = _points(held)["time"][_count_before(held, newest_value + 1) :]
        if len(ahead) + len(run) // POINT.itemsize <= self.capacity:
            return run
        new, room = _points(run), max(self.capacity - len(ahead), 0)
        excess = np.flatnonzero((new["time"] > newest_value) & ~np.isin(new["time"], ahead))[room:]
        if len(excess):
            reason = (
                f"feature {column[1]!r} may run at most {self.capacity} points ahead of the newest value: "
                "send the values first (null for a missing reading)"
            )
            self.refusals[column] = Refusal(reason, frozenset(new["time"][excess].tolist()))
        return np.delete(new, excess).tobytes()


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
