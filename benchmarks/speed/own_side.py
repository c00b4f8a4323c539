"""Rollcast, with a fleet's full buffers in its store."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks.speed.fleet import Fleet
from benchmarks.speed.traffic import Request
from harness.processes import wait_for
from harness.servers import FSYNC_ALWAYS, NO_LOG, RedisServer, Rollcast
from rollcast_core.arrays import Floats
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_core.table import VALUE, make_points
from rollcast_core.time.clock import SECOND
from rollcast_service.settings import Settings
from rollcast_service.stores import open_store
from rollcast_service.stores.contract import ColumnWrite

STORES = {"Redis": NO_LOG, "Redis, fsync always": FSYNC_ALWAYS, "embedded": None}


@dataclass(frozen=True)
class OwnSide:
    server: Rollcast
    fleet: Fleet
    redis: RedisServer | None

    def writes(self, per_request: int, forecast: bool, **fields: object) -> list[Request]:
        path = "/observations?forecast=true" if forecast else "/observations"
        return [Request(path, body) for body in self.fleet.next_points(per_request, **fields)]

    def reads(self) -> list[Request]:
        return [Request(f"/forecast/{series_id}") for series_id in self.fleet.ids]

    def wait_until_idle(self) -> None:
        """Until the sweep has caught up, so that it takes nothing from the next measurement."""
        counts = [-1.0]

        def is_still() -> bool:
            time.sleep(1.1)
            counts.append(self.server.metric("forecasts_total"))
            return counts[-1] == counts[-2]

        counts.append(self.server.metric("forecasts_total"))
        wait_for(is_still, 600)

    @staticmethod
    def bands(reply: bytes) -> Floats:
        tables = [forecast["forecast"] for forecast in orjson.loads(reply)["forecasts"]]
        return np.array([[table["value"], table["p10"], table["p90"]] for table in tables])


@contextmanager
def filled_store(folder: Path, store: str, fleet: Fleet) -> Iterator[tuple[dict[str, Any], RedisServer | None]]:
    """The setting that names the store, and its server if it has one."""
    with ExitStack() as stack:
        log = STORES[store]
        redis = stack.enter_context(RedisServer(folder, *log, "--auto-aof-rewrite-percentage", 0)) if log else None
        setting = {"redis": redis.url} if redis else {"data": folder}
        asyncio.run(_fill(Settings.model_validate(setting), fleet))
        yield setting, redis


@contextmanager
def own_side(folder: Path, bundle: Path | None, store: str, fleet: Fleet, *options: object) -> Iterator[OwnSide]:
    with filled_store(folder, store, fleet) as (setting, redis):
        [(name, place)] = setting.items()
        arguments = *filter(None, [bundle]), f"--{name}", place, "--allow-volatile-redis", *options
        with Rollcast(folder, *arguments) as server:
            side = OwnSide(server, fleet, redis)
            side.wait_until_idle()
            yield side


async def _fill(settings: Settings, fleet: Fleet) -> None:
    """Straight into the store: ten million points would take a minute over HTTP."""
    store = await open_store(settings)
    await store.settle_capacity(DEFAULT_BUFFER)
    for ids, times, values in fleet.histories():
        rows = make_points(times * SECOND, values)
        writes = [
            ColumnWrite(key, VALUE, row[~np.isnan(row["value"])].tobytes(), "")
            for key, row in zip(ids, rows, strict=True)
        ]
        await store.append(writes, DEFAULT_BUFFER, len(writes), for_sweep=True, zone="UTC")
    await store.aclose()
