"""`rollcast demo`: trains on the bundled sample, serves the model and replays the sample as a live feed."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from rollcast import demo
from rollcast.client import Client, ServiceError
from rollcast_core.errors import RollcastError
from rollcast_service.server import require_free_port

_START_SECONDS = 60


def run(args: Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the service and its files go too
    if args.bundle_only:
        demo.make_bundle(args.bundle_only)
        return
    with contextlib.suppress(KeyboardInterrupt):  # the way that a feed ends
        if args.feed_only:
            with Client(args.feed_only, retries=10) as client:
                _pace(demo.replay(client))
        else:
            with tempfile.TemporaryDirectory("-rollcast-demo") as folder:
                _run_whole(Path(folder), args.port)


def _pace(feed: Iterator[None]) -> None:
    for _ in feed:
        time.sleep(demo.SECONDS_PER_POINT)


def _run_whole(folder: Path, port: int) -> None:
    url = f"http://127.0.0.1:{port}"
    os.environ["no_proxy"] = "127.0.0.1"  # a proxy could not reach the service
    require_free_port("127.0.0.1", port)
    demo.make_bundle(folder / demo.SERIES_ID)
    with _serving(folder, port) as service, Client(url) as client:
        _wait_for(service, url)
        feed = demo.replay(client)
        next(feed)
        point = '{"series_id": "mine", "timestamp": "2026-03-01T10:00:00Z", "value": 41.5}'
        print(
            f"\nRollcast is running at {url}, and replays the last weeks at an hour a second. Open it, or try:\n\n"
            f"  curl {url}/forecast/{demo.SERIES_ID}\n"
            f"  curl '{url}/observations?forecast=true' -H 'Content-Type: application/json' -d '{point}'\n\n"
            "Ctrl-C stops it.",
            flush=True,
        )
        _pace(feed)


@contextlib.contextmanager
def _serving(folder: Path, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """In a process of its own, and with none of the user's settings: their Redis is not the demo's."""
    command = [sys.executable, "-m", "rollcast", "serve", folder / demo.SERIES_ID, "--data", folder / "data"]
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("ROLLCAST_")}
    with subprocess.Popen([*map(str, command), "--port", str(port)], env=environment) as service:
        try:
            yield service
        finally:
            service.terminate()


def _wait_for(service: "subprocess.Popen[bytes]", url: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with Client(url, retries=0) as client:
        while service.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(ServiceError):
                client.models()
                return
            time.sleep(0.1)
    raise RollcastError("the service did not start: its messages are above")
