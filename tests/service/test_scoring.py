from contextlib import ExitStack

import numpy as np
import pytest

from harness.processes import wait_for
from harness.servers import FSYNC_ALWAYS, RedisServer, Rollcast
from tests.series import HOUR, START, daily_wave, get, iso, observations, push

HORIZON, SEASON, HISTORY = 6, 24, 200
TOTALS = ("scored_steps", "in_band_steps", "absolute_error", "naive_absolute_error")


@pytest.fixture(scope="module", params=["embedded", "redis"])
def service(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    with ExitStack() as stack:
        store = ("--redis", stack.enter_context(RedisServer(folder)).url) if request.param == "redis" else ()
        yield stack.enter_context(Rollcast(folder, "--horizon", HORIZON, *store))


def send(service, series_id, values, first):
    push(service, observations(series_id, values, start=START + first * HOUR))
    return saved_forecast(service, series_id)


def saved_forecast(service, series_id):
    """Forecasts and their scores are saved behind the reply, so this waits until the cache answers."""
    get(service, "forecast", series_id)

    def from_the_cache():
        computed = service.metric("forecasts_total")
        reply = get(service, "forecast", series_id)
        return service.metric("forecasts_total") == computed and reply["forecast"]

    return wait_for(from_the_cache)


def by_hand(values, issued):
    """`issued` holds forecasts by the index of their first step. Each is scored to its end, then the newest follows."""
    scored = in_band = error = naive_error = 0
    first = min(issued)
    while first < len(values):
        forecast = issued[first]
        for lead, actual in enumerate(values[first : first + HORIZON]):
            scored += 1
            in_band += forecast["p10"][lead] <= actual <= forecast["p90"][lead]
            error += abs(actual - forecast["value"][lead])
            naive_error += abs(actual - values[first + lead - SEASON])
        first = min((later for later in issued if later >= first + HORIZON), default=len(values))
    return scored, in_band, error, naive_error


def totals(service):
    return np.array([service.metric(f"{name}_total", model="builtin") for name in TOTALS])


def ranked(service, ranking):
    return {one["series_id"]: one["score"] for one in service.http.get("/scores", params={"ranking": ranking}).json()}


@pytest.mark.parametrize("burst", [1, 4, 9])
def test_scores_and_model_totals_match_a_computation_by_hand(service, burst):
    name, values, before = f"burst-{burst}", daily_wave(HISTORY + 16, noise=2, seed=burst), totals(service)
    issued = {HISTORY: send(service, name, values[:HISTORY], 0)}
    for first in range(HISTORY, len(values), burst):
        issued[min(first + burst, len(values))] = send(service, name, values[first : first + burst], first)

    scored, in_band, error, naive_error = by_hand(values, issued)
    assert scored == {1: 16, 4: 12, 9: 12}[burst]
    scores = get(service, "scores", name)
    assert (scores["scored"], scores["leads"], scores["model"]) == (scored, [1, HORIZON], "builtin")
    assert [scores[key] for key in ("mae", "seasonal_naive_mae", "skill", "coverage")] == pytest.approx(
        [error / scored, naive_error / scored, 1 - error / naive_error, in_band / scored], rel=1e-5
    )
    wait_for(lambda: totals(service)[0] - before[0] >= scored)
    added, usual_change = totals(service) - before, np.abs(values[SEASON:] - values[:-SEASON]).mean()
    assert added[:2].tolist() == [scored, in_band]
    assert added[2:] == pytest.approx([error / usual_change, naive_error / usual_change], rel=0.2)


def test_a_large_series_weighs_no_more_in_the_totals_than_a_small_one(service):
    added = []
    for scale in (1e-3, 1e9):
        values, before = scale * daily_wave(HISTORY + HORIZON), totals(service)
        send(service, f"scale-{scale}", values[:HISTORY], 0)
        send(service, f"scale-{scale}", values[HISTORY:], HISTORY)
        wait_for(lambda before=before: totals(service)[0] - before[0] == HORIZON)
        added.append(totals(service) - before)
    assert added[0] == pytest.approx(added[1], rel=1e-3)


@pytest.mark.parametrize("is_corrected", [True, False])
def test_an_absurd_value_spoils_no_score(service, is_corrected):
    name, values, before = f"absurd-{is_corrected}", daily_wave(HISTORY + SEASON + 3), totals(service)
    send(service, name, values[:HISTORY], 0)
    send(service, name, [3.4e38], HISTORY)
    for first in range(HISTORY if is_corrected else HISTORY + 1, len(values)):
        send(service, name, values[first : first + 1], first)
    scores = get(service, "scores", name)
    assert scores["scored"] == SEASON + 2 + is_corrected
    assert max(scores["mae"], scores["seasonal_naive_mae"]) < 0.5
    assert (totals(service) - before).max() < 2 * scores["scored"]


def test_scores_outlast_a_service_that_does_not_score(serve, store_options):
    values, scoring = daily_wave(HISTORY + 5), serve("--horizon", HORIZON, *store_options, "--batch-interval", 1000)
    send(scoring, "s", values[:HISTORY], 0)
    send(scoring, "s", values[HISTORY:-1], HISTORY)
    send(serve("--no-scoring", *store_options), "s", values[-1:], len(values) - 1)
    assert get(scoring, "scores", "s")["scored"] == 5


def test_a_restart_of_redis_counts_no_step_twice(serve, tmp_path):
    with RedisServer(tmp_path / "redis", *FSYNC_ALWAYS) as redis:
        service, values = serve("--redis", redis.url), daily_wave(HISTORY + 11)
        send(service, "s", values[:HISTORY], 0)
        for first in range(HISTORY, len(values) - 1):
            send(service, "s", values[first : first + 1], first)
        redis.kill()
        redis.start()
        wait_for(service.is_ready)
        send(service, "s", values[-1:], len(values) - 1)
        assert get(service, "scores", "s")["scored"] == service.metric("scored_steps_total") == 11


def test_history_alone_is_not_scored(service):
    send(service, "new", daily_wave(HISTORY), 0)
    scores = get(service, "scores", "new")
    assert (scores["scored"], scores["mae"], scores["skill"], scores["anomalous"]) == (0, None, None, False)
    assert service.http.get("/scores/never-sent").status_code == 404


def test_scoring_starts_when_seasonal_naive_has_a_reading_to_repeat(service):
    values = daily_wave(SEASON + 2)
    send(service, "young", values[: SEASON - 3], 0)
    send(service, "young", values[SEASON - 3 :], SEASON - 3)
    scores = get(service, "scores", "young")
    assert (scores["scored"], scores["seasonal_naive_mae"]) == (2, pytest.approx(abs(values[-2:] - values[:2]).mean()))


def test_resent_and_corrected_points_are_not_counted_twice(service):
    values = daily_wave(HISTORY + 4)
    send(service, "resent", values[:HISTORY], 0)
    send(service, "resent", values[HISTORY:], HISTORY)
    once, counted = get(service, "scores", "resent"), totals(service)
    assert once["scored"] == 4

    send(service, "resent", values[-2:], len(values) - 2)
    send(service, "resent", values, 0)
    assert get(service, "scores", "resent") == once
    send(service, "resent", values[-1:] + 0.1, len(values) - 1)
    assert get(service, "scores", "resent")["scored"] == 4
    assert totals(service).tolist() == counted.tolist()


def test_a_missing_reading_is_not_scored(service):
    values = daily_wave(HISTORY + 3)
    forecast = send(service, "gap", values[:HISTORY], 0)
    push(service, [{"series_id": "gap", "timestamp": START + HISTORY * HOUR, "value": None}])
    send(service, "gap", values[-1:], HISTORY + 2)
    scores = get(service, "scores", "gap")
    assert (scores["scored"], scores["mae"]) == (1, pytest.approx(abs(values[-1] - forecast["value"][2]), rel=1e-4))


def test_a_point_far_outside_its_band_is_anomalous_until_a_usual_one_follows(service):
    values, anomalies = daily_wave(HISTORY + 2), service.metric("anomalies_total")
    forecast = send(service, "spike", values[:HISTORY], 0)
    low, median, high = (forecast[column][0] for column in ("p10", "value", "p90"))
    edge = max(high - median, median - low)

    send(service, "spike", [median + 3.9 * edge], HISTORY)
    assert not get(service, "scores", "spike")["anomalous"]
    for distance in (4.1, 30):  # corrections of that point, which make one anomaly
        send(service, "spike", [median - distance * edge], HISTORY)
        scores = get(service, "scores", "spike")
        assert scores["anomalous"]
        assert scores["expected"].pop("timestamp") == iso(START + HISTORY * HOUR)
        assert scores["expected"] == pytest.approx({"value": median, "p10": low, "p90": high, "distance": distance})
        assert ranked(service, "anomalous")["spike"] == pytest.approx(distance)
    assert service.metric("anomalies_total") == anomalies + 1

    following = get(service, "forecast", "spike")["forecast"]["value"][0]
    send(service, "spike", [following], HISTORY + 1)
    assert not get(service, "scores", "spike")["anomalous"]
    assert "spike" not in ranked(service, "anomalous")


def test_the_worst_series_lead_the_ranking_and_a_deleted_one_leaves_no_score(service):
    values = daily_wave(HISTORY + HORIZON)
    for name, noise in (("as forecast", 0), ("as yesterday", 1)):
        forecast = send(service, name, values[:HISTORY], 0)
        yesterday = values[HISTORY - SEASON :][:HORIZON] + 0.001
        send(service, name, yesterday if noise else np.add(forecast["value"], 0.001), HISTORY)
    worst = ranked(service, "worst")
    assert next(iter(worst)) == "as yesterday"
    assert worst["as forecast"] == pytest.approx(1 - get(service, "scores", "as forecast")["skill"])

    service.http.delete("/observations/as yesterday").raise_for_status()
    assert "as yesterday" not in ranked(service, "worst")
    send(service, "as yesterday", values, 0)
    assert get(service, "scores", "as yesterday")["scored"] == 0


@pytest.mark.slow
def test_the_sweep_scores_series_that_nobody_asks_about_once_across_replicas(serve, redis):
    replicas = [serve("--redis", redis.url, "--batch-interval", 0.05) for _ in range(2)]
    ids, values = [f"s{number}" for number in range(20)], daily_wave(HISTORY + 3)

    def total(name):
        return sum(replica.metric(name) for replica in replicas)

    push(replicas[0], [point for name in ids for point in observations(name, values[:HISTORY])])
    wait_for(lambda: total("forecasts_total") >= len(ids))
    for name in ids:
        send(replicas[0], name, values[:1], 0)
    for replica in replicas:
        push(replica, [point for name in ids for point in observations(name, values)])
    wait_for(lambda: total("scored_steps_total") >= 3 * len(ids))
    assert {get(replica, "scores", name)["scored"] for replica in replicas for name in ids} == {3}
    assert total("scored_steps_total") == 3 * len(ids)


def test_scores_outlast_a_restart_of_redis_and_the_forecast_is_computed_again(serve, tmp_path):
    with RedisServer(tmp_path / "logged", *FSYNC_ALWAYS) as redis:
        service, values = serve("--redis", redis.url), daily_wave(HISTORY + 4)
        send(service, "a", values[:HISTORY], 0)
        forecast = send(service, "a", values[HISTORY:], HISTORY)
        scores, computed = get(service, "scores", "a"), service.metric("forecasts_total")
        redis.kill()
        redis.start()
        wait_for(service.is_ready)
        assert get(service, "forecast", "a")["forecast"] == forecast
        assert service.metric("forecasts_total") > computed
        assert get(service, "scores", "a") == scores
        assert scores["scored"] == 4


def test_a_step_of_finer_points_is_scored_once_it_is_whole(serve):
    service = serve("--step", "1h", "--aggregate", "sum")
    quarters, first = np.repeat(daily_wave(102), 4), 400

    def scored_after(start, end):
        push(service, observations("a", quarters[start:end], start=START + start * 900, step=900))
        saved_forecast(service, "a")
        return get(service, "scores", "a")

    scored_after(0, first)
    expected = get(service, "forecast", "a")["forecast"]["value"][0]
    half = scored_after(first, first + 2)
    assert (half["scored"], half["anomalous"]) == (0, False)
    whole = scored_after(first + 2, first + 5)
    assert (whole["scored"], whole["mae"]) == (1, pytest.approx(abs(4 * quarters[first] - expected), rel=1e-3))


def test_scoring_can_be_switched_off(serve):
    service = serve("--no-scoring")
    values = daily_wave(HISTORY + 3)
    send(service, "a", values[:HISTORY], 0)
    send(service, "a", values[HISTORY:], HISTORY)
    assert "--no-scoring" in service.http.get("/scores/a").json()["detail"]
    assert service.metric("scored_steps_total") == 0
