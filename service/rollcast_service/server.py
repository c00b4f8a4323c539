"""Runs the app on uvicorn, in one process or several."""

import asyncio
import logging
import os
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from rollcast_service.api.shortcut import ShortcutProtocol
from rollcast_service.app import create_app
from rollcast_service.engine.registry import Registry
from rollcast_service.ports import SocketOfItsOwn, require_free_port
from rollcast_service.settings import Settings
from rollcast_service.stores import open_store

_DRAIN_SECONDS = 20
_BACKLOG = 4096
# Longer than the idle limits of common clients and proxies, so that it is never this side which closes on a request.
_KEEP_ALIVE_SECONDS = 120


@dataclass(frozen=True)
class _AppFactory:
    """Carries the settings to each worker process."""

    settings: Settings

    def __call__(self) -> ASGIApp:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("rollcast_service").setLevel(logging.INFO)
        return create_app(self.settings)


def serve(settings: Settings) -> None:
    _check(settings)
    with ExitStack() as stack:
        if settings.workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory("-rollcast"))
        config = uvicorn.Config(
            _AppFactory(settings),
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            backlog=_BACKLOG,
            lifespan="on",
            http=ShortcutProtocol,
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        if settings.workers > 1:
            own = SocketOfItsOwn(settings.host, settings.port)
            listener: Any = own if sys.platform == "linux" else config.bind_socket()
            Multiprocess(config, sockets=[listener]).run()
        else:
            uvicorn.Server(config).run()


def _check(settings: Settings) -> None:
    """Finds the user's mistakes here, where they can end in a plain message and not in a worker's traceback."""

    async def check_store() -> None:
        store = await open_store(settings)
        try:
            await store.settle_capacity(0)
        finally:
            await store.close()

    require_free_port(settings.host, settings.port)
    Registry(settings)
    asyncio.run(check_store())
