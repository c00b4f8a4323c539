"""Keeps a service under mixed load, and fails if its memory or its descriptors grow."""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.speed.fleet import Fleet, make_model
from benchmarks.speed.own_side import STORES, OwnSide, own_side
from benchmarks.speed.traffic import Request, send_all

_SERIES = 2000
_TOLERATED_GROWTH = 1.03


def one_round(side: OwnSide, number: int) -> int:
    """Every round has new connections, a series that comes and goes, late points, and a caller's mistakes."""
    late, single, bulk = side.writes(200, False), side.writes(1, True), side.writes(200, False)
    others = [Request(path) for path in ("/metrics", "/series", "/scores/meter-1", "/observations/meter-2", "/models")]
    for requests in (single, bulk + late, side.reads() + others):
        send_all(side.server.port, requests, 32)
    http = side.server.http
    http.post("/observations", json=[{"series_id": f"visitor-{number}", "timestamp": 1e9, "value": 1}, {"value": "?"}])
    http.delete(f"/observations/visitor-{number}").raise_for_status()
    http.get(f"/forecast/nobody-{number}", params={"horizon": number})
    return len(late) + len(single) + len(bulk) + _SERIES + len(others) + 3


def soak(side: OwnSide, seconds: float) -> bool:
    """Compares the last quarter with the second. In the first, caches fill."""
    worker, end = side.server.workers[0], time.monotonic() + seconds
    samples: list[tuple[float, int]] = []
    requests = 0
    while time.monotonic() < end or len(samples) < 4:
        requests += one_round(side, len(samples))
        side.server.http.get("/readyz").raise_for_status()
        samples.append((worker.memory_info().rss / 1e6, worker.num_fds()))
    quarter = len(samples) // 4
    early, late = (
        [median(one) for one in zip(*part, strict=True)]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(f"{requests:,} requests: {early[0]:.1f} to {late[0]:.1f} MB, {early[1]:g} to {late[1]:g} descriptors")
    return all(after <= _TOLERATED_GROWTH * before for before, after in zip(early, late, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--store", choices=STORES, default="Redis, fsync always")
    parser.add_argument("--model", type=Path, help="a folder that keeps the trained model between runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bundle = make_model((args.model or Path(folder)).resolve())
        with own_side(Path(folder), bundle, args.store, Fleet(_SERIES)) as service:
            sys.exit(not soak(service, 60 * args.minutes))
