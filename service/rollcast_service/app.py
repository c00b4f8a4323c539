"""The FastAPI application: the routes, behind the middleware, in front of the running service."""

import gc
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from importlib.metadata import version

from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from rollcast_service.api import routes
from rollcast_service.api.middleware import Middleware
from rollcast_service.api.openapi import build_openapi
from rollcast_service.engine.registry import Registry
from rollcast_service.metrics import Metrics
from rollcast_service.service import Service, start_service
from rollcast_service.settings import Settings

log = logging.getLogger(__name__)


def create_app(settings: Settings, registry: Registry) -> ASGIApp:
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[dict[str, Service]]:
        async with AsyncExitStack() as stack:
            service = await start_service(settings, registry, metrics, stack)
            tune_garbage_collection()
            log.info("Serving %s at %s", registry.models, settings.url)
            yield {"service": service}

    app = FastAPIOffline(
        title="Rollcast",
        summary="Push points, read forecasts.",
        version=version("rollcast"),
        routes=[endpoint.route for endpoint in (*routes.API, *routes.PAGE)],
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        static_url="/static/docs",
    )
    app.openapi = cache(lambda: build_openapi(app, routes.API))  # type: ignore[method-assign]
    # In place of FastAPI's own layers, which have nothing left to do and would take a fifth of a ready forecast's time.
    return Middleware(app.router, settings, metrics)


def tune_garbage_collection() -> None:
    """Requests make many short-lived containers and few cycles, so frequent collections only cost time."""
    gc.freeze()
    gc.set_threshold(100_000)
