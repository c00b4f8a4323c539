"""The one merge rule: the last point to arrive wins, and a buffer keeps its newest points by timestamp."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from forecast_core.table import POINT, Points, category_code
from forecast_core.wire import MAX_FEATURES
from service.stores.contract import VALUE, Replacement, Stored, column_capacity, time_at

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
        changed: dict[str, bytes] = {}
        for column in sorted(runs):  # the value first, since it says which features are ahead
            if column != VALUE and column not in catalog and len(catalog) >= MAX_FEATURES:
                self.refusals[series_id, column] = Refusal(f"a series holds at most {MAX_FEATURES} features")
                continue
            old, new = np.frombuffer(held.get(column, b""), POINT), np.frombuffer(runs[column], POINT)
            if column != VALUE and limit_ahead and (values := changed.get(VALUE) or held.get(VALUE)):
                new = self._within_reach((series_id, column), old, new, time_at(values, -1))
            merged = _newest_wins(old, new)[-column_capacity(column, self.capacity) :]
            if (packed := merged.tobytes()) != held.get(column, b""):
                changed[column] = packed
                if column != VALUE:
                    texts = {*catalog.get(column, {}).values(), *self.texts.get((series_id, column), ())}
                    catalog[column] = {text_token(column, text): text for text in _in_use(texts, merged)}
        return Replacement(series_id, stored, catalog, changed)

    def _within_reach(self, column: Column, old: Points, new: Points, newest_value: int) -> Points:
        """Leaves out the points that would put more ahead of the newest value than a feature has room for."""
        if new["time"][-1] <= newest_value or len(old) + len(new) <= self.capacity:
            return new
        room = max(self.capacity - np.count_nonzero(old["time"] > newest_value), 0)
        excess = np.flatnonzero((new["time"] > newest_value) & ~np.isin(new["time"], old["time"]))[room:]
        if len(excess):
            reason = (
                f"feature {column[1]!r} may run at most {self.capacity} points ahead of the newest value: "
                "send the values first (null for a missing reading)"
            )
            self.refusals[column] = Refusal(reason, frozenset(new["time"][excess].tolist()))
        return np.delete(new, excess)


def _newest_wins(old: Points, new: Points) -> Points:
    both = np.frombuffer(old.tobytes() + new.tobytes(), POINT)
    times = both["time"]
    if not len(old) or not len(new) or times[len(old) - 1] < times[len(old)]:
        return both
    order = times.argsort(kind="stable")
    in_order = times[order]
    merged: Points = both.take(order[np.append(in_order[1:] != in_order[:-1], True)])
    return merged


def _in_use(texts: Iterable[str], points: Points) -> list[str]:
    codes = set(points["value"].tolist()) if texts else set()
    return [text for text in sorted(texts) if category_code(text) in codes]
