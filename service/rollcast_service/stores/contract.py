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
REVISION_BYTES = 12
STAMP_BYTES = 2 * REVISION_BYTES
MEMO_KEY_BYTES = STAMP_BYTES + 8

Catalog: TypeAlias = dict[str, dict[str, str]]
"""A series' features, each with the texts of its categories by token."""
Ranking: TypeAlias = Literal["worst", "anomalous"]

Run: TypeAlias = tuple[str, str, bytes, str]
"""A series, a column, ascending packed points, and the tokens of the texts among them, joined by spaces."""
MemoUpdate: TypeAlias = tuple[str, bytes, int, bytes, float, float]
"""A series; its memo, whose key starts with the stamp it was computed from; how many of the memo's first bytes are
worth keeping through a restart; the key of the memo it follows, or nothing; and its places among the worst and the
anomalous. NaN leaves a place as it is, and zero gives it up."""


class Stored(NamedTuple):
    """One series."""

    stamp: bytes
    """Its first revision, then its current one. Anything after those is the store's own."""
    catalog: Catalog
    columns: dict[str, bytes]
    """Of the columns that were asked for, those it has: packed points, oldest first."""


@dataclass(slots=True)
class Found:
    """Several series, with a list for each part. Whatever a series lacks is empty, and an unknown one has no stamp."""

    ids: Sequence[str]
    stamps: Sequence[bytes]
    catalogs: Sequence[Catalog]
    columns: dict[str, Sequence[bytes]]
    memos: Sequence[bytes]

    def __iter__(self) -> Iterator[Stored | None]:
        for row, stamp in enumerate(self.stamps):
            held = {name: column[row] for name, column in self.columns.items() if column[row]}
            yield Stored(stamp, self.catalogs[row], held) if stamp else None

    def take(self, rows: list[int]) -> "Found":
        def some(part: Sequence[Part]) -> Sequence[Part]:
            return [part[row] for row in rows]

        columns = {name: some(column) for name, column in self.columns.items()}
        return Found(some(self.ids), some(self.stamps), some(self.catalogs), columns, some(self.memos))


class Edit(NamedTuple):
    points: bytes
    """The whole column, as it is to be."""
    removed: int
    added: int
    """So many of the old column's newest points give way to so many of these. The others have not changed."""


class Replacement(NamedTuple):
    series_id: str
    basis: Stored | None
    """What this was worked out from. If the series has changed since, nothing is replaced."""
    catalog: Catalog
    columns: dict[str, Edit]


class Store(ABC):
    """A write is durable, as far as the store is set up to be, when its call returns.

    Every method raises `UnavailableError` when the store is away.
    """

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def check_writable(self) -> None: ...

    @abstractmethod
    async def settle_capacity(self, at_least: int, lower: bool = False) -> int:
        """Raises the recorded capacity to `at_least`, or with `lower` sets it to that, and returns it."""

    @abstractmethod
    async def append(self, runs: Sequence[Run], capacity: int, room: int, for_sweep: bool) -> tuple[list[int], int]:
        """Stores the runs that need no merging. Returns the indexes of the others, and the series created.

        Such a run fits its column, follows its newest point, has no text that is new to it and, if it is a
        feature's, does not reach past the newest value. A run of values may also create a series, `room` times.
        Without `for_sweep`, the series need not be marked as changed.
        """

    @abstractmethod
    async def replace(self, replacements: Sequence[Replacement], capacity: int) -> list[bool]: ...

    @abstractmethod
    async def read(self, series_ids: Sequence[str], columns: Sequence[str]) -> Found:
        """Each series as of one moment."""

    @abstractmethod
    async def delete(self, series_id: str, basis: Stored) -> bool:
        """False if the series has changed since `basis` was read."""

    @abstractmethod
    async def save_memos(self, updates: Sequence[MemoUpdate]) -> list[bool]:
        """False for a series that is gone, or that has got another memo since, which marks it as changed."""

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


def new_revision() -> bytes:
    """The time, for expiry, and enough chance that it never repeats: not after a delete, nor after a failover."""
    return int(time.time()).to_bytes(4, "little") + os.urandom(REVISION_BYTES - 4)


def written_at(stamp: bytes) -> int:
    return int.from_bytes(stamp[REVISION_BYTES : REVISION_BYTES + 4], "little")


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
