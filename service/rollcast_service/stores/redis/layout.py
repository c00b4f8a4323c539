"""How a series lies in Redis. The scripts spell the same keys and offsets.

A key is a partition, `rc:<namespace>:{00}` to `rc:<namespace>:{ff}`, followed by one of these:

    s<id>               the state: the revision, an entry for each column (the value's first), the zone, the catalog
    p<column>NUL<id>    a column: 16-byte points, oldest first, then free slots, then one spare byte
    h<column>NUL<id>    its history
    f<id>               the cache entry
    e<id>               the scorecard
    ids, changed, worst, anomalous      the partition's indexes

The braces are the Cluster hash tag, and come first because the id may hold braces too. The state says which other keys
count, so that one which has outlived its series is never read. Writes never reach the spare byte, so the length that
SETRANGE returns tells whether the column's key was still there.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson

from rollcast_core.table import VALUE
from rollcast_service.stores.contract import (
    PACKED_POINT,
    REVISION_BYTES,
    WRITE_ID_BYTES,
    Catalog,
    Edit,
    Replacement,
    time_at,
)

STATE, CACHE_ENTRY, SCORECARD = b"s", b"f", b"e"

_POINT_BYTES = PACKED_POINT.size
_COUNT = struct.Struct("<H")
_TOKEN_BYTES = 8
_ENTRY = struct.Struct("<dII")  # after the column's token
_ENTRIES_AT = REVISION_BYTES + _COUNT.size


class Keyspace:
    def __init__(self, namespace: str | None) -> None:
        self.namespace = namespace
        self.partitions = tuple(b"rc:%b:{%02x}" % ((namespace or "").encode(), number) for number in range(256))
        # Every release looks for the format under this name.
        self.settings = f"rc:settings:{namespace}".encode() if namespace else b"rc:settings"
        self.settings_partition = b"rc:{%b}" % self.settings

    def locate(self, series_ids: Iterable[str]) -> tuple[list[bytes], list[bytes]]:
        """The ids as bytes, and their partitions."""
        ids, partitions = list(map(str.encode, series_ids)), self.partitions
        return ids, [partitions[checksum & 255] for checksum in map(zlib.crc32, ids)]


class ColumnEntry(NamedTuple):
    newest: float = 0
    """A time, as the only kind of number that Lua has."""
    length: int = 0
    slots: int = 0
    """How many points the column's string has room for."""


class ColumnPatch(NamedTuple):
    """The arguments of `replace.lua` for one column."""

    column: str
    slots: int
    offset: int
    """Where the points go. At zero they go into a new string."""
    points: bytes
    sets_history: int
    history: bytes


def points_kind(column: str) -> bytes:
    """What goes between the partition and the id."""
    return b"p%b\0" % column.encode()


def history_kind(column: str) -> bytes:
    return b"h%b\0" % column.encode()


@lru_cache(maxsize=4096)
def column_token(column: str) -> bytes:
    return hashlib.blake2b(column.encode(), digest_size=_TOKEN_BYTES).digest()


def slots_for(length: int) -> int:
    """As many as fill one of jemalloc's size classes, of which there are four to each doubling.

    The room of one point is left for the spare byte and the string's header.
    """
    step = max(2 ** length.bit_length() // 8, 1)
    return length // step * step + step - 1


def pack_state(revision: bytes, entries: Mapping[str, ColumnEntry], zone: str, catalog: Catalog) -> bytes:
    columns = [column_token(name) + _ENTRY.pack(*entries.get(name, ColumnEntry())) for name in (VALUE, *catalog)]
    features = b"\0" + orjson.dumps(catalog) if catalog else b""
    return b"".join([revision, _COUNT.pack(len(columns)), *columns, zone.encode(), features])


def zones_and_catalogs(states: Sequence[bytes]) -> tuple[list[str], list[Catalog]]:
    zones, catalogs = [], []
    for state in states:
        columns = _COUNT.unpack_from(state, REVISION_BYTES)[0] if state else 0
        zone, _, catalog = state[_ENTRIES_AT + columns * (_TOKEN_BYTES + _ENTRY.size) :].partition(b"\0")
        zones.append(zone.decode())
        catalogs.append(orjson.loads(catalog) if catalog else {})
    return zones, catalogs


def entry_in(state: bytes, column: str) -> ColumnEntry:
    at = state.find(column_token(column), _ENTRIES_AT)
    return ColumnEntry._make(_ENTRY.unpack_from(state, at + _TOKEN_BYTES)) if at > 0 else ColumnEntry()


def points_in(column: str, states: Sequence[bytes], strings: Sequence[bytes]) -> list[bytes]:
    """Each series' column without its free slots."""
    token, unpack, columns = column_token(column), _ENTRY.unpack_from, []
    for state, string in zip(states, strings, strict=True):
        at = state.find(token, _ENTRIES_AT)
        columns.append(string[: unpack(state, at + _TOKEN_BYTES)[1] * _POINT_BYTES] if at > 0 else b"")
    return columns


def next_state(replacement: Replacement, write_id: bytes, zone: str) -> tuple[bytes, list[ColumnPatch]]:
    """With the patches that bring the columns up to it."""
    basis = replacement.basis
    old = basis.revision if basis else b""
    entries = {column: entry_in(old, column) for column in (VALUE, *replacement.catalog)}
    patches = []
    for column, edit in replacement.columns.items():
        patches.append(patch := _patch(column, entries[column], edit))
        entries[column] = ColumnEntry(time_at(edit.points, -1), len(edit.points) // _POINT_BYTES, patch.slots)
    revision = (old[:WRITE_ID_BYTES] or write_id) + write_id
    return pack_state(revision, entries, basis.zone if basis else zone, replacement.catalog), patches


def _patch(column: str, old: ColumnEntry, edit: Edit) -> ColumnPatch:
    length = len(edit.points) // _POINT_BYTES
    if length <= old.slots <= 2 * length:
        slots, offset = old.slots, edit.unchanged * _POINT_BYTES
    else:
        slots, offset = slots_for(length), 0
    # A new column must not inherit the history of an earlier series' column.
    sets_history = edit.history is not None or not old.length
    return ColumnPatch(column, slots, offset, edit.points[offset:], int(sets_history), edit.history or b"")
