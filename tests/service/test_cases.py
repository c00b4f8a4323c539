"""Dirty feeds and odd series, through the HTTP API."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest

from harness.servers import Rollcast
from rollcast_core.file_options import FileOptions
from rollcast_core.table import Series, category_code
from tests.series import HOUR, START, daily_wave, get, hourly, iso, make_bundle, observations, push

DAY = 24 * HOUR
BERLIN = "Europe/Berlin"


@pytest.fixture(scope="module")
def model(small_bundle, tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("model"), small_bundle) as service:
        yield service


@pytest.fixture(scope="module")
def builtin(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("builtin"), "--timezone", BERLIN) as service:
        yield service


@pytest.fixture
def name(request):
    return request.node.name


def forecast_of(service, points, **query):
    [reply] = push(service, points, forecast="true", **query)["forecasts"]
    table = reply["forecast"]
    if not query:
        assert np.all(np.diff([table["p10"], table["value"], table["p90"]], axis=0) >= 0)
    return reply


def values_of(service, points):
    return np.array(forecast_of(service, points)["forecast"]["value"])


def at_times(series_id, times, values):
    return [
        {"series_id": series_id, "timestamp": time.isoformat(), "value": float(value)}
        for time, value in zip(times, values, strict=True)
    ]


def times_in(reply):
    return list(pd.to_datetime(reply["forecast"]["timestamp"]))


@pytest.mark.parametrize("step", ["1h", "15min"])
@pytest.mark.parametrize("end", ["2025-03-29 18:00", "2025-03-31 05:00", "2025-10-25 18:00", "2025-10-27 05:00"])
def test_the_daily_pattern_follows_local_time_across_a_clock_change(builtin, name, step, end):
    times = pd.date_range(end=end, periods=400, freq=step, tz=BERLIN)
    reply = forecast_of(builtin, at_times(name, times, 10 + 90 * (times.hour == 8)))
    ahead = pd.DatetimeIndex(times_in(reply)).tz_convert(BERLIN)
    assert list(ahead) == list(pd.date_range(times[-1], periods=len(ahead) + 1, freq=step)[1:])
    assert reply["imputed"] == 0
    assert list(np.array(reply["forecast"]["value"]) > 55) == list(ahead.hour == 8)
    assert len(get(builtin, "observations", name)["observations"]["value"]) == 400


def test_a_local_time_that_a_clock_change_repeats_is_rejected(builtin, name):
    points = [{"series_id": name, "timestamp": f"2025-10-26T0{hour}:30:00", "value": 1} for hour in (1, 2)]
    reply = builtin.http.post("/observations", json=points)
    assert (reply.status_code, reply.json()["accepted"]) == (422, 1)
    assert "add the UTC offset" in reply.json()["rejected"][0]["reason"]
    assert get(builtin, "observations", name)["observations"]["timestamp"] == ["2025-10-25T23:30:00Z"]


@pytest.mark.parametrize(
    ("frequency", "step"),
    [("D", "P1D"), ("MS", "P1M"), ("ME", "P1M"), ("W-WED", "P7D"), ("B", "P1D"), ("QS", "P3M"), ("YS", "P1Y")],
)
def test_forecast_timestamps_keep_the_series_calendar(builtin, name, frequency, step):
    times = pd.date_range(end="2025-03-25", periods=40, freq=frequency, tz=BERLIN)
    reply = forecast_of(builtin, at_times(name, times, daily_wave(40)))
    assert (reply["step"], reply["imputed"]) == (step, 0)
    assert times_in(reply) == list(pd.date_range(times[-1], periods=len(times_in(reply)) + 1, freq=frequency)[1:])


def test_jittered_points_are_consecutive_steps(model, name):
    points = observations(name, daily_wave(3), start=START + 10 * HOUR)
    for point, jitter in zip(points, (2, -2, 1), strict=True):
        point["timestamp"] += jitter
    reply = forecast_of(model, points)
    assert (reply["as_of"], reply["imputed"]) == (iso(START + 12 * HOUR), 0)


def test_jitter_changes_no_forecast(model, name):
    points = observations(name, daily_wave(500))
    jitter = np.random.default_rng(0).integers(-20, 20, 500).tolist()
    shaky = [
        point | {"series_id": f"{name}!", "timestamp": point["timestamp"] + shift}
        for point, shift in zip(points, jitter, strict=True)
    ]
    assert forecast_of(model, shaky)["forecast"] == forecast_of(model, points)["forecast"]


def test_a_series_keeps_its_own_phase(model, name):
    reply = forecast_of(model, observations(name, daily_wave(200), start=START + 1800))
    assert reply["forecast"]["timestamp"][:2] == [iso(START + hour * HOUR + 1800) for hour in (200, 201)]


def test_a_half_filled_last_step_is_no_drop(serve):
    service = serve("--step", "15min", "--aggregate", "sum")
    reply = forecast_of(service, observations("meter", np.full(15 * 30 + 7, 2.0), step=60))
    assert reply["as_of"] == iso(START + 30 * 900)
    assert reply["forecast"]["value"] == pytest.approx([30] * len(reply["forecast"]["value"]))


@pytest.mark.slow
def test_finer_points_are_aggregated_as_in_training(serve, tmp_path):
    minutes = np.repeat(daily_wave(1500, period=96), 15)
    options = FileOptions(target=("value",), step="15min", aggregate="sum")
    bundle = make_bundle(tmp_path / "m", {"a": Series(hourly(minutes, step=60))}, step="1min", options=options)
    service = serve(bundle)
    assert service.http.get("/models").json()["buffer"] >= 15 * 96
    reply = forecast_of(service, observations("meter", minutes[:-8], step=60))
    assert (reply["method"], reply["step"]) == ("model", "PT15M")
    assert reply["forecast"]["value"] == pytest.approx(15 * daily_wave(24, first=1500, period=96, noise=0), rel=0.05)


def test_daily_points_get_no_hourly_forecast(model, name):
    reply = forecast_of(model, observations(name, daily_wave(100), step=DAY))
    assert (reply["method"], reply["step"]) == ("baseline", "P1D")
    assert "too slowly" in reply["notes"][0]


def test_a_correction_wins_and_changes_the_forecast(model, name):
    points = observations(name, daily_wave(300))
    before = values_of(model, points)
    assert values_of(model, points[::-1] + points) == pytest.approx(before, abs=0)
    assert values_of(model, [points[-1] | {"value": 80}]) != pytest.approx(before)
    assert get(model, "observations", name)["observations"]["value"][-2:] == [points[-2]["value"], 80]


def test_a_value_in_2099_is_rejected_and_touches_nothing(model, name):
    before = forecast_of(model, observations(name, daily_wave(500)))
    reply = model.http.post("/observations", json={"series_id": name, "timestamp": "2099-01-01", "value": 1})
    assert reply.status_code == 422
    assert "ahead of the clock" in reply.json()["rejected"][0]["reason"]
    assert get(model, "forecast", name) == before
    assert len(get(model, "observations", name)["observations"]["value"]) == 500


def test_a_value_in_1970_changes_no_forecast(model, name):
    before = values_of(model, observations(name, daily_wave(300)))
    assert values_of(model, [{"series_id": name, "timestamp": 0, "value": 1e6}]) == pytest.approx(before)


@pytest.mark.parametrize("silent_days", [20, 30])  # over a third of the context, which is eight weeks
def test_a_silence_is_not_bridged_by_a_straight_line(model, name, silent_days):
    resumed = START + (300 + 24 * silent_days) * HOUR
    reply = forecast_of(
        model, observations(name, daily_wave(300) * 9) + observations(name, daily_wave(99), start=resumed)
    )
    assert f"only the 99 steps from {iso(resumed)}" in reply["notes"][0]
    assert reply["forecast"] == forecast_of(model, observations(f"{name}!", daily_wave(99), start=resumed))["forecast"]


@pytest.mark.parametrize("bad", ["NaN", "Infinity", "-1e999", '"41.5"', '"n/a"', "true", "[1]"])
def test_one_bad_value_costs_no_good_point(model, name, bad):
    points = observations(f"{name}-a", range(500)) + observations(f"{name}-b", range(500))
    points[617]["value"] = "BAD"
    body = json.dumps(points).replace('"BAD"', bad)
    reply = model.http.post("/observations", content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()["accepted"]) == (422, 999)
    assert [rejection["index"] for rejection in reply.json()["rejected"]] == [617]
    assert get(model, "observations", f"{name}-b")["observations"]["value"] == [n for n in range(500) if n != 117]


def test_a_null_is_a_missing_reading_and_does_not_move_as_of(model, name):
    points = observations(name, daily_wave(200))
    points[50]["value"] = points[-1]["value"] = None
    reply = forecast_of(model, points)
    assert (reply["as_of"], reply["imputed"]) == (iso(START + 198 * HOUR), 1)


@pytest.mark.parametrize("constant", [0, 7.1, -3e12])
@pytest.mark.parametrize("length", [2, 500])
def test_a_constant_series_gets_that_constant(model, name, constant, length):
    table = forecast_of(model, observations(name, [constant] * length))["forecast"]
    assert {*table["p10"], *table["value"], *table["p90"]} == {constant}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_level_and_scale_cost_no_accuracy(serve, small_bundle, precision):
    service, wave = serve(small_bundle, "--precision", precision), daily_wave(500)
    assert service.http.get("/models").json()["models"][0]["precision"] == precision
    plain = values_of(service, observations("plain", wave))
    assert plain == pytest.approx(daily_wave(24, first=500, noise=0), abs=1)
    for level, scale in ((1e9, 1), (0, 1e-9), (0, 1000)):
        moved = values_of(service, observations(f"{level}-{scale}", level + scale * wave))
        assert (moved - level) / scale == pytest.approx(plain, abs=0.05)


@pytest.mark.parametrize("service_name", ["model", "builtin"])
def test_only_a_series_that_has_gone_negative_is_forecast_negative(request, service_name, name):
    service, wave = request.getfixturevalue(service_name), daily_wave(400, noise=2) - 50
    solar = forecast_of(service, observations(name, np.maximum(wave, 0)), quantiles="0.05")
    assert min(solar["forecast"]["p5"]) == 0
    assert values_of(service, observations(f"{name}!", wave)).min() < -5


@pytest.mark.parametrize("service_name", ["model", "builtin"])
def test_a_counter_keeps_rising_after_a_reset(request, service_name, name):
    readings = 1e6 + np.cumsum(daily_wave(400))
    readings[300:] -= readings[299]
    table = forecast_of(request.getfixturevalue(service_name), observations(name, readings))["forecast"]
    assert np.all(np.diff([readings[-1], *table["p10"]]) >= 0)
    assert table["value"][-1] == pytest.approx(readings[-1] + 24 * 50, rel=0.01)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_built_in_model_follows_a_filling_disk(builtin, name, noise):
    used = 20 + 0.1 * np.arange(300) + np.random.default_rng(0).normal(0, noise, 300)
    assert values_of(builtin, observations(name, used, step=300))[23] == pytest.approx(20 + 0.1 * 323, abs=0.5)


def test_three_points_get_the_baseline_and_a_hundred_the_model(model, name):
    few = forecast_of(model, observations(name, daily_wave(3)))
    assert few["method"] == "baseline"
    needed = int(few["notes"][0].split(" more")[0].split()[-1])
    assert forecast_of(model, observations(name, daily_wave(2 + needed)))["method"] == "baseline"
    assert forecast_of(model, observations(name, daily_wave(3 + needed)))["method"] == "model"
    assert forecast_of(model, observations(name, daily_wave(100)))["method"] == "model"


def test_a_forecast_does_not_depend_on_its_batch_mates(model, name):
    alone = forecast_of(model, observations(name, daily_wave(500)))
    mates = observations(f"{name}-large", 1e6 * daily_wave(500, seed=1)) + observations(f"{name}!", daily_wave(500))
    together = push(model, mates, forecast="true")["forecasts"][1]
    assert together["forecast"]["value"] == pytest.approx(alone["forecast"]["value"], rel=1e-6)


def test_callers_who_hang_up_cost_their_batch_mates_nothing(model, name):
    def hang_up(number):
        body = json.dumps(observations(f"{name}-gone-{number}", daily_wave(100)))
        with socket.create_connection(("127.0.0.1", model.port)) as caller:
            head = (
                f"POST /observations?forecast=true HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            caller.sendall((head + body).encode())

    def stay(number):
        hang_up(number)
        return forecast_of(model, observations(f"{name}-{number}", daily_wave(100)))["series_id"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(stay, range(64))) == [f"{name}-{number}" for number in range(64)]
    assert "Traceback" not in model.log


def test_a_forecast_that_lies_in_the_past_says_so(model, name):
    now = int(datetime.now(UTC).timestamp())
    assert "in the past" in forecast_of(model, observations(name, daily_wave(100)))["notes"][-1]
    assert forecast_of(model, observations(f"{name}!", daily_wave(100), start=now - 100 * HOUR))["notes"] == []


class TestCovariates:
    """Demand that follows the temperature, and drops while the shop is closed."""

    pytestmark = pytest.mark.slow

    @staticmethod
    def columns(count):
        rng = np.random.default_rng(1)
        temperature = np.repeat(rng.normal(15, 5, count // 6 + 1), 6)[:count]
        is_closed = np.repeat(rng.random(count // 12 + 1) < 0.3, 12)[:count]
        return daily_wave(count) + 2 * temperature - 20 * is_closed, temperature, np.where(is_closed, "fermé", "open")

    @pytest.fixture(scope="class")
    @classmethod
    def service(cls, tmp_path_factory):
        folder, (demand, temperature, states) = tmp_path_factory.mktemp("covariates"), cls.columns(4000)
        features = {"temp": hourly(temperature), "state": hourly(list(map(category_code, states)))}
        bundle = make_bundle(
            folder / "demand",
            {"a": Series(hourly(demand), features)},
            options=FileOptions(target=("value",), known=("temp", "state")),
            categories={"state": {category_code(state): state for state in ("fermé", "open")}},
            context=500,  # keeps the network, though the built-in model does as well here
            fit={"max_steps": 100, "validations": 2},
        )
        with Rollcast(folder, bundle) as service:
            yield service

    def history(self, series_id):
        demand, temperature, states = self.columns(500)
        rows = zip(observations(series_id, demand), temperature, states, strict=True)
        return [point | {"features": {"temp": degrees, "state": state}} for point, degrees, state in rows]

    @staticmethod
    def ahead(series_id, **features):
        return [{"series_id": series_id, "timestamp": START + n * HOUR, "features": features} for n in range(500, 524)]

    def test_a_covariate_not_sent_ahead_is_named_and_a_revised_one_counts(self, service, name):
        reply = forecast_of(service, self.history(name))
        assert reply["method"] == "model"
        assert "feature 'temp' is missing for the last 24 of 24 steps ahead" in reply["notes"]
        cold = forecast_of(service, self.ahead(name, temp=10, state="open"))
        assert not [note for note in cold["notes"] if "feature" in note]
        warm = values_of(service, self.ahead(name, temp=20))
        assert np.mean(warm - cold["forecast"]["value"]) == pytest.approx(20, abs=6)
        assert len([v for v in get(service, "observations", name)["observations"]["value"] if v is not None]) == 500

    def test_a_category_counts_however_it_is_spaced_and_composed(self, service, name):
        opened = values_of(service, self.history(name) + self.ahead(name, temp=15, state="open"))
        closed = values_of(service, self.ahead(name, state="fermé"))
        assert np.mean(opened - closed) == pytest.approx(20, abs=6)
        assert values_of(service, self.ahead(name, state=" ferme\u0301 ")) == pytest.approx(closed)

    def test_a_misspelt_feature_or_a_new_category_is_named(self, service, name):
        notes = forecast_of(service, self.history(name) + self.ahead(name, tmep=20, state="flooded"))["notes"]
        assert "features unknown to the model: 'tmep' (it reads 'temp', 'state')" in notes
        assert "feature 'state' holds a category the model has not seen" in notes


def test_the_query_picks_rows_and_quantiles(model, name):
    whole = forecast_of(model, observations(name, daily_wave(200)))["forecast"]
    assert get(model, "forecast", name, horizon="3h")["forecast"] == {key: whole[key][:3] for key in whole}
    between = get(model, "forecast", name, start=whole["timestamp"][2], end=whole["timestamp"][4])["forecast"]
    assert between == {key: whole[key][2:5] for key in whole}
    table = get(model, "forecast", name, quantiles="0.05,0.1,0.2,0.95")["forecast"]
    assert list(table) == ["timestamp", "value", "p5", "p10", "p20", "p95"]
    assert table["p10"] == whole["p10"]
    assert np.all(np.diff([table[key] for key in ("p5", "p10", "p20", "value", "p95")], axis=0) > 0)


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("horizon=25", 422, "beyond the model's reach"),
        ("horizon=0", 422, "beyond the model's reach"),
        ("end=2030-01-01", 422, "beyond the model's reach"),
        ("quantiles=0.99", 422, "0.05 to 0.95"),
        ("quantiles=nan", 422, "0.05 to 0.95"),
        ("horizn=3", 422, "unknown query parameter"),
        ("target=other", 422, "no target"),
        ("model=other", 404, "no model"),
    ],
)
def test_a_bad_query_names_its_cause(model, name, query, status, cause):
    push(model, observations(name, daily_wave(50)))
    reply = model.http.get(f"/forecast/{quote(name, safe='')}?{query}")
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_series_that_cannot_be_forecast_are_listed_beside_those_that_can(builtin, name):
    push(builtin, observations(name, [1, 2, 3]) + observations("lone point", [1]))
    assert builtin.http.get("/forecast/lone point").status_code == 422
    assert builtin.http.get("/forecast/nobody").status_code == 404
    reply = builtin.http.post("/forecast", json={"series_ids": ["nobody", name, "lone point"]}).json()
    assert reply["forecasts"] == [get(builtin, "forecast", name)]
    assert [error["series_id"] for error in reply["errors"]] == ["nobody", "lone point"]
