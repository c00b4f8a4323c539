import gzip
import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import cramjam
import pytest

from harness.processes import wait_for
from harness.servers import Rollcast
from rollcast_core.wire import MAX_BODY_BYTES, MAX_FEATURES, MAX_FORECASTS, MAX_POINTS
from rollcast_service.ingest.remote_write import write_request_type
from rollcast_service.settings import Settings
from tests.series import START, get, observations, push

JSON = {"Content-Type": "application/json"}
PROTOBUF = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("limits")) as running:
        yield running


def announce(service, path, size):
    """Sends the headers of a POST, and none of its body."""
    connection = HTTPConnection("127.0.0.1", service.port, timeout=50)
    connection.request("POST", path, headers=JSON | {"Content-Length": str(size)})
    return closing(connection)


def remote_write(service, body):
    return service.http.post("/api/v1/write", content=bytes(cramjam.snappy.compress_raw(body)), headers=PROTOBUF)


def test_a_body_at_the_limit_is_taken(service):
    body = json.dumps(observations("padded", [1])).encode().ljust(MAX_BODY_BYTES)
    assert service.http.post("/observations", content=body, headers=JSON).json()["accepted"] == 1


@pytest.mark.parametrize("path", ["/observations", "/forecast", "/api/v1/write"])
def test_a_larger_body_is_refused_before_any_of_it_is_sent(service, path):
    with announce(service, path, MAX_BODY_BYTES + 1) as connection:
        reply = connection.getresponse()
        assert reply.status == 413
        assert "16 MiB" in json.load(reply)["detail"]


def test_a_chunked_body_is_refused_without_waiting_for_its_end(service):
    with closing(HTTPConnection("127.0.0.1", service.port, timeout=50)) as connection:
        connection.request("POST", "/observations", headers=JSON | {"Transfer-Encoding": "chunked"})
        connection.send(b"%x\r\n%b\r\n" % (MAX_BODY_BYTES + 1, b" " * (MAX_BODY_BYTES + 1)))
        assert connection.getresponse().status == 413


def test_a_small_body_that_would_decompress_past_the_limit_is_refused(service):
    reply = remote_write(service, bytes(MAX_BODY_BYTES + 1))
    assert reply.status_code == 413
    assert "decompressed" in reply.json()["detail"]


def test_json_is_never_decompressed(service):
    body = gzip.compress(json.dumps(observations("zipped", [1])).encode())
    reply = service.http.post("/observations", content=body, headers=JSON | {"Content-Encoding": "gzip"})
    assert reply.status_code == 415


def test_deeply_nested_json_is_a_bad_request(service):
    assert service.http.post("/observations", content=b"[" * 100_000, headers=JSON).status_code == 422


def test_one_point_too_many_refuses_the_whole_request(service):
    points = observations("many", range(MAX_POINTS + 1), step=1)
    reply = service.http.post("/observations", json=points)
    assert reply.status_code == 413
    assert str(MAX_POINTS) in reply.json()["detail"]
    assert service.http.get("/observations/many").status_code == 404
    assert push(service, points[1:])["accepted"] == MAX_POINTS


def test_remote_write_has_the_same_limit_on_points(service):
    series = {"labels": [{"name": "__name__", "value": "up"}], "samples": [{"timestamp": 1}] * (MAX_POINTS + 1)}
    assert remote_write(service, write_request_type()(timeseries=[series]).SerializeToString()).status_code == 413


def test_too_many_forecasts_are_refused_before_anything_is_stored(service):
    ids = [f"wanted-{number}" for number in range(MAX_FORECASTS + 1)]
    assert service.http.post("/forecast", json={"series_ids": ids}).status_code == 413
    points = [{"series_id": series_id, "timestamp": START, "value": 1} for series_id in ids]
    assert service.http.post("/observations?forecast=true", json=points).status_code == 413
    assert service.http.get("/series?prefix=wanted").json()["series"] == []


@pytest.mark.slow
def test_a_series_takes_no_column_past_its_limit_and_keeps_working(serve, store_options):
    service = serve(*store_options)
    point = {"series_id": "wide", "timestamp": START}
    push(service, point | {"features": {f"f{number}": 1 for number in range(MAX_FEATURES)}})
    reply = service.http.post("/observations", json=[point | {"features": {"extra": 1}}, point | {"value": 5}])
    assert (reply.status_code, reply.json()["accepted"]) == (422, 1)
    assert f"at most {MAX_FEATURES} features" in reply.json()["rejected"][0]["reason"]
    columns = get(service, "observations", "wide")["observations"]
    assert (columns["value"], "extra" in columns) == ([5], False)


@pytest.mark.slow
def test_a_full_store_refuses_new_series_and_serves_the_old(serve, store_options):
    service = serve(*store_options, "--max-series", 3)
    reply = service.http.post("/observations", json=[observations(name, [1])[0] for name in "abcde"]).json()
    assert reply["accepted"] == 3
    assert ["--max-series" in rejection["reason"] for rejection in reply["rejected"]] == [True, True]
    kept = service.http.get("/series").json()["series"]
    assert len(kept) == 3
    push(service, observations(kept[0], [1, 2]))
    service.http.delete(f"/observations/{kept[1]}")
    wait_for(lambda: service.http.post("/observations", json=observations("new", [1])).is_success)


@pytest.mark.slow
def test_past_max_requests_callers_get_a_503_and_health_checks_an_answer(serve):
    service = serve("--max-requests", 2)
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(announce(service, "/observations", 100_000))
        wait_for(lambda: service.http.get("/series").status_code == 503)
        assert service.http.get("/forecast/a").headers["Retry-After"] == "1"
        assert [service.http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    wait_for(lambda: service.http.get("/series").is_success)


@pytest.mark.slow
def test_idle_series_expire_only_if_the_operator_asks(serve):
    assert Settings().expire_after is None
    keeping, expiring = serve("--data", "kept"), serve("--data", "expiring", "--expire-after", "1s")
    for service in (keeping, expiring):
        push(service, observations("idle", [1, 2]))
    wait_for(lambda: expiring.http.get("/observations/idle").status_code == 404)
    assert get(keeping, "observations", "idle")["observations"]["value"] == [1, 2]
