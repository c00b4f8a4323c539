"""Lets concurrent requests share one call: a round trip to the store, or a batch of the model."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from service.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WAIT_SECONDS = 5.0


class Coalescer(Generic[Item, Result]):
    """A batch leaves as soon as the one before it is done or, with a spare lane, as soon as it is full.

    With `linger_seconds`, a batch of several is followed by that long a wait for the next to fill. A batch of one
    is not.
    """

    def __init__(
        self,
        handle: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        batch_size: int,
        lanes: int = 1,
        on_wait: Callable[[float], None] | None = None,
        linger_seconds: float = 0.0,
    ) -> None:
        self._linger_seconds = linger_seconds
        self._handle, self._batch_size, self._max_lanes, self._on_wait = handle, batch_size, lanes, on_wait
        self._loop = asyncio.get_running_loop()
        self._queue: deque[tuple[Item, int, asyncio.Future[Result], float]] = deque()
        self.waiting = 0
        self._lanes: set[asyncio.Task[object] | None] = set()

    def submit(self, item: Item, size: int = 1) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._queue.append((item, size, future, time.monotonic()))
        self.waiting += size
        lanes = len(self._lanes)
        if not lanes or (lanes < self._max_lanes and self.waiting >= self._batch_size):
            self._lanes.add(self._loop.create_task(self._drain()))
        return future

    async def _drain(self) -> None:
        try:
            while self._queue and (len(self._lanes) == 1 or self.waiting >= self._batch_size):
                before = self.waiting
                items, futures = self._take()
                taken = before - self.waiting
                try:
                    results = await self._handle(items) if items else ()
                except Exception as error:
                    for future in futures:
                        if not future.done():
                            future.set_exception(error)
                else:
                    for future, result in zip(futures, results, strict=True):
                        if not future.done():
                            future.set_result(result)
                await asyncio.sleep(0)  # the callers answer before the next batch holds the loop
                if self._linger_seconds and taken > 1 and self.waiting < self._batch_size:
                    await asyncio.sleep(self._linger_seconds)
        finally:
            self._lanes.discard(asyncio.current_task())

    def _take(self) -> tuple[list[Item], list[asyncio.Future[Result]]]:
        items: list[Item] = []
        futures = []
        queue, room, now = self._queue, self._batch_size, time.monotonic()
        if self._on_wait:
            self._on_wait(now - queue[0][3])
        while queue and (not items or queue[0][1] <= room):
            item, size, future, since = queue.popleft()
            self.waiting -= size
            if future.done():
                continue
            if now - since > MAX_WAIT_SECONDS:
                future.set_exception(UnavailableError("the request waited too long for its turn: try again shortly"))
                continue
            items.append(item)
            futures.append(future)
            room -= size
        return items, futures
