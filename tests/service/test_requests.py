"""Every route reads its query, and refuses a request, in the same way."""

import time

import pytest

from harness.servers import Rollcast
from rollcast_service.api.routes import API
from tests.series import START, daily_wave, get, observations, push

ROUTES = [(endpoint.method, endpoint.path.replace("{series_id}", "a")) for endpoint in API]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("requests"), "--horizon", 168) as running:
        push(running, observations("a", daily_wave(100)))
        yield running


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_an_unknown_query_parameter_is_refused_by_name(service, method, path):
    reply = service.http.request(method, f"{path}?horizn=2")
    assert reply.status_code == 422
    assert "'horizn'" in reply.json()["detail"]


@pytest.mark.parametrize("path", sorted({path for _, path in ROUTES} | {"/", "/docs"}))
def test_a_wrong_method_is_a_405(service, path):
    reply = service.http.put(path)
    assert (reply.status_code, "method not allowed" in reply.json()["detail"]) == (405, True)
    assert reply.headers["Allow"]


def test_an_unknown_path_is_a_404_in_the_usual_form(service):
    reply = service.http.get("/forecasts/a")
    assert (reply.status_code, "/docs" in reply.json()["detail"]) == (404, True)


def test_repeated_quantiles_all_count(service):
    repeated = get(service, "forecast", "a", quantiles=["0.05", "0.95"])
    assert {"p5", "p95"} <= repeated["forecast"].keys()
    assert repeated == get(service, "forecast", "a", quantiles="0.05,0.95")


def test_two_values_for_a_single_parameter_are_refused(service):
    reply = service.http.get("/forecast/a?horizon=2&horizon=3")
    assert (reply.status_code, "horizon" in reply.json()["detail"]) == (422, True)


@pytest.mark.parametrize(("body", "status"), [([], 200), ({}, 422)])
def test_a_push_that_stores_nothing_has_no_forecasts(service, body, status):
    reply = service.http.post("/observations?forecast=true", json=body)
    assert (reply.status_code, reply.json()["forecasts"]) == (status, [])


def test_a_bad_query_stores_nothing(service):
    assert service.http.post("/observations?forecast=true&quantiles=2", json=observations("b", [1])).status_code == 422
    assert service.http.get("/observations/b").status_code == 404


@pytest.mark.parametrize("first", [0, "1700-01-02T00:00:00Z"])
def test_a_series_whose_forecast_would_end_past_any_date_fails_alone(service, first):
    odd = f"odd {first}"
    points = [{"series_id": odd, "timestamp": stamp, "value": 1} for stamp in (first, int(time.time()))]
    pushed = push(service, [*points, {"series_id": "a", "timestamp": START, "value": 50}], forecast=True)
    for reply in (pushed, service.http.post("/forecast", json={"series_ids": [odd, "a"]}).json()):
        assert [forecast["series_id"] for forecast in reply["forecasts"]] == ["a"]
        assert [(error["series_id"], "timestamps" in error["reason"]) for error in reply["errors"]] == [(odd, True)]
    assert service.http.get(f"/forecast/{odd}").status_code == 422
    assert service.http.get("/metrics/forecasts", params={"series": [odd, "a"]}).status_code == 200
    assert "Traceback" not in service.log
