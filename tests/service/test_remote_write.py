import math
import struct
import time
from datetime import datetime

import cramjam
import pytest

from harness.processes import wait_for
from harness.prometheus import Prometheus
from harness.servers import Rollcast
from tests.series import START, get, iso

HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
STALE = (0x7FF0000000000002).to_bytes(8, "little")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def series(labels, *values, start=START):
    """Encoded here from the specification's schema, so that the service's own is not checked against itself."""
    pairs = labels.items() if isinstance(labels, dict) else labels
    parts = [field(1, field(1, name.encode()) + field(2, text.encode())) for name, text in pairs]
    for number, value in enumerate(values):
        double = value if value is STALE else struct.pack("<d", value)
        parts.append(field(2, b"\x09" + double + b"\x10" + varint((start + 15 * number) * 1000)))
    return field(1, b"".join(parts))


def write(service, *parts, **headers):
    body = bytes(cramjam.snappy.compress_raw(b"".join(parts)))
    return service.http.post("/api/v1/write", content=body, headers=HEADERS | headers)


def stored(service, series_id):
    return get(service, "observations", series_id)["observations"]


def ids(service, prefix):
    return service.http.get("/series", params={"prefix": prefix}).json()["series"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    keys = {"ROLLCAST_API_KEY": "writer", "ROLLCAST_READ_KEY": "reader"}
    with Rollcast(tmp_path_factory.mktemp("remote-write"), env=keys) as running:
        yield running


@pytest.mark.parametrize(
    ("labels", "series_id"),
    [
        ({"__name__": "up"}, "up"),
        ({"job": "node", "__name__": "job:up:sum", "a": "温度"}, 'job:up:sum{a="温度",job="node"}'),
        ({"__name__": "path", "a": 'C:\\"x"\n'}, r'path{a="C:\\\"x\"\n"}'),
        ({"__name__": "blank", "a": ""}, "blank"),
        ({"a": "nameless"}, '{a="nameless"}'),
        ({"__name__": "http.time", "k8s.pod": "a"}, '{"http.time","k8s.pod"="a"}'),
    ],
)
def test_a_series_is_stored_under_its_promql_name(service, labels, series_id):
    for _ in range(2):  # as after a lost reply
        reply = write(service, series(labels, 1.5, -2.0))
        assert (reply.status_code, reply.content) == (204, b"")
    assert stored(service, series_id) == {"timestamp": [iso(START), iso(START + 15)], "value": [1.5, -2.0]}


def test_a_stale_marker_is_dropped_and_any_other_nan_is_a_missing_reading(service):
    reply = write(service, series({"__name__": "gone"}, 1, math.nan, 3, STALE), series({"__name__": "gone2"}, STALE))
    assert reply.status_code == 204
    assert stored(service, "gone")["value"] == [1, None, 3]
    assert ids(service, "gone") == ["gone"]


def test_timestamps_near_the_epoch_are_still_milliseconds(service):
    assert write(service, series({"__name__": "early"}, 1, start=60)).status_code == 204
    assert stored(service, "early")["timestamp"] == ["1970-01-01T00:01:00Z"]


def test_metadata_exemplars_and_empty_requests_are_taken(service):
    assert write(service).status_code == 204
    assert write(service, field(3, field(2, b"up"))).status_code == 204
    with_exemplar = field(1, series({"__name__": "traced"}, 7)[2:] + field(3, b"\x11" + bytes(8)))
    assert write(service, with_exemplar).status_code == 204
    assert stored(service, "traced")["value"] == [7]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (series({"__name__": "bad"}, math.inf), "finite"),
        (series({"__name__": "bad"}, 1, start=4_000_000_000), "ahead of the clock"),
        (series({"__name__": "bad", "a": "x" * 600}, 1), "512 bytes"),
        (series([("__name__", "bad"), ("a", "1"), ("a", "2")], 1), "name of its own"),
        (series({"__name__": "bad", "": "1"}, 1), "name of its own"),
        (series({}, 1), "needs labels"),
    ],
    ids=["infinite", "future", "long", "repeated label", "empty name", "no labels"],
)
def test_an_invalid_sample_is_a_400_and_the_others_are_stored(service, bad, reason, request):
    rejected = service.metric("points_rejected_total")
    reply = write(service, bad, series({"__name__": "good", "beside": request.node.callspec.id}, 4))
    assert (reply.status_code, reason in reply.text) == (400, True), reply.text
    assert stored(service, f'good{{beside="{request.node.callspec.id}"}}')["value"] == [4]
    assert ids(service, "bad") == []
    assert service.metric("points_rejected_total") == rejected + 1


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (series({"__name__": "plain"}, 1), 400),
        (bytes(cramjam.snappy.compress(series({"__name__": "framed"}, 1))), 400),
        (bytes(cramjam.snappy.compress_raw(b"\x0a\xff")), 400),
        (bytes(cramjam.snappy.compress_raw(bytes(17 * 2**20))), 413),
    ],
    ids=["empty", "uncompressed", "framed", "no protobuf", "too large unpacked"],
)
def test_a_body_that_can_never_succeed_gets_a_status_that_stops_retries(service, body, status):
    assert service.http.post("/api/v1/write", content=body, headers=HEADERS).status_code == status


def test_version_2_and_keys_without_the_right_are_refused(service):
    one = series({"__name__": "refused"}, 1)
    version_2 = {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}
    assert write(service, one, **version_2).status_code == 415
    assert write(service, one, Authorization="Bearer reader").status_code == 403
    assert write(service, one, Authorization="").status_code == 401
    assert ids(service, "refused") == []


@pytest.mark.slow
def test_a_real_prometheus_loses_no_sample_while_the_store_is_away(serve, redis, program, tmp_path):
    program("prometheus")
    service = serve("--redis", redis.url, env={"ROLLCAST_API_KEY": "key"})
    rules = tmp_path / "rules.yaml"
    rules.write_text(
        "groups: [{name: a, interval: 200ms, rules: [{record: 'forecast:clock', expr: time(), labels: {at: a/b}}]}]"
    )
    sender = {
        "url": f"{service.url}/api/v1/write",
        "authorization": {"credentials": "key"},
        "queue_config": {"batch_send_deadline": "100ms", "max_backoff": "200ms"},
    }
    series_id = 'forecast:clock{at="a/b"}'
    with Prometheus(tmp_path / "prometheus", {"rule_files": [str(rules)], "remote_write": [sender]}) as prometheus:
        wait_for(lambda: ids(service, "forecast:"))
        redis.client.config_set("min-replicas-to-write", 1)
        wait_for(lambda: service.metric("request_seconds_count", route="/api/v1/write", status="503") >= 3)
        redis.client.config_set("min-replicas-to-write", 0)
        back = time.time()
        wait_for(lambda: stored(service, series_id)["value"][-1] > back)
        buffer = stored(service, series_id)
        [recorded] = prometheus.query(f"{series_id}[10m]")

    received = [
        (datetime.fromisoformat(stamp).timestamp(), value) for stamp, value in zip(*buffer.values(), strict=True)
    ]
    assert received == [(at, float(text)) for at, text in recorded["values"] if received[0][0] <= at <= received[-1][0]]
    assert get(service, "forecast", series_id)["forecast"]["value"]
