"""Services that share a store: namespaces, and the settings that the store records."""

import asyncio
from contextlib import aclosing

import pytest
from filelock import FileLock

from harness.processes import wait_for
from rollcast_core.errors import RollcastError
from rollcast_service.settings import Settings
from rollcast_service.stores import open_store
from rollcast_service.stores.expiry import Expiry
from tests.series import observations, push


def count(service):
    return service.http.get("/series").json()["total"]


@pytest.mark.slow
def test_a_second_service_deletes_only_its_own_series_unless_it_is_told_to(serve, redis):
    store_options = "--redis", redis.url
    keeping = serve(*store_options, "--timezone", "Asia/Tokyo")
    assert redis.client.hget("rc:settings", "zone") == b"Asia/Tokyo"
    push(keeping, [point for number in range(1500) for point in observations(f"kept-{number}", [1])])
    shorter = serve(*store_options, "--expire-after", "1s")
    assert "--expire-after 1s is ignored" in shorter.log

    apart = serve(*store_options, "--expire-after", "1s", "--namespace", "trial")
    assert count(apart) == 0
    push(apart, observations("brief", [1]))
    wait_for(lambda: "deleted 1 series with no write for 1s, such as 'brief'" in apart.log)
    assert (count(apart), count(keeping)) == (0, 1500)

    shorter.kill()
    serve(*store_options, "--expire-after", "1s", "--shorten-expiry").kill()
    push(keeping, observations("last", [1]))
    wait_for(lambda: count(keeping) == 0 and "with no write for 1s" in keeping.log)


@pytest.mark.parametrize(
    ("starts", "recorded"),
    [(["30d"], "30d"), (["2d", "30d", "7d"], "30d"), (["2d", None, "2d"], "never"), (["48h", "2d"], "48h")],
)
def test_the_store_records_the_longest_expiry(tmp_path, starts, recorded):
    async def start_each():
        async with aclosing(await open_store(Settings(data=tmp_path))) as store:
            for expire_after in starts:
                await Expiry(store).settle(expire_after, shorten=False)
            return (await store.read_settings())["expire_after"]

    assert asyncio.run(start_each()) == recorded


@pytest.mark.parametrize("name", ["", "../up", "a{b}", "a:b", "a b", "Upper", "x" * 33, "a\n"])
def test_a_namespace_that_could_reach_other_keys_or_files_is_refused(name):
    with pytest.raises(RollcastError, match="--namespace"):
        Settings(namespace=name)


def test_no_worker_writes_to_the_embedded_store_while_another_may_be_at_a_checkpoint(tmp_path):
    async def write_beside_another_worker():
        async with aclosing(await open_store(Settings(data=tmp_path))) as store:
            with FileLock(tmp_path / "rollcast.sqlite3-lock"):
                write = asyncio.create_task(store.settle_capacity(700))
                await asyncio.wait([write], timeout=0.1)
                assert "capacity" not in await store.read_settings()
            assert await write == 700

    asyncio.run(write_beside_another_worker())
