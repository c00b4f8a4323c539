"""The stores called directly, for what a request cannot reach or see."""

import asyncio
import math
import os
import random
import threading
import time
from contextlib import ExitStack
from functools import partial
from itertools import count

import pytest
from redis.crc import key_slot

from harness.servers import RedisServer, redis_cluster
from rollcast_core.table import VALUE
from rollcast_service.settings import Settings
from rollcast_service.stores import open_store
from rollcast_service.stores.contract import (
    PACKED_POINT,
    REVISION_BYTES,
    CacheUpdate,
    ColumnWrite,
    Edit,
    Replacement,
    column_limit,
)

ZONE = "America/New_York"
_namespaces = (f"n{number}" for number in count())


def points(times):
    return b"".join(PACKED_POINT.pack(time, time / 2) for time in times)


class Blocking:
    """A store whose methods return when they are done, with shorter ways to call some."""

    def __init__(self, runner, **settings):
        self._run = runner.run
        self._store = self._run(open_store(Settings(**settings)))

    def __getattr__(self, name):
        return lambda *arguments: self._run(getattr(self._store, name)(*arguments))

    def collect(self, name, *arguments):
        async def collect():
            return [batch async for batch in getattr(self._store, name)(*arguments)]

        return self._run(collect())

    def add(self, series_id, times, column=VALUE):
        """Whether the points were appended."""
        return not self.append([ColumnWrite(series_id, column, points(times), "")], 500, 1, True, ZONE).to_merge

    def get(self, series_id):
        return self.read_each({series_id: [VALUE, "heat"]}, True)[0]

    def edit(self, series_id, edits):
        basis = self.get(series_id)
        catalog = (basis.catalog if basis else {}) | {name: {} for name in edits if name}
        assert self.replace([Replacement(series_id, basis, catalog, edits)], ZONE) == [True]

    def save(self, basis, entry, scorecard=b"", changed_bytes=None, replaces=b"", series_id="s"):
        entry = basis.revision[:REVISION_BYTES] + entry
        update = CacheUpdate(series_id, entry, scorecard, changed_bytes or len(scorecard), replaces, 1.5, math.nan)
        return self.save_cache([update])[0]


@pytest.fixture
def opened():
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        def opened(**settings):
            stack.callback((store := Blocking(runner, **settings)).aclose)
            return store

        yield opened


@pytest.fixture(scope="module", params=["embedded", "redis", pytest.param("cluster", marks=pytest.mark.slow)])
def place(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "embedded":
        yield {"data": folder}
    elif request.param == "redis":
        with RedisServer(folder) as server:
            yield {"redis": server.url}
    else:
        with redis_cluster(folder) as nodes:
            yield {"redis": nodes[0].url}


@pytest.fixture
def store(opened, place):
    return opened(**place, namespace=next(_namespaces))


@pytest.fixture
def redis_store(opened, redis):
    return opened(redis=redis.url)


def test_a_column_grows_to_its_limit_and_no_further(store):
    limit = column_limit("s", VALUE, 500)
    for first in range(0, limit, 3):
        assert store.add("s", range(first, min(first + 3, limit)))
    assert not store.add("s", [limit])
    assert not store.add("long", range(column_limit("long", VALUE, 500) + 1))
    batch = store.read(["s", "long"], [VALUE])
    assert (list(batch.columns[VALUE]), batch.zones) == ([points(range(limit)), b""], [ZONE, ""])


def test_random_appends_and_edits_leave_what_a_list_would(store):
    rng, held, histories = random.Random(0), {VALUE: [10**6], "heat": [1]}, {}
    store.edit("s", {name: Edit(points(times), 0) for name, times in held.items()})
    for _ in range(300):
        name = rng.choice([VALUE, "heat"])
        times, more = held[name], rng.choice([0, 1, 1, 5, 40, 200])
        unchanged = rng.choice([len(times), max(len(times) - 2, 0), rng.randrange(len(times) + 1)])
        new = [times[-1] + 1 + step for step in range(more)]
        if not (new and rng.random() < 0.5 and store.add("s", new, name)):
            history = rng.choice([None, None, b"", os.urandom(rng.randrange(1, 40_000))])
            times = times[:unchanged]
            new = new or ([] if times else [held[name][-1]])
            store.edit("s", {name: Edit(points(times + new), unchanged, history)})
            histories[name] = histories.get(name) if history is None else history
        held[name] = times + new
        stored = store.get("s")
        assert stored.columns == {name: points(times) for name, times in held.items()}
        assert stored.histories == {name: history for name, history in histories.items() if history}


def test_a_series_keeps_its_zone_and_a_stale_basis_changes_nothing(store):
    store.add("s", [1])
    stale = store.get("s")
    assert store.replace([Replacement("s", stale, {}, {VALUE: Edit(points([0, 1]), 0)})], "UTC") == [True]
    assert store.replace([Replacement("s", stale, {}, {VALUE: Edit(points([7]), 0)})], "UTC") == [False]
    assert not store.delete("s", stale)
    assert (store.get("s").zone, store.get("s").columns) == (ZONE, {VALUE: points([0, 1])})


def test_a_scorecard_follows_only_its_predecessor_and_an_entry_only_its_revision(store):
    def saved():
        batch = store.read(["s"], [VALUE])
        return batch.cache_entries[0][REVISION_BYTES:], batch.scorecards[0]

    store.add("s", [1])
    first = store.get("s")
    assert store.save(first, b"one", b"AAAAAAAA-start-rest")
    store.collect("claim_changed", 10)
    assert not store.save(first, b"two", b"BBBBBBBB-other-rest")
    assert ["s"] in store.collect("claim_changed", 10)
    assert store.save(first, b"two")
    assert saved() == (b"two", b"AAAAAAAA-start-rest")
    store.add("s", [2])
    assert store.save(first, b"old", b"CCCCCCCC-fresh-rest", 14, b"AAAAAAAA")
    assert saved() == (b"two", b"CCCCCCCC-fresh-rest")
    assert store.top("worst", 5) == [("s", 1.5)]

    assert store.delete("s", store.get("s"))
    store.add("s", [3])
    assert not store.save(first, b"old")
    assert (saved(), store.top("worst", 5)) == ((b"", b""), [])


def test_a_pass_finds_every_idle_series_once_and_they_go_together(store):
    names = [f"s{number}" for number in range(3000)]
    store.append([ColumnWrite(name, VALUE, points([1]), "") for name in names], 500, 10**6, False, ZONE)
    assert not any(store.collect("find_idle", int(time.time()) - 60, 700))
    batches = store.collect("find_idle", int(time.time()) + 60, 700)
    assert sorted(name for batch in batches for name in batch) == sorted(names)
    assert max(map(len, batches)) == 700
    assert all(store.delete_each(dict(zip(names, store.read(names, ()), strict=True))))
    assert store.count_series() == 0


def test_namespaces_share_nothing(opened, place):
    first, second = opened(**place), opened(**place, namespace="other")
    first.add("s", [1])
    assert (first.settle_capacity(700), second.settle_capacity(500)) == (700, 500)
    assert (second.get("s"), second.count_series(), first.count_series()) == (None, 0, 1)


@pytest.mark.slow
def test_a_write_waits_for_a_moving_partition_without_touching_it(opened, tmp_path):
    with redis_cluster(tmp_path, size=2) as nodes:
        store = opened(redis=nodes[0].url)
        store.add("s", [1])
        source, target = sorted((node.client for node in nodes), key=lambda client: -client.dbsize())
        set_slot = partial(source.execute_command, "CLUSTER", "SETSLOT", key_slot(source.randomkey()))
        set_slot("MIGRATING", target.execute_command("CLUSTER", "MYID"))
        threading.Timer(0.2, set_slot, ["STABLE"]).start()
        assert store.add("s", [2])  # which deletes the column's key, to make a larger one
        assert store.get("s").columns == {VALUE: points([1, 2])}


def fill(store, series_id="s"):
    store.edit(series_id, {VALUE: Edit(points([1, 2, 3]), 0, b"old values"), "heat": Edit(points([2]), 0, b"old heat")})
    store.save(store.get(series_id), b"entry", b"AAAAAAAA", series_id=series_id)


@pytest.mark.parametrize("kind", [b"s", b"p\0", b"pheat\0", b"h\0", b"hheat\0", b"f", b"e"])
@pytest.mark.parametrize("new", [[4], [4, 5, 6, 7, 8]], ids=["in place", "growing"])
def test_an_evicted_key_invents_nothing_and_the_series_takes_points_again(redis, redis_store, kind, new):
    redis_store.add("s", [1])
    fill(redis_store)
    before = redis_store.get("s")
    [key] = [key for key in redis.client.scan_iter() if key.endswith(b"}" + kind + b"s")]
    redis.client.delete(key)
    kept = [] if kind in (b"s", b"p\0") else [1, 2, 3]
    assert redis_store.read(["s"], [VALUE]).columns[VALUE][0] == points(kept)
    if not kept:
        patch = Replacement("s", before, before.catalog, {VALUE: Edit(points([1, 2, 9]), 2)})
        assert redis_store.replace([patch], ZONE) == [False]
    assert redis_store.add("s", new)
    assert redis_store.get("s").columns[VALUE] == points(kept + new)
    assert redis_store.delete("s", redis_store.get("s"))
    assert redis_store.count_series() == 0


@pytest.mark.parametrize("by_append", [True, False])
def test_a_new_series_inherits_nothing_from_one_whose_state_was_evicted(redis, redis_store, by_append):
    fill(redis_store)
    redis.client.delete(*redis.client.keys("*}ss"))
    assert redis_store.add("s", [9]) if by_append else redis_store.edit("s", {VALUE: Edit(points([9]), 0)}) is None
    batch = redis_store.read(["s"], [VALUE, "heat"])
    assert (batch.columns["heat"][0], batch.scorecards[0], batch.cache_entries[0]) == (b"", b"", b"")
    redis_store.edit("s", {"heat": Edit(points([9]), 0)})
    assert (redis_store.get("s").histories, redis_store.top("worst", 5)) == ({}, [])


def test_a_deleted_series_leaves_no_key(redis, redis_store):
    fill(redis_store)
    redis_store.delete("s", redis_store.get("s"))
    assert redis.client.keys() == []


def test_a_killed_redis_keeps_scorecards_and_logs_no_cache_entry(redis, redis_store, opened):
    redis_store.add("s", [1])
    basis = redis_store.get("s")
    redis_store.save(basis, b"a forecast", b"AAAAAAAA-held bands")
    redis_store.save(basis, b"a forecast", b"BBBBBBBB-held bands", 8, b"AAAAAAAA")
    redis.client.config_set("appendfsync", "always")
    redis_store.add("other", [1])
    redis.kill()
    logged = b"".join(file.read_bytes() for file in redis.folder.glob("appendonlydir/*.aof"))
    assert (logged.count(b"held bands"), b"a forecast" in logged, b"changed" in logged) == (1, False, False)
    redis.start()
    assert opened(redis=redis.url).read(["s"], [VALUE]).scorecards[0] == b"BBBBBBBB-held bands"


@pytest.mark.parametrize(
    ("length", "history", "most"), [(3, 0, 2 * 1024), (500, 0, 10.25 * 1024), (575, 8100, 20 * 1024)]
)
def test_space_follows_content(redis, redis_store, length, history, most):
    if "jemalloc" not in redis.client.info()["mem_allocator"]:
        pytest.skip("needs a Redis built with jemalloc")

    def add_fleet(names):
        for first, end in ((0, 1), (1, length - 1), (length - 1, length)):
            new = points(range(first, end))
            redis_store.append([ColumnWrite(name, VALUE, new, "") for name in names], 500, 10**6, False, "UTC")
        edits = {VALUE: Edit(points(range(length)), length, bytes(history))}
        bases = zip(names, redis_store.read(names, ()), strict=True)
        redis_store.replace([Replacement(name, basis, {}, edits) for name, basis in bases], "UTC")
        redis_store.collect("claim_changed", 1000)
        states = zip(names, redis_store.read(names, ()).revisions, strict=True)
        entries = {name: state[:REVISION_BYTES].ljust(750) for name, state in states}
        redis_store.save_cache([CacheUpdate(*pair, bytes(496), 496, b"", 1, 0) for pair in entries.items()])

    add_fleet(names := [f"meter-{number:06}" for number in range(300)])
    assert sum(redis.client.memory_usage(key) for key in redis.client.keys("*")) / len(names) < most


def test_calls_do_not_grow_with_the_mix_of_features(redis, redis_store):
    def calls(columns):
        redis.client.config_resetstat()
        bases = zip(columns, redis_store.read_each(columns, True), strict=True)
        edits = {name: dict.fromkeys(some, Edit(points([1]), 0)) for name, some in columns.items()}
        changes = [Replacement(name, basis, {key: {} for key in edits[name]}, edits[name]) for name, basis in bases]
        assert all(redis_store.replace(changes, ZONE))
        counts = redis.client.info("commandstats")
        return counts["cmdstat_mget"]["calls"], counts["cmdstat_evalsha"]["calls"]

    rng, features = random.Random(0), [f"f{number:02}" for number in range(12)]
    alike = calls({f"a{number}": features[:6] for number in range(1000)})
    assert calls({f"m{number}": rng.sample(features, 6) for number in range(1000)}) == alike
    assert min(alike) > 1
