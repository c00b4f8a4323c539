"""Whether a Redis is set up to keep what it is given."""

import logging
from collections.abc import Sequence

from rollcast_core.errors import RollcastError
from rollcast_service.stores.redis.connection import RedisConnection

log = logging.getLogger(__name__)


async def require_durable(redis: RedisConnection, partitions: Sequence[bytes]) -> None:
    # An ACL or a hosted service may forbid either command.
    infos = await redis.ask_each_node(partitions, "INFO")
    configs = {}
    if not all(infos.values()):
        configs = await redis.ask_each_node(partitions, "CONFIG GET", "appendonly", "maxmemory-policy")
    for address, info in infos.items():
        info, config = info or {}, configs.get(address) or {}
        appendonly = {0: "no", 1: "yes"}.get(info.get("aof_enabled", -1)) or config.get("appendonly")
        policy = info.get("maxmemory_policy") or config.get("maxmemory-policy")
        faults = []
        if appendonly == "no":
            faults.append("keeps no append-only log (set `appendonly yes`)")
        if policy and policy.startswith("allkeys-"):
            faults.append(f"may evict any key under {policy} (set `maxmemory-policy noeviction`)")
        if faults:
            raise RollcastError(
                f"{address} {' and '.join(faults)}, so it can lose points that were acknowledged: "
                "change that, or pass --allow-volatile-redis"
            )
        if not (appendonly and policy):
            log.warning(
                "cannot check that %s keeps its data, since it tells neither by INFO nor by CONFIG GET: "
                "make sure that it has `appendonly yes` and `maxmemory-policy noeviction`",
                address,
            )
