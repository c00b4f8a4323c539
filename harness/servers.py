"""Redis and Rollcast, each on a port of its own."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import httpx
import psutil
import redis
from prometheus_client.parser import text_string_to_metric_families
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness.processes import Process, free_port, wait_for

NO_LOG = ("--appendonly", "no")
FSYNC_ALWAYS = ("--appendonly", "yes", "--appendfsync", "always")
_SLOTS = 16384


class RedisServer(Process):
    """It keeps an append-only log, as Rollcast requires, unless the options say otherwise."""

    def __init__(
        self, folder: Path, *options: object, password: str | None = None, program: str = "redis-server"
    ) -> None:
        self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 0), socket_timeout=60)
        secured = ("--requirepass", password) if password else ()
        usual = "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--appendonly", "yes"
        super().__init__([program, *usual, *secured, *options], folder)

    def is_ready(self) -> bool:
        try:
            return bool(self.client.ping())
        except redis.RedisError:
            return False

    def __exit__(self, *_: object) -> None:
        self.client.close()
        super().__exit__()


@contextlib.contextmanager
def redis_cluster(folder: Path, size: int = 3, program: str = "redis-server") -> Iterator[list[RedisServer]]:
    with contextlib.ExitStack() as stack:
        buses = [free_port() for _ in range(size)]
        options = "--cluster-enabled", "yes", "--cluster-port"
        nodes = [
            stack.enter_context(RedisServer(folder / f"node-{bus}", *options, bus, program=program)) for bus in buses
        ]
        for number, node in enumerate(nodes):
            first, end = _SLOTS * number // size, _SLOTS * (number + 1) // size
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for node in nodes[1:]:
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        wait_for(lambda: all(node.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for node in nodes))
        yield nodes


class WebServer(Process):
    """Ready when a GET of `ready_path` succeeds."""

    def __init__(
        self, command: list[object], folder: Path, port: int, ready_path: str, env: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(command, folder, env)
        self.port, self.url, self._ready_path = port, f"http://127.0.0.1:{port}", ready_path
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def is_ready(self) -> bool:
        try:
            return self.http.get(self._ready_path).is_success
        except httpx.TransportError:
            return False

    def __exit__(self, *_: object) -> None:
        self.http.close()
        super().__exit__()


class Rollcast(WebServer):
    def __init__(self, folder: Path, *arguments: object, env: Mapping[str, str] | None = None) -> None:
        port = free_port()
        command = [sys.executable, "-m", "rollcast", "serve", "--port", port, *arguments]
        super().__init__(command, folder, port, "/readyz", env)
        if key := (env or {}).get("ROLLCAST_API_KEY"):
            self.http.headers["Authorization"] = f"Bearer {key}"

    @property
    def workers(self) -> list[psutil.Process]:
        """The processes that listen."""
        children = psutil.Process(self.child.pid).children()
        return [child for child in children if any(one.status == "LISTEN" for one in child.net_connections())]

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == f"rollcast_{name}")
        return float(sum(sample.value for sample in samples if labels.items() <= sample.labels.items()))
