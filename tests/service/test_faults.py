"""Real processes fail under write load. Each test ends by looking for every acknowledged point in the store."""

import json
import os
import resource
import select
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest
import trustme

from harness.processes import free_port, wait_for
from harness.servers import FSYNC_ALWAYS, RedisServer, redis_cluster
from tests.series import HOUR, START, daily_wave, get, iso, observations, push
from tests.service.writers import Writers

pytestmark = pytest.mark.slow


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis", *FSYNC_ALWAYS, password="hunter2") as server:
        yield server


def ride_out(service, break_it, mend_it, can_read=False):
    with Writers(service) as writers:
        break_it()
        writers.wait_for(503, 4)
        wait_for(lambda: service.metric("store_up") == 0)
        assert service.http.get("/readyz").status_code == (200 if can_read else 503)
        assert service.http.get("/healthz").is_success
        mend_it()
        wait_for(lambda: service.is_ready() and service.metric("store_up") == 1)
        writers.wait_for(200)
    assert not writers.replies["gone"]
    assert "hunter2" not in service.log
    assert "Traceback" not in service.log
    return writers


def test_a_killed_service_loses_nothing(serve, store_options):
    service = serve(*store_options)
    with Writers(service) as writers:
        for _ in range(2):
            service.kill()
            service.start()
            writers.wait_for(200)
    writers.assert_all_stored(service)


def test_a_killed_redis_loses_nothing(serve, redis):
    service = serve("--redis", redis.url)
    ride_out(service, redis.kill, redis.start).assert_all_stored(service)


def test_a_frozen_redis_hangs_no_request(serve, redis):
    service, process = serve("--redis", redis.url), psutil.Process(redis.child.pid)
    ride_out(service, process.suspend, process.resume).assert_all_stored(service)


def test_redis_out_of_memory_refuses_writes_and_still_answers_reads(serve, redis):
    service = serve("--redis", redis.url)
    push(service, observations("old", [1, 2, 3]))

    def mend():
        assert get(service, "forecast", "old")["as_of"] == iso(START + 2 * HOUR)
        assert service.http.delete("/observations/old").is_success
        redis.client.config_set("maxmemory", 0)

    ride_out(service, lambda: redis.client.config_set("maxmemory", 1), mend, can_read=True).assert_all_stored(service)


def test_flushed_scripts_fail_no_request(serve, redis):
    service = serve("--redis", redis.url)
    with Writers(service) as writers:
        for _ in range(5):
            redis.client.script_flush()
            writers.wait_for(200, 20)
    assert set(writers.replies) == {200}
    writers.assert_all_stored(service)


def limit_files(process, size):
    """Writes beyond this size fail, as they do on a full disk, and it takes no root to set."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_under_the_embedded_store_loses_nothing(serve):
    service = serve()
    [worker] = service.workers
    writers = ride_out(service, lambda: limit_files(worker, 2**16), lambda: limit_files(worker, -1), can_read=True)
    service.kill()
    writers.assert_all_stored(service.start())


def test_a_full_disk_under_redis_loses_nothing(serve, redis):
    def restart():  # with fsync always, Redis ends rather than acknowledge what it cannot log
        redis.child.wait(60)
        redis.start()

    service = serve("--redis", redis.url)
    ride_out(service, lambda: limit_files(redis.child, 2**10), restart).assert_all_stored(service)


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_answers_the_requests_in_progress(serve, redis, workers):
    service = serve("--redis", redis.url, "--workers", workers)
    with Writers(service) as writers, closing(HTTPConnection("127.0.0.1", service.port, 30)) as last:
        redis.client.client_pause(1500, all=False)
        last.request(
            "POST", "/observations", json.dumps(observations("last", [1])), {"Content-Type": "application/json"}
        )
        wait_for(lambda: service.metric("queue_depth") >= 2 or select.select([last.sock], [], [], 0)[0])
        assert service.stop() == 0
        assert last.getresponse().status == 200
    assert set(writers.replies) <= {200, "gone"}
    writers.assert_all_stored(service.start())
    assert get(service, "observations", "last")["observations"]["value"] == [1]


def write_in_turns(replicas, series_id, steps):
    def write(number):
        for step in steps[number :: len(replicas)]:
            push(replicas[number], observations(series_id, [step], start=START + step * HOUR))
            other = replicas[number - 1]
            assert step in get(other, "observations", series_id)["observations"]["value"]

    with ThreadPoolExecutor(len(replicas)) as pool:
        list(pool.map(write, range(len(replicas))))


@pytest.mark.parametrize("steps", [range(120), range(119, -1, -1)], ids=["in order", "out of order"])
def test_two_replicas_write_one_series(serve, store_options, steps):
    replicas = [serve(*store_options) for _ in range(2)]
    write_in_turns(replicas, "shared", steps)
    assert get(replicas[0], "observations", "shared")["observations"]["value"] == list(range(120))
    assert get(replicas[0], "forecast", "shared") == get(replicas[1], "forecast", "shared")


def test_two_replicas_on_a_cluster_share_the_sweep_and_ride_out_a_frozen_node(serve, small_bundle, tmp_path):
    with redis_cluster(tmp_path) as nodes:
        replicas = [serve(small_bundle, "--redis", node.url, "--batch-interval", 0.05) for node in nodes[:2]]

        def computed():
            return [replica.metric("forecasts_total") for replica in replicas]

        for turn in range(1, 9):
            fleet = [observations(f"m{number}", [turn], start=START + turn * HOUR)[0] for number in range(3000)]
            push(replicas[turn % 2], fleet)
            wait_for(lambda turn=turn: sum(computed()) >= 3000 * turn)
        assert min(computed()) > 0
        assert sum(computed()) <= 1.05 * 8 * 3000
        assert all(node.client.dbsize() > 2000 for node in nodes)

        write_in_turns(replicas, "{shared}", range(60))
        with Writers(*replicas) as writers:
            for node in nodes:
                node.client.script_flush()
            writers.wait_for(200)
            assert set(writers.replies) == {200}
            frozen = psutil.Process(nodes[2].child.pid)
            frozen.suspend()
            wait_for(lambda: replicas[0].http.get("/readyz").status_code == 503)
            frozen.resume()
            wait_for(replicas[0].is_ready)
            writers.wait_for(200)
        writers.assert_all_stored(replicas[0])


def test_redis_over_tls_is_verified(serve, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "redis.pem")
    tls = "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"
    with RedisServer(tmp_path / "redis", *tls):
        with pytest.raises(RuntimeError, match="certificate verify failed"):
            serve("--redis", f"rediss://127.0.0.1:{port}")
        service = serve("--redis", f"rediss://127.0.0.1:{port}?ssl_ca_certs={tmp_path / 'ca.pem'}")
        assert push(service, observations("s", [1, 2]), forecast="true")["forecasts"]


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, path.stat().st_size // 2)])
@pytest.mark.parametrize("pattern", ["*.int8.onnx", "*.npz"])
def test_a_damaged_bundle_is_refused_by_name(small_bundle, tmp_path, damage, pattern):
    [victim] = shutil.copytree(small_bundle, tmp_path / "copy").glob(pattern)
    damage(victim)
    command = [sys.executable, "-m", "rollcast", "serve", tmp_path / "copy", "--port", str(free_port())]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert ended.returncode == 2
    assert f"{victim} is missing or damaged" in ended.stderr


def test_at_three_times_capacity_the_excess_is_refused_and_the_sweep_goes_on(serve, small_bundle, redis, program):
    service = serve(small_bundle, "--redis", redis.url, "--max-requests", 64)
    push(service, observations("busy", daily_wave(500)))
    (script := service.folder / "load.lua").write_text(
        f"""wrk.method = "POST"; wrk.body = '{{"series_id": "busy", "timestamp": {START}, "value": 1}}'"""
    )
    url = f"{service.url}/observations?forecast=true"
    process, sizes = service.workers[0], []
    with subprocess.Popen([program("wrk"), "-t1", "-c192", "-d90", "-s", script, url], stdout=subprocess.PIPE) as load:
        try:
            with Writers(service) as writers:
                for turn in range(1, 5):
                    wait_for(lambda turn=turn: service.metric("request_seconds_count", status="503") > 3000 * turn)
                    sizes.append(process.memory_info().rss)
                    assert service.http.get("/healthz").is_success
                swept = service.metric("batch_size_sum", source="sweep")
                fleet = [point for number in range(300) for point in observations(f"m{number}", [1, 2])]
                wait_for(lambda: service.http.post("/observations", json=fleet).is_success)
                wait_for(lambda: service.metric("batch_size_sum", source="sweep") >= swept + 300)
                assert load.poll() is None
        finally:
            load.terminate()
    assert sizes[-1] - sizes[0] < 10 * 2**20
    wait_for(lambda: service.metric("queue_depth") < 64)
    writers.assert_all_stored(service)
