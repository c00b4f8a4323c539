"""A write load that remembers what was acknowledged."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from harness.processes import wait_for
from tests.series import HOUR, START, get, iso


class Writers:
    """Threads that write until told to stop. A request that hangs, or gets anything but 200 or 503, fails the test."""

    def __init__(self, *services, threads=4):
        self.acknowledged, self.replies = {}, Counter()
        self._services, self._stop, self._pool = services, threading.Event(), ThreadPoolExecutor(threads)
        self._jobs = [self._pool.submit(self._write, number) for number in range(threads)]

    def _write(self, number):
        with httpx.Client(base_url=self._services[number % len(self._services)].url, timeout=30) as http:
            for turn in range(10**6):
                if self._stop.wait(0.002):
                    return
                # Pairs are swapped, so that half of the points are late. No series outgrows its buffer.
                series_id, step = f"w{number}-{turn // 400}", turn % 400 ^ 1
                point = {"series_id": series_id, "timestamp": START + step * HOUR, "value": turn}
                try:
                    reply = http.post("/observations", json=point, params={"forecast": turn % 2})
                except (httpx.NetworkError, httpx.RemoteProtocolError):
                    self.replies["gone"] += 1
                    continue
                assert reply.status_code == 200 or reply.headers["retry-after"], reply.text
                self.replies[reply.status_code] += 1
                if reply.status_code == 200:
                    self.acknowledged[series_id, iso(point["timestamp"])] = turn

    def wait_for(self, reply, count=40):
        wanted = self.replies[reply] + count
        wait_for(lambda: self.replies[reply] >= wanted or [job.result() for job in self._jobs if job.done()])

    def __enter__(self):
        self.wait_for(200)
        return self

    def __exit__(self, *_):
        self._stop.set()
        for job in self._jobs:
            job.result()

    def assert_all_stored(self, service):
        stored = {}
        for series_id in {series_id for series_id, _ in self.acknowledged}:
            table = get(service, "observations", series_id)["observations"]
            stored |= {(series_id, time): value for time, value in zip(table["timestamp"], table["value"], strict=True)}
        assert self.acknowledged.items() <= stored.items()
