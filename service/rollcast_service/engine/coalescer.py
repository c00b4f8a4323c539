"""Lets concurrent requests share one call: a round trip to the store, or a batch of the model."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from rollcast_service.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WAIT_SECONDS = 5.0


class Linger(NamedTuple):
    """How long a batch of several is followed by a wait for the next to fill. A batch of one is not."""

    seconds: float
    until_callers_return: bool = False
    """Ends the wait once as many have come as were just answered."""


class Coalescer(Generic[Item, Result]):
    """A batch leaves as soon as the one before it is done or, with a spare lane, as soon as it is full."""

    def __init__(
        self,
        handle: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        batch_size: int,
        lanes: int = 1,
        on_wait: Callable[[float], None] | None = None,
        linger: Linger | None = None,
    ) -> None:
        self._handle, self._batch_size, self._max_lanes, self._on_wait = handle, batch_size, lanes, on_wait
        self._loop = asyncio.get_running_loop()
        self._queue: deque[tuple[Item, int, asyncio.Future[Result], float]] = deque()
        self.waiting = 0
        self._lanes: set[asyncio.Task[object] | None] = set()
        self._linger, self._enough, self._is_due = linger, batch_size, asyncio.Event()

    def submit(self, item: Item, size: int = 1) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._queue.append((item, size, future, time.monotonic()))
        self.waiting += size
        if self.waiting >= self._enough:
            self.hurry()
        lanes = len(self._lanes)
        if not lanes or (lanes < self._max_lanes and self.waiting >= self._batch_size):
            self._lanes.add(self._loop.create_task(self._drain()))
        return future

    def hurry(self) -> None:
        """What is waiting leaves without lingering."""
        self._is_due.set()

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
                await self._pause_after(taken)
        finally:
            self._lanes.discard(asyncio.current_task())

    async def _pause_after(self, answered: int) -> None:
        linger = self._linger
        if linger and linger.until_callers_return:
            self._enough = min(self.waiting + answered, self._batch_size)
            self._is_due.clear()
        await asyncio.sleep(0)  # the callers answer before the next batch holds the loop
        if linger and answered > 1 and self.waiting < self._enough:
            timer = self._loop.call_later(linger.seconds, self.hurry)
            await self._is_due.wait()
            timer.cancel()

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
        if not queue:
            self._is_due.clear()
        return items, futures
