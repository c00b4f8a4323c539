"""The connection to one Redis server or to a cluster, behind one interface."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from rollcast_core.errors import RollcastError
from rollcast_service.errors import UnavailableError
from rollcast_service.stores.redis.layout import PARTITIONS

Result = TypeVar("Result")

TIMEOUT_SECONDS = 3.0
_OLDEST_SERVER = 7
_SLOTS = {partition: key_slot(partition) for partition in PARTITIONS}
_FAILURES = (RedisError, RedisClusterException, OSError)


class RedisConnection:
    def __init__(self, client: Redis | RedisCluster, address: str) -> None:
        self._client, self.address = client, address
        self._slots_are_stale = False

    @classmethod
    async def open(cls, url: str) -> Self:
        # No retries: a dead server should fail at once, and the caller repeats the request.
        options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "socket_timeout": None, "protocol": 2}
        try:
            parts = urlsplit(url)
            address = f"Redis at {parts.hostname or parts.path}:{parts.port or 6379}"
            pool = BlockingConnectionPool.from_url(url, max_connections=32, socket_read_size=2**20, **options)
            connection = cls(Redis.from_pool(pool), address)
        except (ValueError, TypeError):  # its message may quote the password
            raise RollcastError(
                "cannot read the Redis URL: write it like redis://:password@host:6379/0, or rediss:// for TLS, "
                "with any special character in the password percent-encoded"
            ) from None
        try:
            server = await connection._execute("INFO")
            if int((version := str(server["redis_version"])).split(".")[0]) < _OLDEST_SERVER:
                raise RollcastError(f"{address} is version {version}: upgrade to {_OLDEST_SERVER} or later")
            if server.get("cluster_enabled"):
                await connection.close()
                connection = cls(RedisCluster.from_url(url, max_connections=256, **options), address)
                await connection._execute("PING")
        except RollcastError:
            await connection.close()
            raise
        return connection

    async def close(self) -> None:
        await self._client.aclose()

    def by_node(self, partitions: Sequence[bytes] = PARTITIONS) -> list[Sequence[int]]:
        """Indexes into `partitions`, in groups that one script call can reach."""
        if not isinstance(self._client, RedisCluster):
            return [range(len(partitions))]
        owners = self._client.nodes_manager.slots_cache
        groups: defaultdict[str, list[int]] = defaultdict(list)
        for index, partition in enumerate(partitions):
            nodes = owners.get(_SLOTS[partition])
            groups[nodes[0].name if nodes else ""].append(index)
        return list(groups.values())

    async def scatter(
        self, partitions: Sequence[bytes], most: int, call: Callable[[Sequence[int]], Awaitable[Sequence[Result]]]
    ) -> Sequence[Result]:
        """Makes the call for each node's share of the rows, `most` at a time. Its results come back in row order."""
        groups = [rows[at : at + most] for rows in self.by_node(partitions) for at in range(0, len(rows), most)]
        if len(groups) == 1:
            return await call(groups[0])
        # All calls end before an error is raised, so that none can land after the caller has moved on.
        replies = await asyncio.gather(*map(call, groups), return_exceptions=True)
        results: dict[int, Result] = {}
        for rows, reply in zip(groups, replies, strict=True):
            if isinstance(reply, BaseException):
                raise reply
            results |= zip(rows, reply, strict=True)
        return [results[row] for row in range(len(partitions))]

    async def run(self, script: str, key: bytes, *args: bytes | str | int) -> Any:
        """Runs a script on the node that holds `key`."""
        source, digest = _script(script)
        try:
            return await self._execute("EVALSHA", digest, 1, key, *args)
        except NoScriptError:
            return await self._execute("EVAL", source, 1, key, *args)

    async def get_many(self, keys: list[bytes]) -> Any:
        """The values of keys of one node, read at one moment."""
        if isinstance(self._client, RedisCluster):
            return await self.run("get_many", keys[0], *keys)
        return await self._execute("MGET", *keys)

    async def _execute(self, *command: bytes | str | int) -> Any:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                if self._slots_are_stale and isinstance(self._client, RedisCluster):
                    self._slots_are_stale = False
                    await self._client.nodes_manager.initialize()
                return await self._client.execute_command(*command)
        except NoScriptError:
            raise
        except _FAILURES as error:
            # A script that strays onto a moved slot fails with no redirection that the client could follow.
            self._slots_are_stale = True
            cause = str(error).split(" script: ")[0] or "no answer"
            raise UnavailableError(f"{self.address} is unavailable ({cause}): check it, and try again") from None


@cache
def _script(name: str) -> tuple[bytes, str]:
    source = (files(__package__) / "scripts" / f"{name}.lua").read_bytes()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()
