"""Puts the service together."""

import gc
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from rollcast_core.errors import RollcastError, describe
from rollcast_service.api.auth import Access
from rollcast_service.api.middleware import Gate
from rollcast_service.api.openapi import build_reference
from rollcast_service.api.routes import forecasts as hot
from rollcast_service.api.routes import gauges, operations, page, remote_write, scores, series
from rollcast_service.errors import headers_of, status_of
from rollcast_service.metrics import Metrics
from rollcast_service.service import Service, running
from rollcast_service.settings import Settings

log = logging.getLogger(__name__)


def create_app(settings: Settings) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Service]]:
        async with running(settings, Metrics()) as service:
            tune_garbage_collection()
            log.info("Serving %s at %s", service.registry.lineup, settings.url)
            yield {"service": service}

    app = FastAPIOffline(
        title="Rollcast",
        summary="Push points, read forecasts.",
        version=version("rollcast"),
        lifespan=lifespan,
        redoc_url=None,
        static_url="/static/docs",
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={RollcastError: _refuse, RequestValidationError: _refuse},
    )
    for router in (series.router, scores.router, operations.router, gauges.router, page.router):
        app.include_router(router)
    lean_routes = (*hot.ROUTES, remote_write.ROUTE)
    app.openapi = cache(lambda: build_reference(app, lean_routes))  # type: ignore[method-assign]
    return Gate(app, lean_routes, Access(settings), settings.max_requests)


def tune_garbage_collection() -> None:
    """Requests make many short-lived containers and few cycles, so frequent collections only cost time."""
    gc.freeze()
    gc.set_threshold(100_000)


async def _refuse(_: Request, error: RollcastError | RequestValidationError) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        error = RollcastError(describe(error.errors()))
    return JSONResponse({"detail": str(error)}, status_of(error), headers_of(error))
