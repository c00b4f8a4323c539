"""The work that Rollcast and its peers both do, over HTTP."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import numpy as np

from benchmarks.speed.fleet import Fleet
from benchmarks.speed.own_side import STORES, OwnSide, own_side
from benchmarks.speed.peer_sides import FORMATS, PeerServers
from benchmarks.speed.results import alternate, ratio, report
from benchmarks.speed.traffic import Request, closed_loop, open_loop, send_all
from harness.servers import NO_LOG, RedisServer
from rollcast_core.arrays import Floats

SERIES = 20_000
OURS = "Redis"

_SECONDS = 4
_CONNECTIONS = (64, 256)
_BULK_CONNECTIONS = 8
_PER_BULK_REQUEST = {"mosec": 32, "Triton": 64, "Triton, binary": 64, "BentoML": 32}
_OWN_BULK_REQUEST = 500
_TUTORIAL_SERIES = 1000
_ON_JSON = ("mosec", "Triton", "BentoML")


class Contest:
    def __init__(self, stack: ExitStack, folder: Path, bundle: Path, rounds: int) -> None:
        self._rounds, peers = rounds, PeerServers(folder, bundle)
        self._own = {
            store: stack.enter_context(own_side(folder / store, bundle, store, Fleet(SERIES), "--workers", 2))
            for store in STORES
        }
        self._fleet, self._small_fleet = Fleet(SERIES), Fleet(_TUTORIAL_SERIES)
        servers = peers.mosec(), peers.triton(), peers.bentoml()
        self._ports = {name: stack.enter_context(server).port for name, server in zip(_ON_JSON, servers, strict=True)}
        self._ports["Triton, binary"] = self._ports["Triton"]
        redis = stack.enter_context(RedisServer(folder / "tutorial", *NO_LOG))
        self._tutorial = stack.enter_context(peers.tutorial(redis, self._small_fleet)).port

    def fleet_refresh(self) -> None:
        """Goes first, while every side has the same windows, and so also checks that they all answer alike."""
        answers: dict[int, Floats] = {}

        def checked(hour: int, bands: Floats) -> None:
            expected = answers.setdefault(hour, bands)
            np.testing.assert_array_less(np.abs(bands - expected).mean(axis=(1, 2)), 0.05 * expected.std(axis=(1, 2)))

        def own(side: OwnSide) -> float:
            seconds, replies = send_all(side.server.port, side.writes(_OWN_BULK_REQUEST, True), _BULK_CONNECTIONS)
            checked(side.fleet.hour, np.concatenate(list(map(side.bands, replies))))
            return SERIES / seconds

        def peer(name: str, fleet: Fleet) -> float:
            fleet.hour += 1
            requests = FORMATS[name].requests(fleet, _PER_BULK_REQUEST[name], SERIES)
            seconds, replies = send_all(self._ports[name], requests, _BULK_CONNECTIONS)
            bands = np.sort(np.concatenate(list(map(FORMATS[name].bands, replies))), axis=1)
            checked(fleet.hour, np.maximum(bands[:, [1, 0, 2]], 0))
            return SERIES / seconds

        sides = self._for_each_store(own) | {name: partial(peer, name, Fleet(SERIES)) for name in self._ports}
        figures = alternate(title := "Fleet refresh, series/s", sides, self._rounds + 2)
        durable = ratio(figures, "Redis, fsync always", ["embedded"])
        report(
            title,
            figures,
            f"{ratio(figures, OURS, _ON_JSON):.2f} x the fastest on JSON",
            f"fsync always is {durable:.2f} x embedded",
        )

    def ready_forecast(self) -> None:
        def own(connections: int, side: OwnSide) -> float:
            return closed_loop(side.server.port, side.reads(), connections, _SECONDS)

        for connections in _CONNECTIONS:
            sides = self._for_each_store(partial(own, connections)) | self._single_windows(connections, _ON_JSON[:2])
            figures = alternate(title := f"Ready forecast, {connections} connections, requests/s", sides, self._rounds)
            report(title, figures, f"{ratio(figures, OURS, _ON_JSON[:2]):.2f} x the fastest")

    def push_and_forecast(self) -> None:
        def own(connections: int, side: OwnSide) -> float:
            first_hour = side.fleet.hour
            requests = [request for _ in range(2 * _SECONDS) for request in side.writes(1, True)]
            rate = closed_loop(side.server.port, requests, connections, _SECONDS, once=True)
            # Finishes the hour that was cut short, so that the next round finds no gap. The peers' windows have none.
            side.fleet.hour = first_hour + int(rate * _SECONDS / SERIES)
            send_all(side.server.port, side.writes(_OWN_BULK_REQUEST, False), _BULK_CONNECTIONS)
            return rate

        for connections in _CONNECTIONS:
            sides = self._for_each_store(partial(own, connections)) | self._single_windows(connections, _ON_JSON)
            sides["tutorial"] = partial(self._ask_tutorial, "/observations?forecast=true", connections)
            sides["empty FastAPI route"] = partial(closed_loop, self._tutorial, [Request("/empty")], connections, 2)
            figures = alternate(
                title := f"Push and forecast, {connections} connections, requests/s", sides, self._rounds
            )
            report(
                title,
                figures,
                f"{ratio(figures, OURS, _ON_JSON):.2f} x the fastest",
                *(f"{ratio(figures, OURS, [name]):.2f} x {name}" for name in ("BentoML", "empty FastAPI route")),
            )

    def steady_latency(self) -> None:
        """The other series get a point a second, in bulk, and are swept."""

        def own(side: OwnSide) -> float:
            requests = side.writes(1, True)[: 1000 * _SECONDS]
            hours = [side.writes(_OWN_BULK_REQUEST, False) for _ in range(_SECONDS)]
            first_other = len(requests) // _OWN_BULK_REQUEST
            background = [request for hour in hours for request in hour[first_other:]]
            before = side.server.metric("batch_size_sum", source="sweep")
            latencies = open_loop(side.server.port, requests, 1000, background)
            swept.append((side.server.metric("batch_size_sum", source="sweep") - before) / _SECONDS)
            # Or the timed series would start the next round after a gap.
            send_all(side.server.port, [request for hour in hours for request in hour[:first_other]], 1)
            return 1000 * quantiles(latencies, n=100)[-1]

        swept: list[float] = []
        title = "Push and forecast at 1,000 requests/s during sweeps, p99 in ms"
        figures = alternate(title, self._for_each_store(own), self._rounds)
        report(title, figures, f"{median(swept):,.0f} series/s were swept meanwhile")

    def bulk_ingest(self) -> None:
        """For long enough that the sweep takes its share."""

        def own(side: OwnSide) -> float:
            requests = [request for _ in range(20) for request in side.writes(2000, False)]
            return 20 * SERIES / send_all(side.server.port, requests, 4)[0]

        sides = self._for_each_store(own) | {"tutorial": partial(self._ask_tutorial, "/observations", 64)}
        figures = alternate(title := "Bulk ingest, points/s", sides, self._rounds)
        report(title, figures, f"{ratio(figures, OURS, ['tutorial']):.0f} x the tutorial")

    def _for_each_store(self, measure: Callable[[OwnSide], float]) -> dict[str, Callable[[], float]]:
        def then_rest(side: OwnSide) -> float:
            figure = measure(side)
            side.wait_until_idle()
            return figure

        return {store: partial(then_rest, side) for store, side in self._own.items()}

    def _single_windows(self, connections: int, names: tuple[str, ...]) -> dict[str, Callable[[], float]]:
        requests = {name: FORMATS[name].requests(self._fleet, 1, 1000) for name in names}
        return {name: partial(closed_loop, self._ports[name], requests[name], connections, _SECONDS) for name in names}

    def _ask_tutorial(self, path: str, connections: int) -> float:
        bodies = [body[1:-1] for _ in range(10) for body in self._small_fleet.next_points(1)]
        return closed_loop(self._tutorial, [Request(path, body) for body in bodies], connections, _SECONDS)
