"""A store of format 1 comes through its migration whole, however often that is killed."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, aclosing, closing

import pytest
from redis import RedisCluster, ResponseError

from harness.servers import RedisServer, redis_cluster
from rollcast_core.table import VALUE
from rollcast_service.settings import Settings
from rollcast_service.stores import open_store
from rollcast_service.stores.contract import REVISION_BYTES, SCORECARD_ID_BYTES, ColumnWrite
from tests.stored import old_fleet
from tests.stored.old_fleet import CAPACITY, POINT, partition_of

ZONE = "Europe/Berlin"
# Migrates, and is killed in the middle of a series once it has come to so many.
MIGRATE = """
import asyncio, itertools, json, logging, os, signal, sys
from rollcast_service.settings import Settings
from rollcast_service.stores import migration, open_store

settings, zone, killed_at = json.loads(sys.argv[1])
convert, converted = migration.scorecard_in, itertools.count(1)

def convert_or_die(entry):
    if next(converted) == killed_at:
        os.kill(os.getpid(), signal.SIGKILL)
    return convert(entry)

async def migrate():
    await (await open_store(Settings(**settings))).migrate(zone)

migration.scorecard_in = convert_or_die
logging.basicConfig(level=logging.INFO)
asyncio.run(migrate())
"""


def with_store(settings, use):
    async def run():
        async with aclosing(await open_store(Settings(**settings))) as store:
            return await use(store)

    return asyncio.run(run())


@pytest.fixture(scope="module")
def fleet():
    return old_fleet.generate(2000)


@pytest.fixture(params=["embedded", "redis", "cluster"])
def old_store(request, fleet, tmp_path):
    """Its settings, and a function that counts the series which have not yet moved."""
    with ExitStack() as stack:
        if request.param == "embedded":
            old_fleet.write_to_sqlite(fleet, tmp_path)
            db = stack.enter_context(closing(sqlite3.connect(tmp_path / "rollcast.sqlite3")))

            def count_unmoved():
                is_new = db.execute("PRAGMA user_version").fetchall() == [(2,)]
                return len(fleet) - (db.execute("SELECT count(*) FROM series").fetchall()[0][0] if is_new else 0)

            yield {"data": str(tmp_path)}, count_unmoved
            return
        is_cluster = request.param == "cluster"
        nodes = (
            stack.enter_context(redis_cluster(tmp_path)) if is_cluster else [stack.enter_context(RedisServer(tmp_path))]
        )
        client = stack.enter_context(RedisCluster.from_url(nodes[0].url)) if is_cluster else nodes[0].client
        old_fleet.write_to_redis(fleet, client)
        yield {"redis": nodes[0].url}, lambda: sum(len(node.client.keys("rc:{??}m*")) for node in nodes)


async def assert_whole(store, fleet):
    stored = await store.read_each({key: [VALUE, *series.catalog] for key, series in fleet.items()}, True)
    batch = await store.read(list(fleet), [VALUE])
    for old, new, scorecard in zip(fleet.values(), stored, batch.scorecards, strict=True):
        assert (new.revision[:REVISION_BYTES], *new[1:]) == (old.revision, ZONE, old.catalog, old.columns, {})
        card = old.scorecard
        assert scorecard[SCORECARD_ID_BYTES:] == (card and card[:80] + card[-72:] + bytes(48) + card[80:-72])
    assert not any(batch.cache_entries)
    assert await store.list_series("", "", 10_000) == sorted(fleet)
    assert (await store.count_series(), await store.settle_capacity(0)) == (len(fleet), CAPACITY)
    assert await store.top("worst", 50) == [(key, fleet[key].rank) for key in list(fleet)[:-51:-1]]

    ids = [key for key, series in fleet.items() if VALUE in series.columns]
    writes = [ColumnWrite(key, VALUE, POINT.pack(1000, 7), "") for key in ids]
    assert await store.append(writes, CAPACITY, 0, False, ZONE) == ([], 0)
    columns = (await store.read(ids, [VALUE])).columns[VALUE]
    assert columns == [fleet[key].columns[VALUE] + POINT.pack(1000, 7) for key in ids]


@pytest.mark.slow
def test_a_migration_survives_kills_and_two_replicas_at_once(old_store, fleet):
    settings, count_unmoved = old_store

    def replica(zone, killed_at=None):
        return [sys.executable, "-c", MIGRATE, json.dumps([settings, zone, killed_at])]

    for killed_at in (1, 700):
        assert subprocess.run(replica(ZONE, killed_at), timeout=60).returncode == -signal.SIGKILL
    assert 0 < count_unmoved() < len(fleet)
    both = [subprocess.Popen(replica("UTC"), stderr=subprocess.PIPE, text=True) for _ in range(2)]
    logs = "".join(child.communicate(timeout=60)[1] for child in both)
    assert [child.returncode for child in both] == [0, 0], logs
    assert "series to move" in logs
    assert count_unmoved() == 0
    with_store(settings, lambda store: assert_whole(store, fleet))


def test_the_earlier_release_finds_nothing_to_write_to_in_redis(redis):
    old_fleet.write_to_redis(old_fleet.generate(20), redis.client)
    with_store({"redis": redis.url}, lambda store: store.migrate(ZONE))
    assert redis.client.hgetall("rc:settings") == {b"format": b"2", b"capacity": b"%d" % CAPACITY}
    assert set(redis.client.keys("rc:{*")) == {b"rc:{%02x}ids" % number for number in range(256)}
    with pytest.raises(ResponseError, match="WRONGTYPE"):  # its first step on finding no series
        redis.client.zadd(f"{partition_of('any')}ids", {"any": 0})


@pytest.mark.parametrize("first_step_of_a_write", ["SELECT id FROM tails", "SELECT stamp FROM series"])
def test_the_earlier_release_finds_nothing_to_write_to_in_sqlite(tmp_path, first_step_of_a_write):
    old_fleet.write_to_sqlite(old_fleet.generate(20), tmp_path)
    with closing(sqlite3.connect(tmp_path / "rollcast.sqlite3")) as db:
        assert db.execute(first_step_of_a_write).fetchall()
        with_store({"data": tmp_path}, lambda store: store.migrate(ZONE))
        with pytest.raises(sqlite3.OperationalError, match="no such"):
            db.execute(first_step_of_a_write)


def test_a_ring_that_was_evicted_brings_no_invented_point(redis):
    points = [POINT.pack(step, 1) for step in range(1, 6)]
    series = old_fleet.OldSeries(bytes(24), {}, {VALUE: points}, b"", 1)
    old_fleet.write_to_redis({"gone": series, "refilled": series, "stateless": series}, redis.client)
    redis.client.delete(f"{partition_of('gone')}r\0gone", f"{partition_of('stateless')}sstateless")
    redis.client.set(f"{partition_of('refilled')}r\0refilled", bytes(4 * POINT.size) + points[4])

    async def migrate_and_read(store):
        await store.migrate(ZONE)
        ids = await store.list_series("", "", 10)
        return dict(zip(ids, (await store.read(ids, [VALUE])).columns[VALUE], strict=True))

    assert with_store({"redis": redis.url}, migrate_and_read) == {"gone": b"", "refilled": points[4]}
