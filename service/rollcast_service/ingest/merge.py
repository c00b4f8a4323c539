"""Merges the points that a store cannot simply append into what it holds of their series."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from rollcast_core.table import POINT, VALUE, category_code
from rollcast_core.time.clock import LATEST
from rollcast_core.wire import MAX_FEATURES
from rollcast_service.ingest.column_merge import (
    ColumnRules,
    StoredColumn,
    count_before,
    merge_column,
    unpacked,
    values_held,
    without_strays,
)
from rollcast_service.stores.contract import Edit, Replacement, StoredSeries, column_capacity, column_limit, time_at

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
    rejections: ColumnRejections = field(default_factory=dict)
    too_old: dict[Column, set[int]] = field(default_factory=dict)
    """Both are added to as points are left out."""

    def merge(
        self, series_id: str, stored: StoredSeries | None, sent: dict[str, bytes], zone: str, limit_ahead: bool
    ) -> Replacement:
        """The columns that the points `sent` change. `stored` must hold those and the value, with their histories."""
        held, histories, catalog = (stored.columns, stored.histories, dict(stored.catalog)) if stored else ({}, {}, {})
        edits: dict[str, Edit] = {}

        def merged(name: str, new: bytes, present: int) -> StoredColumn:
            old = StoredColumn(held.get(name, b""), histories.get(name, b""))
            basis = without_strays(old, new, self.capacity) if name == VALUE else old
            sizes = column_capacity(name, self.capacity), column_limit(series_id, name, self.capacity)
            column, unchanged, too_old = merge_column(basis, new, ColumnRules(*sizes, zone, present))
            self.too_old.pop((series_id, name), None)  # of an earlier try
            if too_old:
                self.too_old[series_id, name] = set(too_old)
            if column != old:
                edits[name] = Edit(column.points, unchanged, None if column.history == old.history else column.history)
            return column

        values = merged(VALUE, sent[VALUE], LATEST).points if VALUE in sent else held.get(VALUE, b"")
        present = time_at(values, -1) if values else LATEST
        features = {name: sent[name] for name in sorted(sent) if name != VALUE}
        if limit_ahead and values and features:
            features = self._within_reach(series_id, held, features, present)
        for name, new in features.items():
            if name not in catalog and len(catalog) >= MAX_FEATURES:  # another replica has just added some
                self.rejections[series_id, name] = ColumnRejection(TOO_MANY_FEATURES)
            elif new:
                column = merged(name, new, present)
                texts = sorted({*catalog.get(name, {}).values(), *self.texts.get((series_id, name), ())})
                codes = values_held(column) if texts else ()
                catalog[name] = {text_token(name, text): text for text in texts if category_code(text) in codes}
        return Replacement(series_id, stored, catalog, edits)

    def _within_reach(
        self, series_id: str, held: dict[str, bytes], features: dict[str, bytes], newest_value: int
    ) -> dict[str, bytes]:
        """Leaves out of every feature the times that would put more of one ahead of the values than it has room for."""
        excess: set[int] = set()
        reason = ""
        for name, new in features.items():
            ahead = unpacked(held.get(name, b""))["time"][count_before(held.get(name, b""), newest_value + 1) :]
            if len(ahead) + len(new) // POINT.itemsize > self.capacity:
                added = np.setdiff1d(unpacked(new)["time"][count_before(new, newest_value + 1) :], ahead)
                if beyond := added[max(self.capacity - len(ahead), 0) :].tolist():
                    excess.update(beyond)
                    reason = (
                        f"feature {name!r} may run at most {self.capacity} points ahead of the newest value: "
                        "send the values first (null for a missing reading)"
                    )
        if not excess:
            return features
        self.rejections.update({(series_id, name): ColumnRejection(reason, excess) for name in features})
        times, columns = np.array(list(excess)), {name: unpacked(new) for name, new in features.items()}
        return {name: new[~np.isin(new["time"], times)].tobytes() for name, new in columns.items()}
