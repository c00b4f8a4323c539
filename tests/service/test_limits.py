import gzip
import json
import re
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import cramjam
import pytest

from harness.processes import wait_for
from harness.servers import Rollcast
from rollcast_core.wire import MAX_BODY_BYTES, MAX_FEATURES, MAX_FORECASTS, MAX_JSON_CONTAINERS, MAX_POINTS
from rollcast_service.ingest.remote_write import write_request_type
from rollcast_service.settings import Settings
from tests.series import HOUR, START, get, observations, push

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


def test_heads_of_large_bodies_that_never_come_keep_no_writer_out(service):
    body = json.dumps(observations("beside", [1])).encode().ljust(MAX_BODY_BYTES)
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(announce(service, "/observations", MAX_BODY_BYTES))
        assert service.http.post("/observations", content=body, headers=JSON).status_code == 200


def test_uploads_that_stall_give_up_their_room(service):
    body = json.dumps(observations("beside", [1])).encode()
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(announce(service, "/observations", MAX_BODY_BYTES)).send(bytes(2**23))
        assert service.http.post("/observations", content=body, headers=JSON).status_code == 200
        wait_for(lambda: service.http.post("/observations", content=body.ljust(2**17), headers=JSON).is_success, 30)


def test_chunked_bodies_share_the_limit_on_bytes_in_progress(serve):
    service = serve()
    [worker], chunk = service.workers, b"%x\r\n%b\r\n" % (15 * 2**20, bytes(15 * 2**20))
    before = worker.memory_info().rss
    with ExitStack() as stack:
        for _ in range(30):
            connection = stack.enter_context(closing(HTTPConnection("127.0.0.1", service.port, timeout=50)))
            connection.request("POST", "/observations", headers=JSON | {"Transfer-Encoding": "chunked"})
            with suppress(ConnectionError):
                connection.send(chunk)
        assert worker.memory_info().rss - before < 100 * 2**20


def test_a_body_of_too_many_arrays_is_refused_unparsed(service):
    reply = service.http.post("/observations", content=b"[" + b"[]," * MAX_JSON_CONTAINERS, headers=JSON)
    assert (reply.status_code, str(MAX_JSON_CONTAINERS) in reply.json()["detail"]) == (413, True)


@pytest.mark.parametrize("count", [MAX_FEATURES + 1, 1_000_000])
def test_a_point_with_too_many_features_or_fields_stores_nothing(service, count):
    point, many = observations("crowded", [1])[0], dict.fromkeys(map(str, range(count)), 1)
    for bad, words in [(point | {"features": many}, f"{MAX_FEATURES} features"), (point | many, "unknown field '0'")]:
        [rejection] = service.http.post("/observations", json=bad).json()["rejected"]
        assert words in rejection["reason"]
    assert service.http.get("/observations/crowded").status_code == 404


def test_a_point_with_one_feature_too_far_ahead_stores_none_of_its_features(service):
    def point(hour, **features):
        return {"series_id": "planned", "timestamp": START + hour * HOUR, "features": features}

    push(service, observations("planned", [1]) + [point(hour, far=1) for hour in range(1, 501)])
    reply = service.http.post("/observations", json=[point(501, far=1, near=1), point(1, near=2)]).json()
    assert [rejection["index"] for rejection in reply["rejected"]] == [0]
    assert list(filter(None, get(service, "observations", "planned")["observations"]["near"])) == [2]


def test_a_remote_write_with_a_huge_label_costs_only_that_series(service):
    samples = [{"timestamp": (START + number) * 1000} for number in range(20_000)]
    series = [{"labels": [{"name": "__name__", "value": name}], "samples": samples} for name in ("a" * 2**20, "fine")]
    reply = remote_write(service, write_request_type()(timeseries=series).SerializeToString())
    assert reply.status_code == 400
    assert re.match("20000 samples were stored.*512 bytes", reply.json()["detail"])


TWENTY_QUANTILES = {"quantiles": [number / 100 for number in range(10, 30)]}


def test_a_reply_of_too_many_numbers_is_refused_before_any_work(serve):
    service, body = serve("--horizon", 168), {"series_ids": [f"wanted-{number}" for number in range(MAX_FORECASTS)]}
    reply = service.http.post("/forecast", params=TWENTY_QUANTILES, json=body)
    assert (reply.status_code, "numbers" in reply.json()["detail"]) == (413, True)
    assert service.http.post("/forecast", json=body).status_code == 200


@pytest.mark.slow
def test_a_reply_whose_size_depends_on_the_series_stops_at_the_limit(serve):
    service, ids = serve("--horizon", "2000h"), [f"long-{number}" for number in range(700)]
    push(service, [point for series_id in ids for point in observations(series_id, [1, 2])])
    assert service.http.post("/forecast", params=TWENTY_QUANTILES, json={"series_ids": ids}).status_code == 413


@pytest.mark.slow
def test_features_that_share_no_time_are_read_a_few_at_a_time(service):
    push(
        service,
        [
            {"series_id": "staggered", "timestamp": START + 1000 * row + column, "features": {f"f{column}": row}}
            for row in range(350)
            for column in range(MAX_FEATURES)
        ],
    )
    reply = service.http.get("/observations/staggered")
    assert (reply.status_code, "?feature=" in reply.json()["detail"]) == (413, True)
    columns = get(service, "observations", "staggered", feature="f7")["observations"]
    assert (list(columns), columns["f7"]) == (["timestamp", "value", "f7"], list(range(350)))


@pytest.mark.slow
def test_a_series_takes_no_column_past_its_limit_and_keeps_working(serve, store_options):
    service = serve(*store_options)
    point = {"series_id": "wide", "timestamp": START}
    push(service, point | {"features": {f"f{number}": 1 for number in range(MAX_FEATURES)}})
    reply = service.http.post(
        "/observations", json=[point | {"value": 5}, point | {"value": 6, "features": {"extra": 1}}]
    )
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
