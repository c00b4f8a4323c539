"""The history, as callers see it."""

import io

import numpy as np
import pandas as pd
import pytest

from harness.servers import RedisServer, Rollcast
from rollcast import Client
from rollcast.cli import main
from tests.series import HOUR, START, daily_wave, get, iso, observations, push

DAY = 24 * HOUR


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def service(redis, small_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (routes := folder / "routes.toml").write_text('"load*" = "load"\n["kwh*"]\nkind = "amount"\nstep = "1d"\n')
    with Rollcast(folder, small_bundle, "--redis", redis.url, "--routes", routes) as server:
        yield server


def weekly(count, step):
    times = START + step * np.arange(count)
    weekend = np.where((times // DAY + 3) % 7 >= 5, 0.5, 1)
    return (100 + 60 * np.sin(2 * np.pi * times / DAY)) * weekend + np.random.default_rng(0).normal(0, 3, count)


def send(service, series_id, values, step=HOUR, start=START):
    with Client(service.url) as client:
        return client.push_many(observations(series_id, values, step=step, start=start))


def test_a_backfill_is_kept_with_its_features_and_sending_it_again_changes_nothing(service):
    values = daily_wave(5000)
    points = [
        point | {"features": {"heat": -point["value"], "mode": f"m{number // 24 % 3}"}}
        for number, point in enumerate(observations("backfill", values))
    ]
    assert push(service, points) == {"accepted": 5000, "rejected": []}
    reply = get(service, "history", "backfill")
    assert push(service, points) == {"accepted": 5000, "rejected": []}
    assert get(service, "history", "backfill") == reply

    assert get(service, "observations", "backfill")["observations"]["value"] == values[-500:].tolist()
    assert reply["history"]["timestamp"][:2] == [iso(START), iso(START + DAY)]
    assert reply["history"]["value"][-1344:] == pytest.approx(values[-1344:], abs=1e-3)
    days = get(service, "history", "backfill", step="1d", start=iso(START + DAY), end=iso(START + 3 * DAY))["history"]
    means = values[24:96].reshape(3, 24).mean(axis=1)
    assert days == {
        "timestamp": [iso(START + day * DAY) for day in (1, 2, 3)],
        "value": pytest.approx(means, abs=1e-3),
        "heat": pytest.approx(-means, abs=1e-3),
        "mode": ["m1", "m2", "m0"],
    }


def test_points_that_cannot_be_kept_are_counted(service):
    send(service, "old", daily_wave(1200 * 24), start=START - 1200 * DAY)
    before, counted = get(service, "history", "old"), service.metric("points_too_old_total")
    points = [{"series_id": "old", "timestamp": START - day * DAY + HOUR, "value": 1} for day in (5000, 400)]
    assert push(service, points) == {"accepted": 0, "rejected": [], "too_old": 2}
    assert get(service, "history", "old") == before
    assert service.metric("points_too_old_total") == counted + 2


def test_points_behind_a_buffer_that_is_stamped_ahead_are_kept(service):
    push(service, observations("skewed", [1] * 500, start=START + 7 * HOUR, step=15))
    assert push(service, observations("skewed", [2] * 100, step=15))["accepted"] == 100
    assert get(service, "history", "skewed", step="1h")["history"]["value"] == [2, 1, 1, 1]


def test_a_burst_erases_no_history_and_the_model_reads_on(service):
    values = daily_wave(504 + 24)
    push(service, observations("load-burst", values[:504]))
    push(service, observations("load-burst", [values[503]] * 700, start=START + 503 * HOUR + 1, step=1))
    assert get(service, "history", "load-burst", step="1h")["history"]["value"] == pytest.approx(values[:504], abs=1e-3)
    reply = get(service, "forecast", "load-burst")
    assert (reply["method"], reply["as_of"]) == ("model", iso(START + 503 * HOUR))
    assert np.abs(reply["forecast"]["value"] - values[504:]).mean() < 1


def test_a_request_may_reach_further_than_usual_and_past_2000_steps_gets_a_coarser_one(service):
    values = weekly(15 * 5760, 15)
    known = 13 * 5760 + 5000  # a Sunday evening
    send(service, "rate", values[:known], step=15)
    assert len(get(service, "forecast", "rate")["forecast"]["value"]) == 24

    reply = get(service, "forecast", "rate", horizon="4h")
    actual, last_week = values[known : known + 960], values[known - 7 * 5760 :][:960]
    assert reply["step"] == "PT15S"
    assert np.abs(reply["forecast"]["value"] - actual).mean() < np.abs(last_week - actual).mean()
    gauges = service.http.get("/metrics/forecasts", params={"series": "rate", "horizon": "4h"}).text
    assert f'quantile="0.5",series_id="rate"}} {reply["forecast"]["value"][-1]}' in gauges

    reply = get(service, "forecast", "rate", horizon="24h")
    assert (reply["step"], len(reply["forecast"]["value"])) == ("PT1M", 1440)
    assert "5,760 steps of 15s are too many: forecast at 1min" in reply["notes"]
    end = iso(START + 15 * DAY)
    assert get(service, "forecast", "rate", end=end)["forecast"]["timestamp"][-1] == end
    assert service.http.get("/forecast/rate?horizon=100y").status_code == 422
    assert service.http.get("/history/rate?step=999999999y").status_code == 422


@pytest.mark.parametrize(
    ("name", "step", "days", "options", "query"),
    [
        ("fast", 60, 23, ["--horizon", "4h"], {"horizon": "4h"}),
        ("meter", 900, 70, [], {}),
        ("kwh", 900, 200, ["--kind", "amount", "--step", "1d"], {}),
    ],
)
def test_a_file_gets_the_forecast_that_the_service_gives_once_it_is_pushed(
    service, tmp_path, capsysbinary, name, step, days, options, query
):
    values = weekly(days * DAY // step, step)
    times = pd.to_datetime(START + step * np.arange(len(values)), unit="s", utc=True)
    pd.DataFrame({"time": times, name: values}).to_csv(file := tmp_path / "feed.csv", index=False)
    main(["forecast", str(file), *options])
    offline = pd.read_csv(io.BytesIO(capsysbinary.readouterr().out))
    main(["push", str(file), "--url", service.url])
    served = get(service, "forecast", name, **query)["forecast"]
    assert served["timestamp"] == offline["timestamp"].tolist()
    for column in ("value", "p10", "p90"):
        assert served[column] == pytest.approx(offline[column].tolist(), rel=1e-3)
    main(["push", str(file), "--url", service.url])
    assert b"too old" not in capsysbinary.readouterr().out
    with Client(service.url) as client:
        assert len(client.history(name, step="1d")) == days


def test_space_follows_content(service, redis):
    def room(series_id):
        get(service, "scores", series_id)
        return sum(redis.client.memory_usage(key, samples=0) for key in redis.client.keys(f"*{series_id}"))

    send(service, "room-3", daily_wave(3))
    assert 0 < room("room-3") < 2 * 1024
    send(service, "room-hourly", daily_wave(1100 * 24, noise=3), start=START - 1100 * DAY)
    send(service, "room-hourly", daily_wave(70, noise=3))
    assert room("room-hourly") < 20 * 1024
    send(service, "room-15s", daily_wave(1100 * 8, noise=3), step=3 * HOUR, start=START - 1140 * DAY)
    send(service, "room-15s", daily_wave(24 * 288, noise=3), step=300, start=START - 40 * DAY)
    send(service, "room-15s", daily_wave(16 * 5760, noise=3, period=5760), step=15, start=START - 16 * DAY)
    send(service, "room-15s", daily_wave(70, noise=3), step=15)
    assert room("room-15s") < 32 * 1024


def test_a_buffer_that_has_grown_is_filled_by_sending_again(serve):
    points = observations("s", daily_wave(2000, period=1440), step=60)
    first = serve()
    push(first, points)
    first.stop()
    second = serve("--buffer", 1500)
    assert push(second, points) == {"accepted": 2000, "rejected": []}
    assert len(get(second, "observations", "s")["observations"]["value"]) == 1500
    total = sum(point["value"] for point in points[:1440])
    assert get(second, "history", "s", step="1d")["history"]["value"][0] == pytest.approx(total / 1440, abs=1e-3)


def test_the_calls_of_a_write_do_not_grow_with_its_mix_of_features(serve, tmp_path):
    rng, names = np.random.default_rng(0), list("abcdefghijkl")
    with RedisServer(tmp_path / "own") as redis:
        service = serve("--redis", redis.url, "--batch-interval", 1000)

        def calls_for(prefix, choose):
            points = [
                {"series_id": f"{prefix}-{n}", "timestamp": START, "value": 1, "features": dict.fromkeys(choose(), 2)}
                for n in range(2000)
            ]
            redis.client.config_resetstat()
            assert push(service, points)["accepted"] == 2000
            stats = redis.client.info("commandstats")
            assert list(get(service, "observations", f"{prefix}-7")["observations"])[2:] == sorted(
                points[7]["features"]
            )
            return stats["cmdstat_evalsha"]["calls"] + stats["cmdstat_mget"]["calls"]

        alike = calls_for("alike", lambda: names[:6])
        assert calls_for("mixed", lambda: rng.choice(names, 6, replace=False).tolist()) < 2 * alike < 400
