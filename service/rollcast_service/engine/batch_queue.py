"""The scheduler's queue, which lets concurrent jobs share one call: a round trip to the store, or a run of a model."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rollcast_service.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WAIT_SECONDS = 5.0


@dataclass(slots=True)
class _Job(Generic[Item, Result]):
    item: Item
    size: int
    future: asyncio.Future[Result]
    queued_at: float


class BatchQueue(Generic[Item, Result]):
    """Hands its jobs to `process` in order, in batches of up to `batch_size`, with up to `concurrency` under way.

    A batch leaves once the one before it is done or, if it is full, beside that one. After a batch of several, the
    next waits up to `fill_seconds` to fill or, where `callers_return`, only until as many have come back.
    """

    def __init__(
        self,
        process: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        batch_size: int,
        concurrency: int = 1,
        fill_seconds: float = 0,
        callers_return: bool = True,
        observe_wait: Callable[[float], None] | None = None,
    ) -> None:
        self._process, self._batch_size, self._concurrency = process, batch_size, concurrency
        self._fill_seconds, self._callers_return, self._observe_wait = fill_seconds, callers_return, observe_wait
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[_Job[Item, Result]] = deque()
        self._workers: set[asyncio.Task[object] | None] = set()
        self._fill_size, self._is_filled = batch_size, asyncio.Event()
        self.queued_size = 0
        self.is_idle = asyncio.Event()
        self.is_idle.set()

    def submit(self, item: Item, size: int = 1) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._jobs.append(_Job(item, size, future, time.monotonic()))
        self.queued_size += size
        if self.queued_size >= self._fill_size:
            self._is_filled.set()
        if not self._workers or (len(self._workers) < self._concurrency and self.queued_size >= self._batch_size):
            self._workers.add(self._loop.create_task(self._work()))
            self.is_idle.clear()
        return future

    def stop_filling(self) -> None:
        """What is queued leaves without waiting for more."""
        self._is_filled.set()

    async def _work(self) -> None:
        try:
            while self._jobs and (len(self._workers) == 1 or self.queued_size >= self._batch_size):
                if jobs := self._take_batch():
                    await self._finish(jobs)
                    await self._wait_to_fill(jobs)
        finally:
            self._workers.discard(asyncio.current_task())
            if not self._workers:
                self.is_idle.set()

    def _take_batch(self) -> list[_Job[Item, Result]]:
        """Leaves out the jobs that were cancelled, and fails those that have waited too long."""
        jobs: list[_Job[Item, Result]] = []
        queued, room, now = self._jobs, self._batch_size, time.monotonic()
        if self._observe_wait:
            self._observe_wait(now - queued[0].queued_at)
        while queued and (not jobs or queued[0].size <= room):
            job = queued.popleft()
            self.queued_size -= job.size
            if job.future.done():
                continue
            if now - job.queued_at > _MAX_WAIT_SECONDS:
                job.future.set_exception(UnavailableError("the request waited too long: try again shortly"))
            else:
                jobs.append(job)
                room -= job.size
        return jobs

    async def _finish(self, jobs: list[_Job[Item, Result]]) -> None:
        try:
            results = await self._process([job.item for job in jobs])
        except Exception as error:
            for job in jobs:
                if not job.future.done():
                    job.future.set_exception(error)
        else:
            for job, result in zip(jobs, results, strict=True):
                if not job.future.done():
                    job.future.set_result(result)

    async def _wait_to_fill(self, finished: list[_Job[Item, Result]]) -> None:
        size = sum(job.size for job in finished)
        self._fill_size = min(self.queued_size + size, self._batch_size) if self._callers_return else self._batch_size
        self._is_filled.clear()
        await asyncio.sleep(0)  # the callers answer before the next batch holds the event loop
        was_shared = len(finished) > 1 if self._callers_return else size > 1
        if self._fill_seconds and was_shared and self.queued_size < self._fill_size:
            timer = self._loop.call_later(self._fill_seconds, self.stop_filling)
            await self._is_filled.wait()
            timer.cancel()
