"""The supervisor and its workers, as they start, die and stop."""

import os
import signal

import httpx
import pytest

from harness.processes import has_ended, wait_for
from tests.series import daily_wave, get, observations, push

pytestmark = pytest.mark.slow


def test_a_worker_that_dies_while_redis_is_away_comes_back_with_it(serve, redis):
    service = serve("--workers", 2, "--redis", redis.url)
    wait_for(lambda: len(service.workers) == 2)
    redis.kill()
    service.workers[0].kill()
    wait_for(lambda: "cannot start yet" in service.log)
    assert httpx.get(f"{service.url}/healthz", trust_env=False).is_success
    redis.start()
    wait_for(lambda: len(service.workers) == 2 and service.is_ready())
    push(service, observations("a", [1, 2]))
    assert get(service, "observations", "a")["observations"]["value"] == [1, 2]


def test_a_worker_that_waits_for_redis_does_not_hold_up_a_stop(serve, redis):
    service = serve("--redis", redis.url)
    redis.kill()
    service.workers[0].kill()
    wait_for(lambda: "cannot start yet" in service.log)
    assert service.stop() == 0
    assert "Traceback" not in service.log


def test_a_new_worker_keeps_the_routes_in_service_while_the_file_is_mistyped(serve, small_bundle, tmp_path):
    (routes := tmp_path / "routes.toml").write_text('["meter-*"]\nmodel = "load"\nhorizon = "6"')
    service = serve(small_bundle, "--routes", routes)
    push(service, observations("meter-1", daily_wave(200)))
    before = get(service, "forecast", "meter-1")
    routes.write_text('"meter-*" = "laod"')
    wait_for(lambda: service.http.get("/models").json()["refused"])
    [first] = service.workers
    first.kill()
    wait_for(lambda: not first.is_running() and service.is_ready())
    assert get(service, "forecast", "meter-1") == before
    assert "laod" in service.http.get("/models").json()["refused"]["routes.toml"]


def test_workers_end_with_a_supervisor_that_is_killed(serve):
    service = serve()
    [worker] = service.workers
    service.child.kill()
    wait_for(lambda: has_ended(worker))


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_is_a_clean_stop(serve, workers):
    service = serve("--workers", workers)
    wait_for(lambda: len(service.workers) == workers)
    os.killpg(service.child.pid, signal.SIGINT)
    assert service.child.wait(60) == 0
    assert "Traceback" not in service.log
