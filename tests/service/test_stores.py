"""One contract, on the embedded store, on Redis and on a Redis Cluster."""

from contextlib import ExitStack
from urllib.parse import quote

import numpy as np
import pytest

from harness.processes import wait_for
from harness.servers import RedisServer, Rollcast, redis_cluster
from tests.series import HOUR, START, daily_wave, get, iso, observations, push

IDS = ["a/b", "a b", "a%2Fb", "a+b", "{x}y", "{x}z", 'cpu{host="a"}', "温度", "007", "7", "<script>", "a\nb", "é" * 256]
IDS += ["a\0b", "a\0c", "1e3", "1000"]


@pytest.fixture(scope="module", params=["embedded", "redis", pytest.param("cluster", marks=pytest.mark.slow)])
def service(request, small_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with ExitStack() as stack:
        options = ()
        if request.param == "redis":
            options = "--redis", stack.enter_context(RedisServer(folder)).url
        elif request.param == "cluster":
            options = "--redis", stack.enter_context(redis_cluster(folder))[0].url
        yield stack.enter_context(Rollcast(folder, small_bundle, *options))


def buffer(service, series_id):
    return get(service, "observations", series_id)["observations"]


def test_the_501st_point_evicts_the_oldest(service):
    points = observations("ring", range(501))
    push(service, points[:500])
    assert buffer(service, "ring")["value"] == list(range(500))
    push(service, points[500])
    assert buffer(service, "ring") == {
        "timestamp": [iso(point["timestamp"]) for point in points[1:]],
        "value": list(range(1, 501)),
    }


@pytest.mark.parametrize("seed", range(8))
def test_any_order_repetition_or_batching_gives_the_same_buffer(service, seed):
    rng, name = np.random.default_rng(seed), f"shuffled-{seed}"
    count = int(rng.choice([40, 520, 1300]))
    # From nearly in order, which columns take without a rewrite, to wholly shuffled.
    steps = np.concatenate([np.arange(count), rng.integers(count, size=count // 50)])
    steps = steps[np.argsort(steps + rng.normal(0, [0.2, 3, 30, 3000][seed % 4], len(steps)))].tolist()
    points = [
        {"series_id": name, "timestamp": START + step * HOUR, "value": arrival}
        | ({"features": {"n": -arrival, "kind": f"k{arrival % 3}"}} if seed >= 4 else {})
        for arrival, step in enumerate(steps)
    ]
    for batch in np.split(np.array(points), np.sort(rng.integers(len(points), size=25))):
        push(service, batch.tolist())
    newest = sorted({step: arrival for arrival, step in enumerate(steps)}.items())[-500:]
    expected = {"timestamp": [iso(START + step * HOUR) for step, _ in newest], "value": [n for _, n in newest]}
    if seed >= 4:
        expected |= {"n": [-n for _, n in newest], "kind": [f"k{n % 3}" for _, n in newest]}
    assert buffer(service, name) == expected


def test_late_points_and_corrections_land_rightly_at_every_place_in_a_column(service):
    rng, held = np.random.default_rng(0), {}
    for arrival, newest in enumerate(range(400, 2600, 14)):
        steps = {*range(newest - 14 if held else 0, newest, 2), *(newest - rng.integers(1, rng.choice([9, 700]), 3))}
        held |= dict.fromkeys(steps, arrival)
        push(service, [{"series_id": "late", "timestamp": START + int(n) * HOUR, "value": arrival} for n in steps])
        assert buffer(service, "late")["value"] == [held[step] for step in sorted(held)[-500:]]


def test_features_sent_ahead_evict_no_history_and_have_a_limit(service):
    push(service, [point | {"features": {"t": 1}} for point in observations("ahead", range(500))])
    ahead = [{"series_id": "ahead", "timestamp": START + n * HOUR, "features": {"t": 2}} for n in range(500, 1001)]
    reply = service.http.post("/observations", json=ahead).json()
    assert [rejection["index"] for rejection in reply["rejected"]] == [500]
    table = buffer(service, "ahead")
    assert (table["value"], table["t"]) == ([*range(500), *[None] * 500], [1] * 500 + [2] * 500)


def test_odd_ids_stay_unchanged_and_distinct(service):
    push(service, [point for number, name in enumerate(IDS) for point in observations(name, [number] * 3)])
    for number, name in enumerate(IDS):
        reply = get(service, "forecast", name)
        assert (reply["series_id"], reply["forecast"]["value"][0]) == (name, number)
        assert buffer(service, name)["value"] == [number] * 3
        assert name in service.http.get("/series", params={"prefix": name}).json()["series"]
    for name in IDS:
        assert service.http.delete(f"/observations/{quote(name, safe='')}").json() == {"deleted": name}


def test_unlike_series_in_one_batch_each_get_the_forecast_they_get_alone(service):
    kinds = {
        "slow": observations("slow", daily_wave(40), step=24 * HOUR),
        "usual": observations("usual", daily_wave(200)),
        "empty": [{"series_id": "empty", "timestamp": START, "value": None}],
        "short": observations("short", [3, 4]),
        "high": observations("high", 1000 + daily_wave(200)),
    }
    together = push(service, [point for points in kinds.values() for point in points], forecast="true")
    assert [error["series_id"] for error in together["errors"]] == ["empty"]
    assert [one["series_id"] for one in together["forecasts"]] == ["slow", "usual", "short", "high"]
    for one in together["forecasts"]:
        alone = get(service, "forecast", one["series_id"], quantiles="0.9")  # which no cache holds
        assert one.pop("forecast")["p90"] == pytest.approx(alone.pop("forecast")["p90"], abs=0.01)
        assert one == alone


def test_a_forecast_read_right_after_a_write_includes_it(service):
    for point in observations("fresh", daily_wave(60)):
        push(service, point)
        assert get(service, "forecast", "fresh")["as_of"] == iso(point["timestamp"])


def test_a_deleted_series_leaves_no_trace(service):
    push(service, [point | {"features": {"t": 1}} for point in observations("again", [5] * 100)], forecast="true")
    assert service.http.delete("/observations/again").is_success
    assert {service.http.get(f"/{route}/again").status_code for route in ("forecast", "observations", "scores")} == {
        404
    }
    assert service.http.delete("/observations/again").status_code == 404
    push(service, observations("again", [9] * 100))
    assert set(get(service, "forecast", "again")["forecast"]["value"]) == {9}
    assert list(buffer(service, "again")) == ["timestamp", "value"]


def test_series_are_listed_in_order_a_page_at_a_time(service):
    names = [f"page-{number:04}" for number in range(2500)]
    push(service, [point for name in ["pagd", *names, "pagf"] for point in observations(name, [1])])
    listed, after = [], ""
    while after is not None:
        page = service.http.get("/series", params={"prefix": "page-", "after": after, "limit": 700}).json()
        listed, after = listed + page["series"], page["next"]
    assert listed == names


def test_200_changed_series_are_swept_in_4_batches_with_no_request(serve, small_bundle, store_options):
    service = serve(small_bundle, *store_options)
    names = [f"meter-{number}" for number in range(200)]
    push(service, [point for name in names for point in observations(name, daily_wave(100))])
    wait_for(lambda: service.metric("forecasts_total") >= 200)
    assert service.metric("batch_size_count", source="sweep") == 4
    assert service.metric("batch_size_bucket", le="64.0") - service.metric("batch_size_bucket", le="63.0") == 3
    assert service.metric("batch_size_count", source="request") == 0


def test_a_swept_forecast_is_served_without_running_the_model(serve, small_bundle, store_options):
    service = serve(small_bundle, *store_options, "--batch-interval", "0.05")
    for name in ("first", "second"):  # a sweep's forecasts are stored before the next one starts
        done = service.metric("forecasts_total")
        push(service, observations(name, daily_wave(100)))
        wait_for(lambda done=done: service.metric("forecasts_total") > done)
    assert get(service, "forecast", "first")["method"] == "model"
    assert service.metric("forecasts_total") == 2


@pytest.mark.slow
def test_the_buffer_is_lowered_only_on_request(serve, store_options):
    def restarted(*options):
        service = serve(*store_options, *options)
        last = len(sent)
        sent.extend(range(last, last + (10 if last else 800)))
        push(service, observations("s", sent)[last:])
        values = buffer(service, "s")["value"]
        service.stop()
        return values

    sent = []
    assert restarted("--buffer", 700) == sent[-700:]
    assert restarted() == sent[-700:]
    assert restarted("--buffer", 900) == sent[-720:]  # with ten that had not yet gone into the history
    assert restarted("--buffer", 100, "--shrink-buffer") == sent[-100:]
