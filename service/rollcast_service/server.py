"""Runs the app on Granian: a supervisor, and workers that each listen on a socket of their own."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
import time
import traceback
from contextlib import aclosing
from functools import partial
from pathlib import Path

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels
from starlette.types import ASGIApp

from rollcast_core.bundle.folders import write_atomically
from rollcast_core.errors import RollcastError
from rollcast_service.settings import Settings

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
_MAX_HEAD_BYTES = 2**17
# Longer than the idle limits of common clients and proxies, so that it is never this side which closes on a request.
_KEEP_ALIVE_SECONDS = 120


def serve(settings: Settings) -> None:
    """Returns after SIGINT or SIGTERM. Raises `RollcastError` if the service cannot start."""
    address = require_free_port(settings.host, settings.port)
    with tempfile.TemporaryDirectory("-rollcast") as folder:
        if settings.workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        Granian(
            "rollcast",
            address,
            settings.port,
            interface=Interfaces.ASGI,
            workers=settings.workers,
            http=HTTPModes.http1,
            http1_settings=HTTP1Settings(int(_KEEP_ALIVE_SECONDS * 1000), max_buffer_size=_MAX_HEAD_BYTES),
            websockets=False,
            backlog=4096,
            backpressure=2**16,  # `Admission` refuses first, and spares the health checks
            log_level=LogLevels.error,
            respawn_failed_workers=True,
            workers_kill_timeout=_DRAIN_SECONDS,
        ).serve(target_loader=partial(_load_app, settings, Path(folder)), wrap_loader=False)
        if (failure := Path(folder, "failure")).exists():
            raise RollcastError(failure.read_text("utf-8"))


def require_free_port(host: str, port: int) -> str:
    """Returns the host's IP address."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
            return str(listener.getsockname()[0])
    except (OSError, OverflowError) as error:
        raise RollcastError(f"cannot listen on {host}, port {port} ({error}): choose another --port") from None


def _load_app(settings: Settings, folder: Path) -> ASGIApp:
    """Runs in each new worker, which shares `folder` with the others and gets no request until this returns.

    A mistake at the first start ends the service. A worker that replaces a dead one waits until it is mended.
    """
    # Imported here, so that the supervisor stays small.
    from rollcast_service.app import create_app
    from rollcast_service.engine.registry import Registry
    from rollcast_service.stores import open_store

    async def prepare() -> Registry:
        async with aclosing(await open_store(settings)) as store:
            if not settings.allow_volatile_redis:
                await store.check_durable()
            # The models come first, so that a start which fails on them leaves the store in its earlier format.
            registry = Registry(settings, folder / "routes.json", last_zone=(await store.read_settings()).get("zone"))
            await store.migrate(registry.models.zone)
            return registry

    logging.basicConfig(format="%(message)s")
    logging.getLogger("rollcast_service").setLevel(logging.INFO)
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    while True:
        try:
            registry = asyncio.run(prepare())
            (folder / "started").touch()
            return create_app(settings, registry)
        except Exception as error:
            cause = str(error) if isinstance(error, RollcastError | OSError) else traceback.format_exc()
            if (folder / "started").exists():
                log.error("a worker cannot start yet: %s", cause)
            else:
                write_atomically(folder / "failure", cause.encode(errors="replace"))
                os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(2)


def _end_with_supervisor() -> None:
    """If that is killed, its workers must not go on holding the port."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os._exit(1)
