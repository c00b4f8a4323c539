import re
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.processes import wait_for
from harness.prometheus import Prometheus
from harness.servers import Rollcast
from tests.series import HOUR, START, daily_wave, get, observations, push


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("gauges")) as running:
        yield running


def scrape(service, **query):
    """Values by the metric's suffix, the series, then any horizon and quantile."""
    text = service.http.get("/metrics/forecasts", params=query).raise_for_status().text
    return {
        (
            sample.name.removeprefix("rollcast_forecast"),
            *[sample.labels[name] for name in ("series_id", "horizon", "quantile") if name in sample.labels],
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_gauges_are_the_forecast_at_each_horizon(service):
    name = 'disk{path="C:\\\\",note="a\n温度"}'
    push(service, observations(name, daily_wave(200)))
    forecast = get(service, "forecast", name)["forecast"]
    expected = {("_as_of_seconds", name): START + 199 * HOUR}
    for horizon, row in {"4h": 3, "100m": 1, "1d": 23}.items():
        expected["_available", name, horizon] = 1
        for quantile, column in {"0.1": "p10", "0.5": "value", "0.9": "p90"}.items():
            expected["", name, horizon, quantile] = forecast[column][row]
    assert scrape(service, series=name, prefix="disk{", horizon=["4h", "100m", "1d"]) == expected
    assert scrape(service, series=name)["", name, "24h", "0.5"] == forecast["value"][-1]


def test_series_that_cannot_answer_are_marked_and_cost_the_others_nothing(service):
    for name, step in {"hourly": HOUR, "fast": 15, "too slow": 24 * HOUR}.items():
        push(service, observations(f"mixed {name}", daily_wave(100), step=step))
    push(service, observations("mixed one point", [1]))
    gauges = scrape(service, prefix="mixed ", series="mixed unknown", horizon="4h")
    available = {key[1].removeprefix("mixed "): value for key, value in gauges.items() if key[0] == "_available"}
    assert available == {"hourly": 1, "fast": 1, "too slow": 0, "one point": 0, "unknown": 0}
    assert {key[1] for key in gauges if key[0] == ""} == {"mixed hourly", "mixed fast"}


@pytest.mark.parametrize(
    ("query", "advice"),
    [({}, "?series=ID"), ({"series": "a", "horizon": "soon"}, "15min"), ({"series": "a", "horizon": ["1h"] * 9}, "8")],
)
def test_a_bad_scrape_says_what_to_change(service, query, advice):
    reply = service.http.get("/metrics/forecasts", params=query)
    assert (reply.status_code, advice in reply.json()["detail"]) == (422, True), reply.text


def test_a_scrape_is_capped_and_the_service_metrics_name_no_series(service):
    push(service, [point for number in range(1000) for point in observations(f"many-{number}", [1])])
    assert len(scrape(service, prefix="many-")) == 1000
    assert service.http.get("/metrics/forecasts", params={"prefix": "many-", "series": "x"}).status_code == 413
    assert "many-" not in service.http.get("/metrics").text


@pytest.mark.slow
def test_the_guides_configuration_alerts_on_the_disk_that_will_be_full(serve, program, tmp_path):
    program("prometheus")
    service = serve("--horizon", "4h", env={"ROLLCAST_API_KEY": "key"})
    now, falling = int(time.time()), np.linspace(4e9, 0.5e9, 400)
    disks = {"filling": (falling, now), "steady": (np.full(400, 0.5e9), now), "removed": (falling, now - 5 * HOUR)}
    for name, (values, end) in disks.items():
        series_id = f'forecast:disk_free_bytes{{instance="{name}",mountpoint="/"}}'
        push(service, observations(series_id, values, start=end - 399 * 120, step=120))

    guide = (Path(__file__).parents[2] / "docs" / "prometheus.md").read_text()
    guide = guide.replace("127.0.0.1:8000", f"127.0.0.1:{service.port}").replace("/etc/prometheus/", f"{tmp_path}/")
    blocks = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", guide, re.DOTALL)]
    groups = [group for block in blocks for group in block.pop("groups", [])]
    config = {key: value for block in blocks for key, value in block.items()}
    config["global"] = {"evaluation_interval": "200ms"}
    config["scrape_configs"][0]["scrape_interval"] = "1s"
    (tmp_path / "rollcast.key").write_text("key")
    (tmp_path / "rollcast.rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    with Prometheus(tmp_path / "prometheus", config) as prometheus:
        alerts = wait_for(lambda: prometheus.query("ALERTS"))
    assert [(alert["metric"]["alertname"], alert["metric"]["instance"]) for alert in alerts] == [
        ("DiskFullInFourHours", "filling")
    ]
