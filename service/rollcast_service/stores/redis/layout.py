"""How a series lies in Redis. The scripts spell the same keys and offsets.

    rc:{p}s<id>             state: revision, a 24-byte entry for each column (the value's first), catalog as JSON
    rc:{p}r<column>NUL<id>  a ring of 16-byte points, allocated at its exact size
    rc:{p}m<id>             the cache entry: the forecast and the live scores
    rc:{p}ids, changed, worst, anomalous    the partition's indexes

`p` is one of 256 partitions, and the Cluster hash tag: the id itself may hold braces.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson

from rollcast_core.table import POINT
from rollcast_service.stores.contract import (
    REVISION_BYTES,
    VALUE,
    WRITE_ID_BYTES,
    Catalog,
    Replacement,
    column_capacity,
    time_at,
)

PARTITIONS = tuple(b"rc:{%02x}" % number for number in range(256))
SETTINGS_KEY = b"rc:settings"

_POINT_BYTES = POINT.itemsize
_ENTRY = struct.Struct("<8sdII")  # the column's token, its newest time, its capacity, the points written to it
_COUNT = struct.Struct("<H")
_ENTRIES_AT = REVISION_BYTES + _COUNT.size
_VALUE_ONLY_BYTES = _ENTRIES_AT + _ENTRY.size


def locate(series_ids: Iterable[str]) -> tuple[list[bytes], list[bytes]]:
    """The ids as bytes, and their partitions."""
    ids = list(map(str.encode, series_ids))
    return ids, [PARTITIONS[checksum & 255] for checksum in map(zlib.crc32, ids)]


def key_kinds(columns: Sequence[str]) -> list[bytes]:
    """What goes between the partition and the id in the keys of a series' state, cache entry and these rings."""
    return [b"s", b"m", *(b"r%b\0" % column.encode() for column in columns)]


@lru_cache(maxsize=4096)
def column_token(column: str) -> bytes:
    return hashlib.blake2b(column.encode(), digest_size=8).digest()


def catalogs_in(states: Sequence[bytes]) -> list[Catalog]:
    return [
        orjson.loads(state[_ENTRIES_AT + _COUNT.unpack_from(state, REVISION_BYTES)[0] * _ENTRY.size :])
        if len(state) > _VALUE_ONLY_BYTES
        else {}
        for state in states
    ]


def oldest_first(column: str, states: Sequence[bytes], rings: Sequence[bytes]) -> list[bytes]:
    token, unpack, in_order = column_token(column), _ENTRY.unpack_from, []
    for state, ring in zip(states, rings, strict=True):
        _, _, capacity, written = unpack(state, state.index(token, _ENTRIES_AT)) if ring else (0, 0, 1, 0)
        head = written % capacity * _POINT_BYTES
        in_order.append(ring[:head] if written < capacity else ring[head:] + ring[:head])
    return in_order


class RingWrite(NamedTuple):
    column: str
    ring_bytes: int
    offset: int
    points: bytes


def next_state(replacement: Replacement, write_id: bytes, capacity: int) -> tuple[bytes, list[RingWrite]]:
    """With the writes that bring the rings up to it."""
    old = replacement.basis.revision if replacement.basis else b""
    entries, writes = [], []
    for column in (VALUE, *replacement.catalog):
        token = column_token(column)
        at = old.find(token, _ENTRIES_AT)
        entry = old[at : at + _ENTRY.size] if at > 0 else _ENTRY.pack(token, 0, 0, 0)
        if edit := replacement.columns.get(column):
            size, (_, _, old_size, written) = column_capacity(column, capacity), _ENTRY.unpack(entry)
            first, points = 0, edit.points
            if size == old_size and edit.added * _POINT_BYTES < len(points):
                first, points = written - edit.removed, points[-edit.added * _POINT_BYTES :]
            written = first + len(points) // _POINT_BYTES
            entry = _ENTRY.pack(token, time_at(points, -1), size, min(written, size + written % size))
            ring_bytes, offset = size * _POINT_BYTES, first % size * _POINT_BYTES
            writes.append(RingWrite(column, ring_bytes, offset, points[: ring_bytes - offset]))
            if wrapped := points[ring_bytes - offset :]:
                writes.append(RingWrite(column, ring_bytes, 0, wrapped))
        entries.append(entry)
    catalog = orjson.dumps(replacement.catalog) if replacement.catalog else b""
    return b"".join([old[:WRITE_ID_BYTES] or write_id, write_id, _COUNT.pack(len(entries)), *entries, catalog]), writes
