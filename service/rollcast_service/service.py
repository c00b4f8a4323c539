"""The running service: its parts, and the chores that keep them current."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from rollcast_core.errors import RollcastError
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_service.engine.registry import Registry
from rollcast_service.engine.scheduler import Scheduler
from rollcast_service.ingest.writer import Writer
from rollcast_service.metrics import Metrics
from rollcast_service.settings import Settings
from rollcast_service.stores import open_store
from rollcast_service.stores.contract import Store
from rollcast_service.stores.expiry import Expiry

log = logging.getLogger(__name__)

_CHORE_SECONDS = 1.0


class Service:
    def __init__(self, settings: Settings, registry: Registry, store: Store, metrics: Metrics) -> None:
        self.settings, self.registry, self.store, self.metrics = settings, registry, store, metrics
        self.writer = Writer(store, registry, metrics, settings.max_series)
        self.scheduler = Scheduler(store, registry, self.writer, metrics, settings)
        self.expiry = Expiry(store)
        self._swept_up_to = time.monotonic()

    async def check_store(self) -> None:
        try:
            await self.store.check_writable()
            await self.settle_capacity()
            self.writer.series_count = await self.store.count_series()
        except RollcastError:
            self.metrics.store_up.set(0)
            raise
        self.metrics.store_up.set(1)
        self.metrics.series.set(self.writer.series_count)

    async def settle_capacity(self, lower: bool = False) -> None:
        """Makes the buffers as long as these models need."""
        needs = [model.buffer_points for model in self.registry.models.by_name.values()]
        wanted = max(self.settings.buffer or DEFAULT_BUFFER, *needs)
        self.writer.capacity = await self.store.settle_capacity(wanted, lower)

    async def record_zone(self) -> None:
        """So that the next start keeps it, where the models do not settle it."""
        await self.store.settle_setting("zone", lambda _: self.registry.models.zone)

    def report_models(self, in_use: bool) -> None:
        models = self.registry.models
        for model in (one for one in models.by_name.values() if one.bundle or models.uses(one)):
            self.metrics.model.labels(model.name, model.version, model.device, model.precision or "none").set(in_use)
            self.metrics.scores(model.name)

    async def sweep(self) -> None:
        started = time.monotonic()
        await self.scheduler.sweep()
        self._swept_up_to = started

    async def report_load(self) -> None:
        self.metrics.sweep_lag.set(max(time.monotonic() - self._swept_up_to - self.settings.batch_interval, 0))
        self.metrics.queue_depth.set(self.metrics.peak_requests)
        self.metrics.peak_requests = 0
        self.metrics.flush()

    async def swap_models(self) -> None:
        models = await asyncio.to_thread(self.registry.refresh)
        self.metrics.refused_models.set(len(self.registry.refused))
        if models:
            self.report_models(in_use=False)
            self.registry.models = models
            self.report_models(in_use=True)
            log.info("now serving %s", models)
            await self.settle_capacity()
            await self.record_zone()

    async def expire(self) -> None:
        await self.expiry.run_pass(self.writer.series_count)


async def start_service(settings: Settings, registry: Registry, metrics: Metrics, stack: AsyncExitStack) -> Service:
    """Closing the stack stops it."""
    store = await open_store(settings)
    stack.push_async_callback(store.aclose)
    service = Service(settings, registry, store, metrics)
    stack.push_async_callback(service.scheduler.close)

    await service.settle_capacity(lower=settings.shrink_buffer)
    await service.record_zone()
    await service.expiry.settle(settings.expire_after, settings.shorten_expiry)
    service.writer.series_count = await store.count_series()
    service.report_models(in_use=True)
    chores = [service.check_store, service.report_load, service.swap_models, service.expire]
    tasks = [asyncio.create_task(_repeat(chore, _CHORE_SECONDS)) for chore in chores]
    tasks.append(asyncio.create_task(_repeat(service.sweep, settings.batch_interval)))
    stack.push_async_callback(_cancel, tasks)
    return service


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    trouble = None
    while True:
        started = time.monotonic()
        try:
            await chore()
            trouble = None
        except Exception as error:
            if str(error) != trouble:  # an outage is logged once, not every second
                log.error("%s: %s", chore.__name__, error, exc_info=not isinstance(error, RollcastError))
            trouble = str(error)
        await asyncio.sleep(max(started + seconds - time.monotonic(), 0))


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
