"""The connection to one Redis server or to a cluster, behind one interface.

A script works on several partitions of one node, and declares no key, so it is never redirected. In a cluster it
first checks that the node holds each of them whole. If not, it has written nothing, and is sent again.
"""

import asyncio
import hashlib
import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import accumulate
from typing import Any, Self, TypeAlias, TypeVar
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import NoScriptError, ReadOnlyError, RedisClusterException, RedisError, ResponseError

from rollcast_core.errors import RollcastError
from rollcast_service.errors import UnavailableError

Result = TypeVar("Result")
Argument: TypeAlias = bytes | str | int

TIMEOUT_SECONDS = 3.0
WORK_PER_CALL = 2500
"""Redis serves nobody else during a call. One unit of work is about that of appending a point, or copying a KiB."""
_CALLS_PER_NODE = 4
_POOL_SIZE = 32
_MOVE_PAUSE_SECONDS = 0.02
_OLDEST_SERVER = 7
_FAILURES = (RedisError, RedisClusterException, OSError)

_slot = cache(key_slot)


class PartitionMovedError(UnavailableError):
    """A partition is on its way to another node, or has got there. Nothing was written."""


class RedisConnection:
    def __init__(self, client: Redis | RedisCluster, address: str) -> None:
        self._client, self.address = client, address
        self._slots_are_stale = False
        self._calls_out = 0
        self._most_calls_out = 1

    @classmethod
    async def open(cls, url: str) -> Self:
        # No retries: a dead server should fail at once, and the caller repeats the request.
        options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "socket_timeout": None, "protocol": 2}
        try:
            parts = urlsplit(url)
            address = f"Redis at {parts.hostname or parts.path}:{parts.port or 6379}"
            pool = BlockingConnectionPool.from_url(url, max_connections=_POOL_SIZE, socket_read_size=2**20, **options)
            connection = cls(Redis.from_pool(pool), address)
        except (ValueError, TypeError):  # its message may quote the password
            raise RollcastError(
                "cannot read the Redis URL: write it like redis://:password@host:6379/0, or rediss:// for TLS, "
                "with any special character in the password percent-encoded"
            ) from None
        try:
            greeting = await connection._execute(None, "HELLO", 2)  # which, unlike INFO, no ACL can forbid
            server = dict(zip(greeting[::2], greeting[1::2], strict=True))
            if int((version := server[b"version"].decode()).split(".")[0]) < _OLDEST_SERVER:
                raise RollcastError(f"{address} is version {version}: upgrade to {_OLDEST_SERVER} or later")
            if server[b"mode"] == b"cluster":
                await connection.close()
                connection = cls(RedisCluster.from_url(url, max_connections=256, **options), address)
                await connection._execute(None, "PING")
        except RollcastError:
            await connection.close()
            raise
        return connection

    async def close(self) -> None:
        await self._client.aclose()

    def by_node(self, partitions: Sequence[bytes]) -> list[Sequence[int]]:
        """Indexes into `partitions`, in groups that one script call can reach."""
        if not isinstance(self._client, RedisCluster):
            return [range(len(partitions))]
        owners = self._client.nodes_manager.slots_cache
        groups: defaultdict[str, list[int]] = defaultdict(list)
        for index, partition in enumerate(partitions):
            nodes = owners.get(_slot(partition))
            groups[nodes[0].name if nodes else ""].append(index)
        return list(groups.values())

    async def scatter(
        self,
        partitions: Sequence[bytes],
        work: Sequence[int],
        call: Callable[[Sequence[int]], Awaitable[Sequence[Result]]],
    ) -> Sequence[Result]:
        """Makes the call for each node's share of the rows, a bounded amount of work at a time.

        Each row has a partition, an amount of work and a result. The results come back in row order.
        """
        if partitions and not isinstance(self._client, RedisCluster) and sum(work) <= WORK_PER_CALL:
            return await call(range(len(partitions)))
        results: dict[int, Result] = {}
        due: Sequence[int] = range(len(partitions))
        deadline = None
        while due:
            shares = [[due[index] for index in share] for share in self.by_node([partitions[row] for row in due])]
            try:
                await _call_each([deque(_split(share, work)) for share in shares], call, results)
            except PartitionMovedError:
                deadline = deadline or time.monotonic() + TIMEOUT_SECONDS
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_MOVE_PAUSE_SECONDS)
            due = [row for row in due if row not in results]
        return [results[row] for row in range(len(partitions))]

    async def run(self, script: str, partitions: Sequence[bytes], *args: Argument) -> Any:
        """Runs a script on the node that holds the partitions. Raises `PartitionMovedError` if none does."""
        source, digest = _script(script)
        to_check = b" ".join(set(partitions)) if isinstance(self._client, RedisCluster) else b""
        try:
            return await self._execute(partitions[0], "EVALSHA", digest, 0, to_check, *args)
        except NoScriptError:
            return await self._execute(partitions[0], "EVAL", source, 0, to_check, *args)

    async def run_in(self, script: str, partition: bytes, *args: Argument) -> Any:
        """Runs a script that needs one partition, and waits for it if it is moving."""

        async def call(_: Sequence[int]) -> list[Any]:
            return [await self.run(script, [partition], *args)]

        return (await self.scatter([partition], [1], call))[0]

    async def get_many(self, partitions: Sequence[bytes], keys: Sequence[bytes]) -> list[bytes]:
        """The values of keys in these partitions of one node, read at one moment. A missing one is empty."""
        if isinstance(self._client, RedisCluster):
            values = await self.run("get_many", partitions, *keys)
        else:
            values = await self._execute(None, "MGET", *keys)
        return [value or b"" for value in values]

    async def probe(self, script: str, partitions: Sequence[bytes]) -> None:
        """Runs a script on every node that holds some of the partitions."""
        for rows in self.by_node(partitions):
            with suppress(PartitionMovedError):  # which is an answer too
                await self.run(script, [partitions[rows[0]]])

    async def probe_each_connection(self, script: str, partitions: Sequence[bytes]) -> None:
        """The same on every idle connection, since one that only reads would never learn of a failover."""
        in_use = 1 if isinstance(self._client, RedisCluster) else min(self._most_calls_out, _POOL_SIZE)
        # Calls that are out at once each take a connection of their own.
        probes = [self.probe(script, partitions) for _ in range(max(in_use - self._calls_out, 1))]
        outcomes = await asyncio.gather(*probes, return_exceptions=True)
        self._most_calls_out = in_use  # or else the probes themselves would make the pool grow
        _raise_first(outcomes)

    async def ask_each_node(self, partitions: Sequence[bytes], *command: Argument) -> dict[str, Any]:
        """The replies by address. That of a node which does not know or allow the command is None."""
        replies = {}
        for rows in self.by_node(partitions):
            node = self._node(partitions[rows[0]])
            address = f"Redis at {node.name}" if node else self.address
            try:
                replies[address] = await self._execute(partitions[rows[0]], *command)
            except UnavailableError as error:
                if not isinstance(error.__context__, ResponseError):
                    raise
                replies[address] = None
        return replies

    def _node(self, partition: bytes | None) -> ClusterNode | None:
        if partition and isinstance(self._client, RedisCluster):
            return self._client.nodes_manager.get_node_from_slot(_slot(partition))
        return None

    async def _execute(self, partition: bytes | None, *command: Argument) -> Any:
        client = self._client
        self._calls_out += 1
        self._most_calls_out = max(self._most_calls_out, self._calls_out)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                if not isinstance(client, RedisCluster):
                    return await client.execute_command(*command)
                if self._slots_are_stale:
                    self._slots_are_stale = False
                    await client.nodes_manager.initialize()
                return await client.execute_command(*command, target_nodes=self._node(partition))
        except NoScriptError:
            raise
        except _FAILURES as error:
            self._slots_are_stale = True
            cause, is_demoted = str(error).split(" script: ")[0] or "no answer", isinstance(error, ReadOnlyError)
            if isinstance(client, RedisCluster):
                if is_demoted or "non local key" in cause:
                    raise PartitionMovedError(f"{self.address} is moving series between nodes: try again") from None
            elif is_demoted:  # the address may lead to the new primary by now
                await client.connection_pool.disconnect()
            raise UnavailableError(f"{self.address} is unavailable ({cause}): check it, and try again") from None
        finally:
            self._calls_out -= 1


def _split(rows: Sequence[int], work: Sequence[int]) -> Iterator[Sequence[int]]:
    before, start = [0, *accumulate([work[row] for row in rows])], 0
    while start < len(rows):
        end = max(bisect_right(before, before[start] + WORK_PER_CALL) - 1, start + 1)
        yield rows[start:end]
        start = end


async def _call_each(
    queues: list[deque[Sequence[int]]],
    call: Callable[[Sequence[int]], Awaitable[Sequence[Result]]],
    results: dict[int, Result],
) -> None:
    """Works off each node's queue a few calls at a time, which leaves connections for other requests."""

    async def work_off(queue: deque[Sequence[int]]) -> None:
        try:
            while queue:
                rows = queue.popleft()
                results.update(zip(rows, await call(rows), strict=True))
        finally:
            queue.clear()

    # All calls end before an error is raised, so that none can land after the caller has moved on.
    callers = [work_off(queue) for queue in queues for _ in range(min(len(queue), _CALLS_PER_NODE))]
    _raise_first(await asyncio.gather(*callers, return_exceptions=True))


def _raise_first(outcomes: Sequence[BaseException | None]) -> None:
    """A move comes last, since only after that is it safe to repeat the calls that failed."""
    if errors := [outcome for outcome in outcomes if outcome]:
        raise min(errors, key=lambda error: isinstance(error, PartitionMovedError))


@cache
def _script(name: str) -> tuple[bytes, str]:
    folder = files(__package__) / "scripts"
    flags, body = (folder / f"{name}.lua").read_bytes().split(b"\n", 1)
    source = b"\n".join([flags, (folder / "prelude.lua").read_bytes(), body])
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()
