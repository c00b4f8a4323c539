"""What `docker compose up` starts, short of Grafana, from the same commands and files."""

import json
import math
import os
import re
import subprocess
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
import yaml

from harness.processes import Process, free_port, wait_for
from harness.prometheus import Prometheus
from harness.servers import WebServer
from tests.deploy.containers import ROOT, Container, last
from tests.series import HOUR, START, daily_wave, get, observations, push

pytestmark = pytest.mark.slow

DASHBOARDS = sorted((ROOT / "deploy/grafana/dashboards").glob("*.json"))
GRAFANA_VARIABLES = {"$__rate_interval": "5m", "$__range": "1h"}


def run(container, command=None, **variables):
    environment = os.environ | container.env | variables
    return subprocess.run(command or container.command, cwd=container.root, env=environment).returncode


@pytest.fixture(scope="module")
def stack(compose, program, tmp_path_factory):
    program("prometheus")
    folder, services = tmp_path_factory.mktemp("stack"), compose()
    redis_port, port = free_port(), free_port()
    ports = {"redis:6379": redis_port, "rollcast:8000": port}
    containers = {name: Container(name, service, folder, ports) for name, service in services.items()}
    assert run(containers["init"]) == run(containers["demo-model"]) == 0

    with ExitStack() as running:
        one = containers["redis"]
        store = Process([*one.command, "--bind", "127.0.0.1", "--port", redis_port], one.root / "data", one.env)
        running.enter_context(store)
        check = one.translate(services["redis"]["healthcheck"]["test"][1])
        wait_for(lambda: run(one, ["sh", "-c", check.replace("redis-cli", f"redis-cli -p {redis_port}")]) == 0)

        one = containers["rollcast"]
        service = WebServer(one.command, one.root, port, "/readyz", one.env | {"ROLLCAST_PORT": str(port)})
        running.enter_context(service)
        service.http.headers["Authorization"] = f"Bearer {(one.root / 'secrets/write/key').read_text().strip()}"
        redis_url = (one.root / "secrets/redis/url").read_text().strip()

        one = containers["demo-feed"]
        running.enter_context(Process(one.command, one.root, one.env))

        one = containers["prometheus"]
        options = dict(option.split("=", 1) for option in one.command)
        del options["--storage.tsdb.path"]
        config = yaml.safe_load(one.translate(Path(options.pop("--config.file")).read_text()))
        config["rule_files"] = [one.translate(f"/etc/prometheus/{name}") for name in config["rule_files"]]
        prometheus = running.enter_context(Prometheus(one.root, config, *map("=".join, options.items())))
        yield SimpleNamespace(
            service=service, store=store, redis_url=redis_url, prometheus=prometheus, containers=containers
        )


def test_the_feed_drives_the_demo_model_and_other_series_get_the_built_in_one(stack):
    wait_for(lambda: stack.service.http.get("/forecast/bikes").is_success)
    first = get(stack.service, "forecast", "bikes")
    assert (first["model"], first["method"]) == ("bikes", "model")
    wait_for(lambda: get(stack.service, "forecast", "bikes")["as_of"] > first["as_of"])
    push(stack.service, observations("mine", daily_wave(50), step=60))
    assert get(stack.service, "forecast", "mine")["step"] == "PT1M"
    assert stack.service.http.get("/series", headers={"Authorization": ""}).status_code == 401


def test_redis_needs_its_password_logs_each_write_and_evicts_nothing(stack):
    with redis.Redis.from_url(stack.redis_url, decode_responses=True) as client:
        found = client.config_get("appendonly", "appendfsync", "maxmemory-policy")
    assert found == {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    assert (stack.containers["redis"].root / "data/appendonlydir").is_dir()
    with (
        redis.Redis.from_url(re.sub(":[^:]*@", "", stack.redis_url)) as client,
        pytest.raises(redis.AuthenticationError),
    ):
        client.ping()


def test_a_second_start_trains_nothing(stack):
    container = stack.containers["demo-model"]
    manifest = container.root / "models/bikes/manifest.json"
    written = manifest.stat().st_mtime_ns
    assert run(container) == 0
    assert manifest.stat().st_mtime_ns == written


def queries(path):
    dashboard = json.loads(path.read_text())
    defaults = {
        f"${variable['name']}": variable.get("allValue") or variable["current"]["value"]
        for variable in dashboard["templating"]["list"]
        if "current" in variable
    }
    values = GRAFANA_VARIABLES | defaults
    return [
        re.sub(r"\$\w+", lambda name: values[name[0]], target["expr"])
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]


@pytest.mark.parametrize("dashboard", DASHBOARDS, ids=lambda path: path.stem)
def test_every_query_of_a_dashboard_has_data_under_load(stack, dashboard):
    ids, hours, empty = [f"{dashboard.stem}-{number}" for number in range(20)], count(100), queries(dashboard)
    assert len(empty) >= 10
    push(stack.service, [point for series_id in ids for point in observations(series_id, daily_wave(100))])

    def has_data(query):
        return any(math.isfinite(float(series["value"][1])) for series in stack.prometheus.query(query))

    def load_and_look():
        hour = next(hours)
        value = daily_wave(1, first=hour, seed=hour)
        points = [observations(series_id, value, start=START + hour * HOUR)[0] for series_id in ids]
        push(stack.service, points, forecast=hour % 2)
        get(stack.service, "forecast", ids[0])
        while empty and has_data(empty[0]):
            del empty[0]
        return not empty

    try:
        wait_for(load_and_look, 120)
    except TimeoutError:
        pytest.fail(f"no data for {empty[0]}")


def test_the_alert_rules_are_loaded_and_read_only_metrics_that_exist(stack):
    wait_for(lambda: stack.prometheus.query('up{job="rollcast"} == 1'))
    groups = stack.prometheus.http.get("/api/v1/rules").json()["data"]["groups"]
    rules = " ".join(rule["query"] for group in groups for rule in group["rules"])
    selectors = set(re.findall(r"(?<!:)\brollcast_\w+", rules)) | set(re.findall(r'\{route="[^"]+"\}', rules))
    assert len(selectors) > 10
    get(stack.service, "forecast", "bikes")
    for selector in selectors:
        wait_for(lambda selector=selector: stack.prometheus.query(selector))


def test_another_sites_page_cannot_read_prometheus(stack):
    reply = stack.prometheus.http.get("/api/v1/query?query=up", headers={"Origin": "https://other.example"})
    assert reply.is_success
    assert "access-control-allow-origin" not in reply.headers


def test_the_images_health_check_follows_the_store_and_points_outlive_a_crash(stack):
    def is_healthy():
        command = json.loads(last("HEALTHCHECK", "serve").partition("CMD")[2])
        return run(stack.containers["rollcast"], command, ROLLCAST_PORT=str(stack.service.port)) == 0

    push(stack.service, observations("kept", [1, 2, 3]))
    assert is_healthy()
    stack.store.kill()
    assert not is_healthy()
    stack.store.start()
    wait_for(is_healthy)
    wait_for(lambda: stack.service.http.get("/observations/kept").is_success)
    assert get(stack.service, "observations", "kept")["observations"]["value"] == [1, 2, 3]
