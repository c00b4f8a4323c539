"""A generated fleet, written into either store as format 1 laid it out."""

import hashlib
import json
import random
import shutil
import sqlite3
import struct
import zlib
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

CAPACITY = 40
POINT = struct.Struct("<qd")


class OldSeries(NamedTuple):
    revision: bytes
    catalog: dict
    written: dict
    """Every point that each column has had, of which it keeps the newest."""
    scorecard: bytes
    rank: float

    @property
    def columns(self):
        return {name: b"".join(points[-slots(name) :]) for name, points in self.written.items() if points}

    @property
    def cache_entry(self):
        return bytes(32) + struct.pack("<II", 1, len(self.scorecard)) + self.scorecard + b"a forecast"

    @property
    def catalog_json(self):
        return json.dumps(self.catalog).encode() if self.catalog else b""


def slots(column):
    return 2 * CAPACITY if column else CAPACITY


def generate(size):
    rng, fleet = random.Random(0), {}
    points = [POINT.pack(step, step / 4) for step in range(300)]  # the first is all zeros
    for number in range(size):
        catalog = {name: {"0f": "open"} for name in rng.sample(["z", "heat", "é\0"], rng.choice([0, 0, 1, 3]))}
        written = {name: points[: rng.choice([1, 3, 39, 40, 41, 80, 97, 299])] for name in ("", *catalog)}
        if catalog and number % 10 == 0:
            written[""] = []
        scorecard = rng.randbytes(rng.choice([0, 440]))
        fleet[f"{{s}} {number}"] = OldSeries(rng.randbytes(24), catalog, written, scorecard, number + 0.5)
    return fleet


def write_to_sqlite(fleet, folder):
    path = shutil.copyfile(Path(__file__).parent / "format-1/rollcast.sqlite3", folder / "rollcast.sqlite3")
    with closing(sqlite3.connect(path)) as db, db:
        for table in ("settings", "series", "tails", "bodies", "changed", "memos", "ranks"):
            db.execute(f"DELETE FROM {table}")
        db.execute("INSERT INTO settings VALUES ('capacity', ?), ('series', ?)", (CAPACITY, len(fleet)))
        for key, series in fleet.items():
            db.execute("INSERT INTO series VALUES (?, ?, ?)", (key, series.revision, series.catalog_json or None))
            db.execute("INSERT INTO memos VALUES (?, ?)", (key, series.cache_entry))
            db.execute("INSERT INTO ranks VALUES (?, 'worst', ?)", (key, series.rank))
            for name, points in series.written.items():
                folded = len(points) // 16 * 16
                if body := b"".join(points[:folded][-slots(name) :]):
                    db.execute("INSERT INTO bodies VALUES (?, ?, ?)", (key, name, body))
                if points:
                    row = key, name, len(points) - 1, slots(name), b"".join(points[folded:])
                    db.execute("INSERT INTO tails VALUES (?, ?, ?, ?, ?)", row)


def partition_of(series_id):
    return f"rc:{{{zlib.crc32(series_id.encode()) & 255:02x}}}"


def write_to_redis(fleet, client):
    commands = client.pipeline(transaction=False)
    commands.hset("rc:settings", mapping={"format": 1, "capacity": CAPACITY})
    for key, series in fleet.items():
        partition, state = partition_of(key), series.revision + struct.pack("<H", len(series.written))
        for name, points in series.written.items():
            size, count = slots(name) if points else 0, len(points)
            token = hashlib.blake2b(name.encode(), digest_size=8).digest()
            state += struct.pack("<8sdII", token, count - 1, size, count and min(count, size + count % size))
            if ring := {index % size: point for index, point in enumerate(points)}:
                commands.set(f"{partition}r{name}\0{key}", b"".join(ring.values()).ljust(size * POINT.size, b"\0"))
        commands.set(f"{partition}s{key}", state + series.catalog_json)
        commands.set(f"{partition}m{key}", series.cache_entry)
        commands.zadd(f"{partition}ids", {key: 0})
        commands.zadd(f"{partition}worst", {key: series.rank})
    commands.execute()
