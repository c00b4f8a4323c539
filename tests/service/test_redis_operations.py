"""What operators do with a Redis: set it up badly, restrict it, fail over and reshard."""

import asyncio
import subprocess
from contextlib import aclosing, suppress

import pytest
from redis.crc import key_slot

from harness.processes import wait_for
from harness.proxy import Proxy
from harness.servers import NO_LOG, RedisServer, redis_cluster
from rollcast_core.errors import RollcastError
from rollcast_service.errors import UnavailableError
from rollcast_service.settings import Settings
from rollcast_service.stores import open_store
from rollcast_service.stores.redis.layout import Keyspace
from tests.series import HOUR, START, get, observations, push
from tests.service.writers import Writers

pytestmark = pytest.mark.slow


def check_durable(url):
    async def check():
        async with aclosing(await open_store(Settings(redis=url))) as store:
            await store.check_durable()

    asyncio.run(check())


def restricted(redis, *rules):
    """The URL of a user who may do all but what the rules take away."""
    redis.client.execute_command("ACL", "SETUSER", "app", "reset", "on", ">secret", "~rc:*", "+@all", *rules)
    return redis.url.replace("//", "//app:secret@")


def connections_to(server, last_commands=("mget", "evalsha", "eval")):
    return [one["id"] for one in server.client.client_list("normal") if one["cmd"] in last_commands]


def test_a_volatile_redis_is_refused_unless_it_is_allowed(serve, tmp_path):
    with RedisServer(tmp_path / "redis", *NO_LOG, "--maxmemory-policy", "allkeys-lru") as redis:
        with pytest.raises(RuntimeError, match=r"with 2:\n.*appendonly yes.*maxmemory-policy.*--allow-volatile-redis"):
            serve("--redis", redis.url)
        assert redis.client.dbsize() == 0
        service = serve("--redis", redis.url, env={"ROLLCAST_ALLOW_VOLATILE_REDIS": "true"})
        assert push(service, observations("s", [1, 2]), forecast="true")["forecasts"]


def test_every_primary_of_a_cluster_is_checked(tmp_path):
    with redis_cluster(tmp_path) as nodes:
        nodes[1].client.config_set("maxmemory-policy", "volatile-lru")  # which evicts only keys that expire
        check_durable(nodes[0].url)
        nodes[2].client.config_set("appendonly", "no")
        with pytest.raises(RollcastError, match=f"{nodes[2].port} keeps no append-only log"):
            check_durable(nodes[0].url)


@pytest.mark.parametrize("rule", ["-info", "-config"])
def test_either_info_or_config_is_enough_for_the_check(redis, rule):
    redis.client.config_set("maxmemory-policy", "allkeys-lfu")
    with pytest.raises(RollcastError, match="may evict any key under allkeys-lfu"):
        check_durable(restricted(redis, rule))


def test_a_user_with_neither_info_nor_config_gets_a_warning(serve, redis):
    service = serve("--redis", restricted(redis, "-@dangerous"))
    assert push(service, observations("s", [1, 2]), forecast="true")["forecasts"]
    assert service.log.count("cannot check that Redis") == 1


def test_a_failover_behind_one_address_moves_writers_and_readers(serve, tmp_path):
    def fail_over(old, new):
        wait_for(lambda: old.client.info().get("slave0", {}).get("state") == "online")
        old.client.execute_command("FAILOVER")
        wait_for(lambda: old.client.info()["master_failover_state"] == "no-failover")
        assert new.client.info()["role"] == "master"
        proxy.target_port = new.port

    at_once = "--repl-diskless-sync-delay", 0
    with (
        RedisServer(tmp_path / "first", *at_once) as first,
        RedisServer(tmp_path / "second", *at_once, "--replicaof", "127.0.0.1", first.port) as second,
        Proxy(first.port) as proxy,
    ):
        service = serve("--redis", f"redis://127.0.0.1:{proxy.port}", "--batch-interval", 3600)
        with Writers(service) as writers:
            fail_over(first, second)
            writers.wait_for(200)
        writers.assert_all_stored(service)

        # And back, with nothing but reads.
        fail_over(second, first)
        wait_for(lambda: not connections_to(second))
        writers.assert_all_stored(service)


def test_connections_that_are_seldom_used_leave_a_demoted_node_too(redis, tmp_path):
    async def fail_over():
        async with aclosing(await open_store(Settings(redis=f"redis://127.0.0.1:{proxy.port}"))) as store:
            await asyncio.gather(*(store.count_series() for _ in range(4)))
            # The connection that is used most gets to the new primary by itself.
            await store.read(["s"], ())
            proxy.target_port = new.port
            redis.client.client_kill_filter(*connections_to(redis, ["mget"]))
            with suppress(UnavailableError):
                await store.read(["s"], ())
            redis.client.replicaof("127.0.0.1", new.port)
            assert len(connections_to(redis)) == 3
            with pytest.raises(UnavailableError):
                await store.check_writable()
            wait_for(lambda: not connections_to(redis))
            await store.check_writable()

    with RedisServer(tmp_path / "new") as new, Proxy(redis.port) as proxy:
        asyncio.run(fail_over())


@pytest.mark.parametrize("product", ["redis", "valkey"])
def test_resharding_under_writes_loses_nothing(serve, tmp_path, program, product):
    def send_fleet(turn):
        fleet = [observations(name, [turn], start=START + turn * HOUR)[0] for name in names]
        wait_for(lambda: service.http.post("/observations", json=fleet).is_success)

    slots, turns = 128, 1
    moving = {partition for partition in Keyspace(None).partitions if key_slot(partition) < slots}
    ids, partitions = Keyspace(None).locate(f"m{number}" for number in range(10_000))
    names = [name.decode() for name, partition in zip(ids, partitions, strict=True) if partition in moving]
    with redis_cluster(tmp_path, program=program(f"{product}-server")) as nodes:
        service = serve("--redis", nodes[0].url, "--batch-interval", 0.2)
        send_fleet(0)
        source, target = (node.client.execute_command("CLUSTER", "MYID").decode() for node in nodes[:2])
        command = [program(f"{product}-cli"), "--cluster", "reshard", f"127.0.0.1:{nodes[0].port}", "--cluster-yes"]
        command += ["--cluster-from", source, "--cluster-to", target, "--cluster-slots", str(slots)]
        with (
            Writers(service, threads=2) as writers,
            (log := tmp_path / "reshard.log").open("w") as output,
            # A key at a time, so that writes meet partitions that are half moved.
            subprocess.Popen([*command, "--cluster-pipeline", "1"], stdout=output, stderr=output) as reshard,
        ):
            while reshard.poll() is None:
                send_fleet(turns)
                turns += 1
        assert reshard.returncode == 0, log.read_text()[-2000:]
        assert turns > 2
        assert all(nodes[1].client.exists(partition + b"ids") for partition in moving)
        writers.assert_all_stored(service)
        for name in names:
            assert get(service, "observations", name)["observations"]["value"] == list(range(turns))[-500:]
