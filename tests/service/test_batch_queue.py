"""The waits here last an hour, so a test ends only if something cuts them short."""

import asyncio

import pytest

from rollcast_service.engine import batch_queue
from rollcast_service.engine.batch_queue import BatchQueue
from rollcast_service.errors import UnavailableError


def batches_of(scenario, **options):
    batches = []

    async def process(items):
        batches.append("".join(items))
        if "!" in items:
            raise ValueError("a bad batch")
        return [item.upper() for item in items]

    async def run():
        async with asyncio.timeout(60):
            await scenario(BatchQueue(process, 8, fill_seconds=3600, **options))

    asyncio.run(run())
    return batches


async def one_at_a_time(queue, items):
    futures = []
    for item in items:
        futures.append(queue.submit(item))
        for _ in range(5):
            await asyncio.sleep(0)
    return futures


def test_a_lone_caller_never_waits():
    async def scenario(queue):
        assert [await queue.submit(item) for item in "abc"] == ["A", "B", "C"]

    assert batches_of(scenario) == ["a", "b", "c"]


def test_a_batch_leaves_once_as_many_have_come_as_were_answered():
    async def scenario(queue):
        await asyncio.gather(*map(queue.submit, "abc"))
        await asyncio.gather(*await one_at_a_time(queue, "defghi"))

    assert batches_of(scenario) == ["abc", "def", "ghi"]


def test_a_batch_holds_no_more_than_its_size_and_leaves_early_when_told():
    async def scenario(queue):
        futures = list(map(queue.submit, "abcdefghij"))
        await futures[0]
        queue.stop_filling()
        await asyncio.gather(*futures)

    assert batches_of(scenario) == ["abcdefgh", "ij"]


def test_where_no_caller_waits_a_batch_fills_whole():
    async def scenario(queue):
        await asyncio.gather(*map(queue.submit, "ab"))
        await asyncio.gather(*await one_at_a_time(queue, "cdefghij"))

    assert batches_of(scenario, callers_return=False) == ["ab", "cdefghij"]


def test_a_failed_batch_fails_its_own_jobs_alone():
    async def scenario(queue):
        with pytest.raises(ValueError, match="a bad batch"):
            await queue.submit("!")
        assert await queue.submit("a") == "A"

    assert batches_of(scenario) == ["!", "a"]


def test_jobs_that_were_given_up_or_have_waited_too_long_are_not_run(monkeypatch):
    async def scenario(queue):
        queue.submit("a").cancel()
        await queue.submit("b")
        monkeypatch.setattr(batch_queue, "_MAX_WAIT_SECONDS", -1)
        with pytest.raises(UnavailableError, match="waited too long"):
            await queue.submit("c")

    assert batches_of(scenario) == ["b"]
