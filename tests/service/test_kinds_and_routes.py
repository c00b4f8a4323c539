"""Routes with settings, and what each kind of series does over HTTP."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from harness.processes import wait_for
from harness.servers import Rollcast
from rollcast import Client
from rollcast.cli import main
from tests.series import HOUR, START, daily_wave, get, iso, observations, push
from tests.service.test_routing import publish_baseline
from tests.service.test_scoring import send

DAY = 24 * HOUR
ROUTES = """
["cpu*"]
step = "15s"
horizon = "30m"
max = 100

["sales*"]
step = "1mo"
horizon = 3
kind = "events"
timezone = "Europe/Berlin"

["till*"]
step = "1d"
aggregate = "sum"

["meter*"]
step = "1d"
kind = "amount"
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    (folder / "routes.toml").write_text(ROUTES)
    with Rollcast(folder, "--routes", "routes.toml", "--horizon", "4h") as running:
        yield running


def receipts(series_id, times, value=1):
    return [{"series_id": series_id, "timestamp": time, "value": value} for time in times]


def stored(service, series_id):
    return get(service, "observations", series_id)["observations"]["value"]


def test_one_service_holds_fast_metrics_and_monthly_sales(service):
    push(service, observations("cpu", 60 + np.arange(500) / 13 + np.arange(500) % 2, step=15))
    push(service, receipts("sales", [f"2024-{month:02}-{day:02}" for month in range(1, 13) for day in (1, 9, 9)]))
    push(service, observations("other", daily_wave(100)))
    cpu, sales, other = (get(service, "forecast", name) for name in ("cpu", "sales", "other"))
    assert (cpu["step"], len(cpu["forecast"]["value"]), max(cpu["forecast"]["p90"])) == ("PT15S", 120, 100)
    assert (sales["kind"], sales["timezone"], sales["as_of"]) == ("events", "Europe/Berlin", "2024-11-30T23:00:00Z")
    assert sales["forecast"]["value"] == [3, 3, 3]
    assert (other["kind"], other["timezone"], len(other["forecast"]["value"])) == ("level", "UTC", 4)
    assert len(other["notes"]) == 1, "only that it lies in the past"
    assert get(service, "forecast", "sales", start="2025-02-01")["forecast"]["timestamp"][0] == "2025-01-31T23:00:00Z"
    assert service.http.get("/models").json()["route_options"]["meter*"] == {"step": "1d", "kind": "amount"}


def test_pandas_books_january_under_january(service):
    with Client(service.url) as client:
        client.push("sales-2", [(f"2024-{month:02}-01", 5) for month in range(1, 13)])
        client.push("hourly", [(START + hour * HOUR, 5) for hour in range(9)])
        assert str(client.forecast("sales-2").to_pandas()["timestamp"][0]) == "2025-01-01 00:00:00+01:00"
        assert str(client.observations("sales-2")["timestamp"][0]) == "2024-01-01 00:00:00+01:00"
        both = client.forecast_many(["sales-2", "hourly"]).to_pandas()["timestamp"]
        assert [str(both[0]), str(both[3])] == ["2025-01-01 00:00:00+01:00", "2025-01-06 09:00:00+00:00"]


@pytest.mark.parametrize("span", ["30m", "30min", "1800s"])
def test_one_grammar_of_durations_holds_on_every_route(service, span):
    push(service, observations("cpu-2", daily_wave(100), step=15))
    assert len(get(service, "forecast", "cpu-2", horizon=span)["forecast"]["value"]) == 120
    gauges = service.http.get("/metrics/forecasts", params={"series": "cpu-2", "horizon": span}).text
    assert f'rollcast_forecast_available{{horizon="{span}",series_id="cpu-2"}} 1' in gauges


def test_a_capital_m_is_refused_as_it_may_mean_months(service):
    push(service, observations("cpu-3", daily_wave(100), step=15))
    assert "minutes or months" in service.http.get("/forecast/cpu-3?horizon=1M").json()["detail"]


def test_events_add_up_within_a_request_and_a_retry_is_safe(service):
    sales = receipts("till-1", [START + day * DAY for day in range(30) for _ in range(10)])
    for _ in range(2):
        assert push(service, sales)["accepted"] == 300
    assert get(service, "forecast", "till-1")["forecast"]["value"] == [10] * 14
    push(service, sales[:3])
    assert stored(service, "till-1")[:2] == [3, 10]


def test_events_add_up_across_the_requests_of_one_push(service):
    days = np.random.default_rng(0).permutation(np.repeat(np.arange(100), 250))
    with Client(service.url) as client:
        assert client.push("till-2", [(START + day * DAY, 1) for day in days.tolist()]) == 25_000
    assert stored(service, "till-2") == [250] * 100


def test_concurrent_retries_do_not_add_up(service):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: push(service, receipts("sales-3", [START] * 2), forecast="true"), range(200)))
    assert stored(service, "sales-3") == [2]


@pytest.mark.parametrize("series_id", ["meter-1", "till-meter"])
def test_an_amount_sent_twice_counts_once_and_its_outage_is_no_drop(service, series_id):
    points = observations(series_id, np.ones(480), step=900)
    del points[300:340]
    [reply] = push(service, points + points[::-1], forecast="true")["forecasts"]
    assert (reply["kind"], reply["imputed"], set(reply["forecast"]["value"])) == ("amount", 1, {96})


def test_closed_hours_get_no_row(service):
    points = [point for point in observations("shop", daily_wave(480)) if 9 <= point["timestamp"] // HOUR % 24 < 17]
    [reply] = push(service, points[:-2], forecast="true")["forecasts"]
    assert [stamp[11:13] for stamp in reply["forecast"]["timestamp"]] == ["15", "16"]
    assert len(reply["forecast"]["p90"]) == 2
    assert "left out 2 of the steps" in reply["notes"][0]


def test_a_wild_reading_stays_stored_and_is_flagged_once(serve):
    service, values = serve(), daily_wave(320)
    values[300] = 4e8
    send(service, "load", values[:300], first=0)
    flags = []
    for at in range(300, 304):
        send(service, "load", values[at : at + 1], first=at)
        flags.append(get(service, "scores", "load")["anomalous"])
    assert flags == [True, False, False, False]
    assert stored(service, "load")[300] == 4e8
    reply = get(service, "forecast", "load")
    assert reply["notes"][0] == "set aside 1 wild reading"
    assert reply["forecast"]["value"] == pytest.approx(daily_wave(24, first=304, noise=0), abs=1)


def test_a_stray_changes_no_forecast_and_null_removes_it(serve, store_options):
    service, now = serve(*store_options), int(time.time()) // HOUR * HOUR
    push(service, observations("load", daily_wave(300), start=now - 299 * HOUR))
    before = get(service, "forecast", "load")
    push(service, receipts("load", [now + 23 * HOUR], 7))
    during = get(service, "forecast", "load")
    assert (during["forecast"], during["as_of"]) == (before["forecast"], iso(now))
    assert iso(now + 23 * HOUR) in during["notes"][0]
    push(service, receipts("load", [now + 22 * HOUR, now + 23 * HOUR], None))
    assert get(service, "forecast", "load") == before
    assert stored(service, "load")[300:] == [None]


def test_right_points_are_stored_behind_a_buffer_full_of_wrong_ones(serve, store_options):
    service, now = serve(*store_options), int(time.time()) // 15 * 15
    for _ in range(2):  # so that the ring has wrapped
        push(service, observations("load", np.full(250, 7), start=now + 7 * HOUR + _ * 250 * 15, step=15))
    right = observations("load", np.full(100, 81), start=now - 99 * 15, step=15)
    for some in (right[:60], right[50:99], right[99:]):
        push(service, some)
    assert stored(service, "load") == [81] * 100 + [7] * 400
    reply = get(service, "forecast", "load")
    assert (reply["as_of"], set(reply["forecast"]["value"])) == (iso(now), {81})


@pytest.mark.parametrize("stamp", [20240101, "20240101", 202401, 202401010000])
def test_a_whole_number_that_spells_a_date_is_that_date(service, stamp):
    push(service, receipts(f"date-{stamp!r}", [stamp]))
    assert get(service, "observations", f"date-{stamp!r}")["observations"]["timestamp"] == ["2024-01-01T00:00:00Z"]


def test_push_reads_a_file_as_its_routes_say(service, tmp_path):
    days = pd.date_range("2024-03-01", periods=20).repeat(2)
    rows = [
        f"{day:%F},{name},{units}"
        for name in ("sales-9", "meter-9")
        for day, units in zip(days, [2, 3] * 20, strict=True)
    ]
    (tmp_path / "rows.csv").write_text("\n".join(["date,id,units", *rows]))
    assert main(["push", str(tmp_path / "rows.csv"), "--series", "id", "--target", "units", "--url", service.url]) == 0
    assert (stored(service, "sales-9"), stored(service, "meter-9")) == ([5] * 20, [3] * 20)
    assert get(service, "observations", "sales-9")["observations"]["timestamp"][0] == "2024-02-29T23:00:00Z"


def test_a_trained_model_takes_a_routes_horizon_and_bounds_and_they_can_change(serve, tmp_path):
    publish_baseline(tmp_path / "models" / "load")
    routes = tmp_path / "models" / "routes.toml"
    routes.write_text('["*"]\nmodel = "load"\nstep = "60m"\nhorizon = "6h"\nmax = 52')
    service = serve(tmp_path / "models")
    push(service, observations("a", daily_wave(96)))
    for query in ({}, {"model": "baseline"}):
        table = get(service, "forecast", "a", **query)["forecast"]
        assert (len(table["value"]), max(table["p90"])) == (6, 52)
    routes.write_text('["*"]\nmodel = "load"\nhorizon = "48h"')
    wait_for(lambda: "beyond the model's reach" in service.http.get("/models").json()["refused"].get("routes.toml", ""))
    routes.write_text('["*"]\nmodel = "load"\nmax = 55')
    wait_for(lambda: max(get(service, "forecast", "a")["forecast"]["p90"]) == 55)


def test_another_model_keeps_a_routes_bounds_where_it_cannot_take_its_step(serve, tmp_path):
    publish_baseline(tmp_path / "models" / "load")
    (tmp_path / "models" / "routes.toml").write_text('["*"]\nstep = "2h"\nhorizon = 100\nmax = 52')
    service = serve(tmp_path / "models")
    push(service, observations("a", daily_wave(96)))
    reply = get(service, "forecast", "a", model="load")
    assert (reply["step"], len(reply["forecast"]["value"]), max(reply["forecast"]["p90"])) == ("PT1H", 24, 52)


@pytest.mark.parametrize(
    ("routes", "cause"),
    [
        ('["a*"]\nstpe = "1h"', "has the key 'stpe'"),
        ('["a*"]\nkind = "gauge"', "kind: Input should be 'level'"),
        ('["a*"]\nstep = "hourly"', "cannot read the duration"),
        ('["a*"]\ntimezone = "Berlin"', "unknown time zone"),
        ('["a*"]\nmin = 5\nmax = 1', "min (5) is above max (1)"),
        ('["a*"]\nstep = "1h"\n"b*" = "baseline"', "goes above the first table"),
        (None, "cannot read"),
    ],
)
def test_a_bad_route_stops_the_start_and_names_its_cause(tmp_path, routes, cause):
    if routes:
        (tmp_path / "routes.toml").write_text(routes)
    command = Rollcast(tmp_path, "--routes", tmp_path / "routes.toml").command
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert ended.returncode == 2
    assert cause in ended.stderr
