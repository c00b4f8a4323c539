"""The waits here last an hour, so a test ends only if something cuts them short."""

import asyncio

from rollcast_service.engine.coalescer import Coalescer, Linger


def batches_of(scenario, linger):
    batches = []

    async def handle(items):
        batches.append(items)
        return items

    async def run():
        async with asyncio.timeout(60):
            await scenario(Coalescer(handle, 8, linger=linger))

    asyncio.run(run())
    return batches


async def one_at_a_time(coalescer, items):
    futures = []
    for item in items:
        futures.append(coalescer.submit(item))
        for _ in range(5):
            await asyncio.sleep(0)
    return futures


def test_a_lone_caller_never_waits():
    async def scenario(coalescer):
        for item in "abc":
            await coalescer.submit(item)

    assert batches_of(scenario, Linger(3600)) == [["a"], ["b"], ["c"]]


def test_a_batch_leaves_once_as_many_have_come_as_were_answered():
    async def scenario(coalescer):
        await asyncio.gather(*map(coalescer.submit, "abc"))
        await asyncio.gather(*await one_at_a_time(coalescer, "defghi"))

    assert batches_of(scenario, Linger(3600, until_callers_return=True)) == [[*"abc"], [*"def"], [*"ghi"]]


def test_a_batch_leaves_when_it_is_full_or_hurried():
    async def scenario(coalescer):
        await asyncio.gather(*map(coalescer.submit, "ab"))
        futures = await one_at_a_time(coalescer, "cdefghijkl")
        coalescer.hurry()
        await asyncio.gather(*futures)

    assert batches_of(scenario, Linger(3600)) == [[*"ab"], [*"cdefghij"], [*"kl"]]
