"""What a store must do. It knows no model, and never drops a point: that is for `ingest.merge` to decide.

A column of a series has its newest raw points, and behind them a history, which to the store is only bytes.
"""

import os
import struct
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from rollcast_core.errors import RollcastError
from rollcast_core.table import VALUE

Part = TypeVar("Part")

STORE_FORMAT = 2
PACKED_POINT = struct.Struct("<qd")
WRITE_ID_BYTES = 12
REVISION_BYTES = 2 * WRITE_ID_BYTES
"""A series' revision is the id of its first write and that of its latest. Anything after those is the store's own."""
SCORECARD_ID_BYTES = 8
"""A scorecard starts with an id, which is new each time that it is saved."""
_LEAST_OVERFLOW, _OVERFLOW_CHOICES = 75, 64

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
    """It starts with the revision that it was computed from."""
    scorecard: bytes
    """Empty to leave the series' scorecard as it is."""
    changed_bytes: int
    """How much of the scorecard's start differs from the one that it replaces. If not all, they are of one size."""
    replaces: bytes
    """The id of that one, or nothing."""
    worst: float
    anomalous: float
    """The series' places in the two rankings. NaN leaves a place as it is, and zero gives it up."""


class StoredSeries(NamedTuple):
    revision: bytes
    zone: str
    """The service's zone when the series was created."""
    catalog: Catalog
    columns: dict[str, bytes]
    """Of the columns that were asked for, those it has: packed points, oldest first."""
    histories: dict[str, bytes]
    """The same for their histories, if those were asked for."""


@dataclass(slots=True)
class SeriesBatch:
    """A list for each part. Whatever a series lacks is empty, and an unknown one has no revision."""

    ids: Sequence[str]
    revisions: Sequence[bytes]
    zones: Sequence[str]
    catalogs: Sequence[Catalog]
    columns: dict[str, Sequence[bytes]]
    cache_entries: Sequence[bytes]
    scorecards: Sequence[bytes]
    histories: dict[str, Sequence[bytes]] = field(default_factory=dict)
    """Those of the columns, if they were asked for."""

    def __iter__(self) -> Iterator[StoredSeries | None]:
        for row, revision in enumerate(self.revisions):
            held = {name: column[row] for name, column in self.columns.items() if column[row]}
            yield StoredSeries(revision, self.zones[row], self.catalogs[row], held, {}) if revision else None

    def take(self, rows: list[int]) -> "SeriesBatch":
        def some(part: Sequence[Part]) -> Sequence[Part]:
            return [part[row] for row in rows]

        return SeriesBatch(
            some(self.ids),
            some(self.revisions),
            some(self.zones),
            some(self.catalogs),
            {name: some(column) for name, column in self.columns.items()},
            some(self.cache_entries),
            some(self.scorecards),
            {name: some(column) for name, column in self.histories.items()},
        )


class Appended(NamedTuple):
    to_merge: list[ColumnWrite]
    new_series: int


class Edit(NamedTuple):
    points: bytes
    """The whole column, as it is to be."""
    unchanged: int
    """So many of its oldest points are where they were."""
    history: bytes | None = None
    """None to leave the column's history as it is."""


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
    async def check_readable(self) -> None: ...

    @abstractmethod
    async def check_writable(self) -> None: ...

    @abstractmethod
    async def check_durable(self) -> None:
        """Raises `RollcastError` if the store is set up so that it may forget what it has acknowledged."""

    @abstractmethod
    async def migrate(self, zone: str) -> None:
        """Brings a store of an earlier format up to this one, and gives its series `zone`.

        Only the settings may be used before this has returned. It may be killed, and several may run at once.
        """

    @abstractmethod
    async def read_settings(self) -> dict[str, str]:
        """What all replicas have to agree on, such as `capacity`."""

    @abstractmethod
    async def swap_setting(self, name: str, old: str | None, new: str | None) -> bool:
        """False if the setting is no longer `old`. None stands for a setting that is not recorded."""

    async def settle_setting(self, name: str, choose: Callable[[str | None], str]) -> str:
        """Records and returns what `choose` makes of the recorded value, even while other replicas do the same."""
        while True:
            old = (await self.read_settings()).get(name)
            if (new := choose(old)) == old or await self.swap_setting(name, old, new):
                return new

    async def settle_capacity(self, at_least: int, lower: bool = False) -> int:
        """Raises the recorded capacity to `at_least`, or with `lower` sets it to that, and returns it."""
        return int(await self.settle_setting("capacity", lambda old: str(max(at_least, 0 if lower else int(old or 0)))))

    @abstractmethod
    async def append(
        self, writes: Sequence[ColumnWrite], capacity: int, room: int, for_sweep: bool, zone: str
    ) -> Appended:
        """Stores the writes that need no merging, and returns the others.

        Such a write keeps its column within `column_limit`, follows its newest point, has no text that is new to it
        and, if it is a feature's, does not reach past the newest value. Values may also create a series, in `zone`,
        `room` times. Without `for_sweep`, the series need not be marked as changed.
        """

    @abstractmethod
    async def replace(self, replacements: Sequence[Replacement], zone: str) -> list[bool]:
        """Tells which were made. `zone` is for the series that this creates."""

    @abstractmethod
    async def read(self, series_ids: Sequence[str], columns: Sequence[str], with_history: bool = False) -> SeriesBatch:
        """Each series as of one moment. Scorecards are read only along with some column."""

    @abstractmethod
    async def read_each(self, columns: Mapping[str, Sequence[str]], with_history: bool) -> list[StoredSeries | None]:
        """The same, with other columns for each series id, in as few calls as if they were the same."""

    @abstractmethod
    async def read_newest_times(self, series_ids: Sequence[str]) -> list[dict[str, int]]:
        """For each series, the time of the newest point of each of its features."""

    @abstractmethod
    async def delete_each(self, bases: Mapping[str, StoredSeries]) -> list[bool]:
        """False for a series that has changed since its basis was read."""

    async def delete(self, series_id: str, basis: StoredSeries) -> bool:
        return (await self.delete_each({series_id: basis}))[0]

    @abstractmethod
    def find_idle(self, written_before: int, at_a_time: int) -> AsyncIterator[list[str]]:
        """One pass over all series. Of each `at_a_time`, it yields those last written before that Unix time."""

    @abstractmethod
    async def save_cache(self, updates: Sequence[CacheUpdate]) -> list[bool]:
        """Saves scorecards, as durably as points, and cache entries. Tells which updates were taken.

        An update is refused if its series is gone, also if another has taken its id. One with a scorecard is refused
        if the series has got another scorecard since, which marks it as changed. Of one that is taken, the entry is
        saved only while its revision is the series' own.
        """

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


def column_limit(series_id: str, column: str, capacity: int) -> int:
    """The most raw points that a column may hold.

    Points that have left the buffer stay a while, and go into the history many at a time. How many differs by series,
    so that a fleet does not get there all at once. With 500 in the buffer, the most just fit into 10 KiB.
    """
    return (
        column_capacity(column, capacity) + _LEAST_OVERFLOW + (zlib.crc32(series_id.encode()) >> 8) % _OVERFLOW_CHOICES
    )


def require_readable(found_format: int, where: str) -> None:
    if found_format > STORE_FORMAT:
        raise RollcastError(
            f"{where} holds data of format {found_format}, and this release reads up to {STORE_FORMAT}: "
            "upgrade Rollcast"
        )
