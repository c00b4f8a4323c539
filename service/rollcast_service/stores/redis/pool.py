"""Connections to a single Redis server. On a small batch, redis-py's client and pool cost more than the command."""

import asyncio
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection

_CONNECTIONS = 32


class ConnectionStack:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool, self._all = pool, [pool.make_connection() for _ in range(_CONNECTIONS)]
        # The latest first, so that only as many connect as are needed at once.
        self._idle: asyncio.LifoQueue[AbstractConnection] = asyncio.LifoQueue()
        for connection in self._all:
            self._idle.put_nowait(connection)

    async def execute_command(self, *command: Any) -> Any:
        connection = await self._idle.get()
        try:
            await self._pool.ensure_connection(connection)
            await connection.send_packed_command([hiredis.pack_command(command)], check_health=False)
            return await connection.read_response()  # if it is cut short, it closes the connection
        finally:
            self._idle.put_nowait(connection)

    async def aclose(self) -> None:
        for connection in self._all:
            await connection.disconnect()
