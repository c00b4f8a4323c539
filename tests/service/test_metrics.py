import subprocess

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.processes import wait_for
from harness.servers import Rollcast
from tests.series import START, daily_wave, get, observations, push

SERIES_ID = "customer-4711"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("metrics")) as running:
        push(running, observations(SERIES_ID, daily_wave(100)), forecast=True)
        yield running


def samples(service, name):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples if sample.name == f"rollcast_{name}"]


def test_requests_are_timed_by_route_and_status(service):
    def counts():
        return [
            service.metric("request_seconds_count", method="GET", route=route, status=status)
            for route in ("/forecast/{series_id}", "/observations/{series_id}")
            for status in ("200", "404")
        ]

    before = counts()
    for route, series_id, times in [
        ("forecast", SERIES_ID, 1),
        ("forecast", "unknown", 2),
        ("observations", SERIES_ID, 3),
        ("observations", "unknown", 4),
    ]:
        for _ in range(times):
            service.http.get(f"/{route}/{series_id}")
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 2, 3, 4]


def test_a_push_with_a_forecast_waits_in_the_queue_once(service):
    before = service.metric("stage_seconds_count", stage="queue")
    push(service, observations(SERIES_ID, [50], start=START + 100 * 3600), forecast=True)
    assert service.metric("stage_seconds_count", stage="queue") == before + 1


def test_every_stage_is_timed(service):
    timed = {sample.labels["stage"] for sample in samples(service, "stage_seconds_count") if sample.value}
    assert timed == {"store", "queue", "preparation", "inference"}


def test_points_are_counted_as_accepted_or_by_the_reason_for_rejection(service):
    accepted, point = service.metric("points_accepted_total"), {"series_id": "mixed", "timestamp": START, "value": 1}
    faults = [{"value": "x"}] * 3 + [{"timestamp": "soon"}] * 2 + [{"timestamp": "2199-01-01T00:00:00Z"}]
    service.http.post("/observations", json=[point, *(point | fault for fault in faults)])
    assert service.metric("points_accepted_total") == accepted + 1
    rejected = {sample.labels["reason"]: sample.value for sample in samples(service, "points_rejected_total")}
    assert rejected == {"invalid": 3, "timestamp": 2, "future": 1, "limit": 0}


def test_the_model_in_use_is_named_as_the_api_names_it(service):
    [model], [info] = service.http.get("/models").json()["models"], samples(service, "model_info")
    assert info.labels == {"model": model["name"], "version": model["version"], "device": "cpu", "precision": "fp32"}


def test_the_series_gauge_follows_the_store(service):
    push(service, observations("one more", [1]))
    total = service.http.get("/series").json()["total"]
    wait_for(lambda: service.metric("series") == total)
    assert service.metric("store_up") == 1


def test_no_caller_can_put_an_id_or_a_path_into_a_label(service):
    for route in ("forecast", "observations", "scores"):
        get(service, route, SERIES_ID)
    service.http.get(f"/{SERIES_ID}")
    service.http.get(f"/static/docs/{SERIES_ID}")
    service.http.get(f"/forecast/{SERIES_ID}?model={SERIES_ID}")
    service.http.request("PURGE", "/series")
    text = service.http.get("/metrics").text
    assert SERIES_ID not in text
    assert "PURGE" not in text


def test_promtool_finds_no_fault_in_the_metrics(service, program):
    command, text = [program("promtool"), "check", "metrics"], service.http.get("/metrics").text
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.slow
def test_with_two_workers_and_one_replaced_every_request_counts_once(serve, redis):
    push(serve("--redis", redis.url), observations("a", [1]))  # so that each worker starts with a gauge of 1
    service = serve("--workers", 2, "--redis", redis.url)
    supervisor, written = psutil.Process(service.child.pid), []

    def write_once():
        """On a new connection, which either worker may take. Returns the one that did."""
        with httpx.Client(base_url=service.url, timeout=60, trust_env=False, verify=False) as http:
            reply = http.post("/observations", json=observations("a", [1])).raise_for_status()
            peer = reply.extensions["network_stream"].get_extra_info("client_addr")
            [worker] = [one for one in supervisor.children() if any(s.raddr == peer for s in one.net_connections())]
        written.append(worker)
        return worker

    def counts():
        return service.metric("request_seconds_count", route="/observations"), service.metric("points_accepted_total")

    wait_for(lambda: write_once() != written[0])
    wait_for(lambda: counts() == (len(written), len(written)))
    wait_for(lambda: service.metric("series") == 1)
    earlier, killed = set(written), written[0]
    service.http.get("/healthz", headers={"Connection": "close"})  # or it might die with the worker
    killed.kill()
    wait_for(lambda: not killed.is_running())
    wait_for(lambda: write_once() not in earlier)
    wait_for(lambda: counts() == (len(written), len(written)))

    # A gauge is the highest among the workers, so the dead one's last value must not linger.
    service.http.delete("/observations/a")
    wait_for(lambda: service.metric("series") == 0)
    assert service.metric("model_info") == 1
