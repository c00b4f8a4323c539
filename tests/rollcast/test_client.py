import json
import math
import pickle
import socket
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pytest

from harness.servers import Rollcast
from rollcast import Client, RejectedPointsError, RollcastError, ServiceError
from rollcast.client import transport
from rollcast_core.wire import MAX_BODY_BYTES, MAX_FORECASTS, MAX_POINTS
from tests.series import HOUR, START, daily_wave, get, observations

TIMES = pd.date_range("2025-01-06", periods=3, freq="D", tz="UTC")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    keys = {"ROLLCAST_API_KEY": "writer", "ROLLCAST_READ_KEY": "lésen"}
    with Rollcast(tmp_path_factory.mktemp("client"), env=keys) as running:
        yield running


@pytest.fixture
def client(service):
    with Client(service.url, "writer", timeout=120) as connected:
        yield connected


@pytest.fixture
def scripted(monkeypatch):
    """A server that gives the listed `replies` in turn. The client's pauses are noted and not waited out."""
    script = SimpleNamespace(replies=[], bodies=[], pauses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            script.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if reply := script.replies.pop(0):
                status, headers, content = reply
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

        def do_DELETE(self):
            self.do_POST()

    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=script.pauses.append, time=lambda: START))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        script.url = f"127.0.0.1:{server.server_port}"
        yield script
        server.shutdown()


STORED = 200, {}, {"accepted": 1, "rejected": []}


def busy(retry_after=None):
    return 503, {"Retry-After": retry_after} if retry_after else {}, {"detail": "overloaded"}


def test_importing_the_client_loads_nothing_heavy():
    code = "import sys; from rollcast import Client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded & {"httpx", "torch", "onnxruntime", "pandas", "polars", "fastapi"} == {"httpx"}


READINGS = {
    "series": pd.Series([1, np.nan, 3], TIMES),
    "nullable": pd.Series([1, pd.NA, 3], TIMES.tz_convert("Asia/Tokyo"), dtype="Int64"),
    "periods": pd.Series([1, None, 3], TIMES.tz_localize(None).to_period()),
    "frame": pd.DataFrame({"load": [1, None, 3]}, TIMES),
    "time column": pd.DataFrame({"timestamp": TIMES, "value": [1, None, 3]}),
    "pairs": [(TIMES[0], 1), ("2025-01-07T01:00+01:00", None), (START + 48 * HOUR, Decimal(3))],
    "mapping": {date(2025, 1, 6): 1, datetime(2025, 1, 7): math.nan, datetime(2025, 1, 8, tzinfo=UTC): np.int8(3)},
    "arrays": list(zip(TIMES.tz_localize(None).to_numpy("M8[ns]"), np.float32([1, np.nan, 3]), strict=True)),
}


@pytest.mark.parametrize("form", READINGS)
def test_every_form_of_readings_gives_the_same_buffer(client, form):
    assert client.push(form, READINGS[form]) == 3
    buffer = client.observations(form)
    assert buffer["timestamp"].tolist() == TIMES.tolist()
    np.testing.assert_array_equal(buffer["value"], [1, np.nan, 3])


def test_both_repeated_hours_of_a_clock_change_are_kept(client):
    times = pd.date_range("2024-10-27", periods=5, freq="h", tz="Europe/Berlin")
    client.push("berlin", pd.Series(range(5), times))
    assert client.observations("berlin")["timestamp"].tolist() == times.tolist()


def test_other_columns_are_features_and_may_come_ahead(client, service):
    frame = pd.DataFrame({"load": [1, 2, None], "temp": [5, None, 7], "sky": pd.Categorical(["sun", "rain", None])})
    client.push("features", frame.set_index(TIMES), value="load")
    client.push("features", pd.DataFrame({"temp": [8]}, TIMES[2:]), value=False)
    buffer = get(service, "observations", "features")["observations"]
    assert (buffer["value"], buffer["temp"], buffer["sky"]) == ([1, 2, None], [5, None, 8], ["sun", "rain", None])


def test_a_long_table_goes_in_and_comes_out(client):
    table = pd.DataFrame({"series_id": [7] * 3 + [8] * 3, "timestamp": [*TIMES] * 2, "value": [5] * 3 + [9] * 3})
    assert client.push_many(table.set_index(["series_id", "timestamp"])) == 6
    result = client.forecast_many(["7", "absent", "8"], horizon=2)
    assert list(result.errors) == ["absent"]
    assert result.to_pandas()[["series_id", "value"]].to_numpy().tolist() == [["7", 5], ["7", 5], ["8", 9], ["8", 9]]


@pytest.mark.parametrize(
    ("readings", "advice"),
    [
        (pd.Series([1, 2, 3]), "index them by time"),
        (pd.DataFrame({"a": 1, "b": 2}, TIMES), "value="),
        (pd.DataFrame({"series_id": ["a", "a", "b"], "value": 1}, TIMES), "push_many"),
    ],
)
def test_unclear_tables_are_refused_before_anything_is_sent(client, readings, advice):
    with pytest.raises(RollcastError, match=advice):
        client.push("unclear", readings)
    assert list(client.series("unclear")) == []


def test_a_forecast_is_the_services_own(client, service):
    client.push_many(observations("wave", daily_wave(100)))
    start = datetime.fromtimestamp(START + 101 * HOUR, UTC)
    forecast = client.forecast("wave", start=start, end=start + timedelta(hours=2), quantiles=[0.05, 0.95])
    expected = pd.DataFrame(get(service, "forecast", "wave", quantiles="0.05,0.95")["forecast"])[1:4]
    table = forecast.to_pandas()
    assert (forecast.as_of, forecast.step, forecast.method) == (start - timedelta(hours=2), "PT1H", "model")
    assert table.pop("timestamp").tolist() == pd.date_range(start, periods=3, freq="h").tolist()
    assert table.to_dict("list") == expected.drop(columns="timestamp").to_dict("list")


@pytest.mark.parametrize("series_id", ["a/b", "a b", 'cpu{host="a"}', "温度", "007", "..", ".", "a?b#c%41", "a\n"])
def test_any_id_round_trips(client, series_id):
    client.push(series_id, pd.Series(1, TIMES))
    assert series_id in client.series(series_id)
    assert client.forecast(series_id).series_id == client.scores(series_id)["series_id"] == series_id
    client.delete(series_id)
    with pytest.raises(ServiceError) as raised:
        client.observations(series_id)
    assert raised.value.status == 404


def test_rejected_points_are_listed_after_the_others_are_stored(client):
    points = observations("long", np.ones(10_010))
    points[3]["value"], points[10_004]["timestamp"], points[10_005]["value"] = math.inf, "2099-01-01", "text"
    points[10_006]["features"] = {"temp": np.float32("-inf")}
    with pytest.raises(RejectedPointsError, match="long at 2099-01-01") as raised:
        client.push_many(iter(points))
    error = pickle.loads(pickle.dumps(raised.value))
    assert [(no.position, no.observation) for no in error.rejected] == [
        (position, points[position]) for position in (3, 10_004, 10_005, 10_006)
    ]
    assert error.accepted == 10_006
    assert client.observations("long")["timestamp"].iloc[-1].timestamp() == points[-1]["timestamp"]


@pytest.mark.slow
def test_calls_beyond_the_services_limits_are_split(client):
    ids = [f"bulk-{number:05}" for number in range(MAX_FORECASTS + 1)]
    points, progress = (point for name in ids for point in observations(name, range(5))), []
    assert client.push_many(points, progress=progress.append) == sum(progress) > MAX_POINTS
    assert list(client.series("bulk-")) == list(client.forecast_many(ids, horizon=1).forecasts) == ids

    features = {f"{number:0200}": "x" * 250 for number in range(10)}
    heavy = [point | {"features": features} for point in observations("heavy", np.ones(MAX_BODY_BYTES // 4000))]
    assert client.push_many(heavy) == len(heavy)


def test_the_key_comes_from_the_environment_and_its_rights_apply(service, monkeypatch):
    monkeypatch.delenv("ROLLCAST_API_KEY", raising=False)
    monkeypatch.setenv("ROLLCAST_READ_KEY", "lésen")
    with Client(service.url) as reader:
        assert reader.models()["buffer"] == 500
        with pytest.raises(ServiceError, match="may only read"):
            reader.push("a", [(START, 1)])
    with Client(service.url, "se\ncret") as broken, pytest.raises(ServiceError) as raised:
        broken.models()
    assert "cret" not in str(raised.value)


def test_retries_resend_the_request_and_honour_retry_after(scripted):
    in_20_seconds = format_datetime(datetime.fromtimestamp(START + 20, UTC), usegmt=True)
    scripted.replies += [None, busy("7"), busy(in_20_seconds), busy(), STORED]
    with Client(scripted.url) as client:
        assert client.push("a", [(START, 1)]) == 1
    assert scripted.bodies == scripted.bodies[:1] * 5
    assert all(least <= pause <= 1.25 * least for pause, least in zip(scripted.pauses, [0.2, 7, 20, 1.6], strict=True))


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([busy()] * 3, "overloaded"),
        ([busy("3600")], "overloaded"),
        ([(413, {}, {"detail": "too large"})], "too large"),
        ([(404, {}, ["another", "service"])], "check the URL"),
    ],
)
def test_retries_end_where_they_cannot_help(scripted, replies, message):
    scripted.replies += [*replies, STORED]
    with Client(scripted.url, retries=2) as client, pytest.raises(ServiceError, match=message) as raised:
        client.push("a", [(START, 1)])
    assert (raised.value.status, scripted.replies) == (replies[0][0], [STORED])


def test_a_silent_service_times_out_and_no_password_is_shown():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with Client(f"http://me:secret@{address}", timeout=0.05, retries=0) as client:
            with pytest.raises(ServiceError, match=f"no answer from http://{address} .timed out") as raised:
                client.models()
            assert raised.value.status is None


UNKNOWN = 404, {}, {"detail": "no such series"}


@pytest.mark.parametrize("earlier", [[None], [busy()], [(504, {}, {})], [None, (429, {}, {})]])
def test_a_delete_whose_first_reply_was_lost_succeeds(scripted, earlier):
    scripted.replies += [*earlier, UNKNOWN]
    with Client(scripted.url) as client:
        client.delete("meter")
    assert not scripted.replies


@pytest.mark.parametrize("earlier", [[], [(429, {}, {})]])
def test_deleting_a_series_that_never_existed_raises(scripted, earlier):
    scripted.replies += [*earlier, UNKNOWN]
    with Client(scripted.url) as client, pytest.raises(ServiceError, match="no such series"):
        client.delete("meter")


def test_a_refused_connection_cannot_have_deleted_the_series(scripted, monkeypatch):
    def refuse_once(*_, **__):
        monkeypatch.setattr(httpx.Client, "request", request)
        raise httpx.ConnectError("refused")

    request = httpx.Client.request
    monkeypatch.setattr(httpx.Client, "request", refuse_once)
    scripted.replies.append(UNKNOWN)
    with Client(scripted.url) as client, pytest.raises(ServiceError, match="no such series"):
        client.delete("meter")


def test_other_retried_requests_still_raise_404(scripted):
    scripted.replies += [None, UNKNOWN]
    with Client(scripted.url) as client, pytest.raises(ServiceError, match="no such series"):
        client.forecast_many(["meter"])
