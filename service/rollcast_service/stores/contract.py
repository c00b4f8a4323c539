"""What a store must do. Stores keep raw points and know no model; the merge rule is in `ingest.merge`."""

import os
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from rollcast_core.errors import RollcastError

Part = TypeVar("Part")

STORE_FORMAT = 1
PACKED_POINT = struct.Struct("<qd")
VALUE = ""
"""The column name of a series' value. A feature's name is never empty."""
WRITE_ID_BYTES = 12
REVISION_BYTES = 2 * WRITE_ID_BYTES
"""A series' revision is the id of its first write and that of its latest. Anything after those is the store's own."""
CACHE_KEY_BYTES = REVISION_BYTES + 8

Catalog: TypeAlias = dict[str, dict[str, str]]
"""A series' features, each with the texts of its categories by token."""
Ranking: TypeAlias = Literal["worst", "anomalous"]


class ColumnWrite(NamedTuple):
    series_id: str
    column: str
    points: bytes
    """Packed, and in ascending order."""
    tokens: str
    """Those of the texts among the points, joined by spaces."""


class CacheUpdate(NamedTuple):
    series_id: str
    entry: bytes
    durable_bytes: int
    """How much of the entry's start is worth keeping through a restart."""
    replaces: bytes
    """The key of the entry that this one follows, or nothing."""
    worst: float
    anomalous: float
    """The series' places in the two rankings. NaN leaves a place as it is, and zero gives it up."""


class StoredSeries(NamedTuple):
    revision: bytes
    catalog: Catalog
    columns: dict[str, bytes]
    """Of the columns that were asked for, those it has: packed points, oldest first."""


@dataclass(slots=True)
class SeriesBatch:
    """A list for each part. Whatever a series lacks is empty, and an unknown one has no revision."""

    ids: Sequence[str]
    revisions: Sequence[bytes]
    catalogs: Sequence[Catalog]
    columns: dict[str, Sequence[bytes]]
    cache_entries: Sequence[bytes]

    def __iter__(self) -> Iterator[StoredSeries | None]:
        for row, revision in enumerate(self.revisions):
            held = {name: column[row] for name, column in self.columns.items() if column[row]}
            yield StoredSeries(revision, self.catalogs[row], held) if revision else None

    def take(self, rows: list[int]) -> "SeriesBatch":
        def some(part: Sequence[Part]) -> Sequence[Part]:
            return [part[row] for row in rows]

        columns = {name: some(column) for name, column in self.columns.items()}
        return SeriesBatch(some(self.ids), some(self.revisions), some(self.catalogs), columns, some(self.cache_entries))


class Appended(NamedTuple):
    to_merge: list[ColumnWrite]
    new_series: int


class Edit(NamedTuple):
    points: bytes
    """The whole column, as it is to be."""
    removed: int
    added: int
    """So many of the old column's newest points give way to so many of these. The others have not changed."""


class Replacement(NamedTuple):
    series_id: str
    basis: StoredSeries | None
    """What this was worked out from. If the series has changed since, nothing is replaced."""
    catalog: Catalog
    columns: dict[str, Edit]


class Store(ABC):
    """A write is durable, as far as the store is set up to be, when its call returns.

    Every method raises `UnavailableError` when the store is away.
    """

    @abstractmethod
    async def aclose(self) -> None: ...

    @abstractmethod
    async def check_writable(self) -> None: ...

    @abstractmethod
    async def settle_capacity(self, at_least: int, lower: bool = False) -> int:
        """Raises the recorded capacity to `at_least`, or with `lower` sets it to that, and returns it."""

    @abstractmethod
    async def append(self, writes: Sequence[ColumnWrite], capacity: int, room: int, for_sweep: bool) -> Appended:
        """Stores the writes that need no merging, and returns the others.

        Such a write fits its column, follows its newest point, has no text that is new to it and, if it is a
        feature's, does not reach past the newest value. Values may also create a series, `room` times.
        Without `for_sweep`, the series need not be marked as changed.
        """

    @abstractmethod
    async def replace(self, replacements: Sequence[Replacement], capacity: int) -> list[bool]: ...

    @abstractmethod
    async def read(self, series_ids: Sequence[str], columns: Sequence[str]) -> SeriesBatch:
        """Each series as of one moment."""

    @abstractmethod
    async def delete(self, series_id: str, basis: StoredSeries) -> bool:
        """False if the series has changed since `basis` was read."""

    @abstractmethod
    async def save_cache(self, updates: Sequence[CacheUpdate]) -> list[bool]:
        """False for a series that is gone, or that has got another entry since, which marks it as changed."""

    @abstractmethod
    def claim_changed(self, at_a_time: int) -> AsyncIterator[list[str]]:
        """One pass over the series written since they were last claimed, by any replica."""

    @abstractmethod
    async def list_series(self, prefix: str, after: str, limit: int) -> list[str]:
        """In the order of their UTF-8 bytes."""

    @abstractmethod
    async def count_series(self) -> int: ...

    @abstractmethod
    async def top(self, ranking: Ranking, limit: int) -> list[tuple[str, float]]: ...


def new_write_id() -> bytes:
    """The time, for expiry, and enough chance that it never repeats: not after a delete, nor after a failover."""
    return int(time.time()).to_bytes(4, "little") + os.urandom(WRITE_ID_BYTES - 4)


def written_at(revision: bytes) -> int:
    return int.from_bytes(revision[WRITE_ID_BYTES : WRITE_ID_BYTES + 4], "little")


def time_at(points: bytes, index: int) -> int:
    time: int = PACKED_POINT.unpack_from(points, index * PACKED_POINT.size)[0]
    return time


def column_capacity(column: str, capacity: int) -> int:
    """A feature has as much room again for points sent ahead."""
    return capacity if column == VALUE else 2 * capacity


def require_readable(found_format: int, where: str) -> None:
    if found_format > STORE_FORMAT:
        raise RollcastError(
            f"{where} holds data of format {found_format}, and this release reads up to {STORE_FORMAT}: "
            "upgrade Rollcast"
        )
