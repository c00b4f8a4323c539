"""Everything that has no peer: each network, route and command, on small and large inputs."""

import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cramjam
import orjson

from benchmarks.reading import write_file
from benchmarks.speed.fleet import HOUR, Fleet, make_model
from benchmarks.speed.own_side import OwnSide, own_side
from benchmarks.speed.results import alternate, report
from benchmarks.speed.traffic import Request, send_all
from rollcast import Client
from rollcast.demo import SAMPLE
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_service.ingest.remote_write import write_request_type

_STORES = ("Redis, fsync always", "embedded")
_NETWORKS = ("transformer", "lstm-transformer", "transformer-bigru")
_BRIEFLY = {"max_steps": 20, "validations": 1}
_READS = (
    "/forecast/meter-7",
    "/forecast/meter-7?quantiles=0.05,0.95",
    "/observations/meter-7",
    "/scores/meter-7",
    "/scores",
    "/series?prefix=meter-7",
    "/metrics/forecasts?prefix=meter-77",
    "/models",
    "/metrics",
    "/readyz",
)


class Wide:
    def __init__(self, folder: Path, bundle: Path, rounds: int) -> None:
        self._folder, self._bundle, self._rounds = folder, bundle, rounds

    def networks(self) -> None:
        kept = self._bundle.parent
        bundles = {"auto": self._bundle, "built-in": None}
        bundles["auto with a covariate"] = make_model(kept / "covariate", known=("temperature",), fit=_BRIEFLY)
        bundles |= {name: make_model(kept / name, name, fit=_BRIEFLY) for name in _NETWORKS}
        for store in _STORES:
            figures = {name: self._refresh(name, bundle, store) for name, bundle in bundles.items()}
            report(f"Refresh of 1,000 series by one worker, {store}, series/s", figures)

    def routes(self) -> None:
        for store in _STORES:
            for size in (1000, 30_000):
                with own_side(self._folder / f"{store}-{size}", self._bundle, store, Fleet(size)) as side:
                    reads = {path: partial(_milliseconds, side, path) for path in _READS}
                    report(title := f"One GET, {size:,} series, {store}, ms", alternate(title, reads, 1))
                    bulk = {name: partial(_rate, side, prepare) for name, prepare in _BULK.items()}
                    report(
                        title := f"In bulk, {size:,} series, {store}, a second", alternate(title, bulk, self._rounds)
                    )

    def commands(self) -> None:
        large = self._folder / "large.csv"
        write_file(large, 3_000_000, 3000)
        for name, file in {"8,645 rows": (SAMPLE, "--target", "rentals"), "3 million rows": (large,)}.items():
            run, bundle = self._folder / f"run {name}", self._folder / f"bundle {name}"
            with own_side(self._folder / name, None, "embedded", Fleet(1)) as side:
                commands = {
                    "inspect": ("inspect", *file),
                    "train": ("train", *file, "--out", run),
                    "export": ("export", run, "--out", bundle),
                    "forecast": ("forecast", file[0], "--bundle", bundle),
                    "forecast by the built-in model": ("forecast", *file),
                    "evaluate": ("evaluate", file[0], "--bundle", bundle),
                    "push": ("push", *file, "--url", side.server.url),
                }
                report(f"Commands on {name}, s", {what: [_seconds(*words)] for what, words in commands.items()})

    def _refresh(self, name: str, bundle: Path | None, store: str) -> list[float]:
        with own_side(self._folder / f"{name}-{store}", bundle, store, Fleet(1000)) as side:
            fields = {"features": {"temperature": 20.5}} if "covariate" in name else {}
            if fields:
                send_all(side.server.port, _histories(side.fleet, "meter-", 24, **fields), 2)
                side.wait_until_idle()
            turns = [side.writes(500, True, **fields) for _ in range(self._rounds + 1)]
            return [1000 / send_all(side.server.port, requests, 2)[0] for requests in turns][1:]


def _milliseconds(side: OwnSide, path: str) -> float:
    return 1000 * send_all(side.server.port, [Request(path)] * 50, 1)[0] / 50


def _seconds(*words: object) -> float:
    command = [sys.executable, "-m", "rollcast", *map(str, words)]
    return timeit.timeit(partial(subprocess.run, command, check=True, capture_output=True), number=1)


def _rate(side: OwnSide, prepare: Callable[[OwnSide], tuple[int, Callable[[], object]]]) -> float:
    count, work = prepare(side)
    seconds = timeit.timeit(work, number=1)
    side.wait_until_idle()
    return count / seconds


def _sending(side: OwnSide, count: int, requests: list[Request]) -> tuple[int, Callable[[], object]]:
    return count, partial(send_all, side.server.port, requests, 2)


def _histories(fleet: Fleet, prefix: str, ahead: int = 0, **fields: object) -> list[Request]:
    """A request for each of the first 1,000 series."""
    hours = range(fleet.hour + 1 - DEFAULT_BUFFER, fleet.hour + 1 + ahead)
    bodies = []
    for number, window in enumerate(fleet.windows(slice(1000)).tolist()):
        points = [{"series_id": f"{prefix}{number}", "timestamp": hour * HOUR, **fields} for hour in hours]
        bodies.append([point | {"value": value} for point, value in zip(points, window, strict=False)])
        bodies[-1] += points[DEFAULT_BUFFER:]
    return [Request("/observations", orjson.dumps(body)) for body in bodies]


def _whole_histories(side: OwnSide) -> tuple[int, Callable[[], object]]:
    return _sending(side, 1000 * DEFAULT_BUFFER, _histories(side.fleet, f"{time.time_ns()}-"))


def _late_points(side: OwnSide) -> tuple[int, Callable[[], object]]:
    late, newer = side.writes(1000, False), side.writes(1000, False)
    send_all(side.server.port, newer, 2)
    side.wait_until_idle()
    return _sending(side, side.fleet.size, late)


def _remote_write(side: OwnSide) -> tuple[int, Callable[[], object]]:
    requests = []
    for body in side.fleet.next_points(1000):
        message = write_request_type()()
        for point in orjson.loads(body):
            labels = {"__name__": "load", "instance": point["series_id"], "job": "meters"}
            samples = [{"value": point["value"], "timestamp": point["timestamp"] * 1000}]
            message.timeseries.add(labels=[{"name": k, "value": v} for k, v in labels.items()], samples=samples)
        packed = bytes(cramjam.snappy.compress_raw(message.SerializeToString()))
        requests.append(Request("/api/v1/write", packed, "Content-Type: application/x-protobuf\r\n"))
    return _sending(side, side.fleet.size, requests)


def _ready_forecasts(side: OwnSide) -> tuple[int, Callable[[], object]]:
    chunks = (side.fleet.ids[at : at + 1000] for at in range(0, side.fleet.size, 1000))
    return _sending(side, side.fleet.size, [Request("/forecast", orjson.dumps({"series_ids": ids})) for ids in chunks])


def _client_points(side: OwnSide) -> tuple[int, Callable[[], object]]:
    [body] = side.fleet.next_points(side.fleet.size)
    return side.fleet.size, partial(Client(side.server.url).push_many, orjson.loads(body))


def _client_forecasts(side: OwnSide) -> tuple[int, Callable[[], object]]:
    return side.fleet.size, partial(Client(side.server.url).forecast_many, side.fleet.ids)


_BULK = {
    "points of whole histories": _whole_histories,
    "late points": _late_points,
    "remote-write samples": _remote_write,
    "ready forecasts": _ready_forecasts,
    "the client's points": _client_points,
    "the client's forecasts": _client_forecasts,
}
