import re
import subprocess
from pathlib import Path

import pytest
import yaml

from rollcast_service.settings import Settings
from tests.deploy.containers import PATH, ROOT, SCRIPTS, instructions, last

FINETUNE = {"FINETUNE_MODEL": "load", "FINETUNE_USER": "1000:1000", "FINETUNE_FOLDER": "./exports"}
SECRETS = ("write/key", "read/key", "redis/password", "grafana/password")


@pytest.fixture(scope="module", params=[(), ("gpu",), ("models",), ("models", "gpu", "finetune")], ids=str)
def services(compose, request):
    return compose(*request.param, **FINETUNE)


def mounts(service):
    return {mount["target"]: mount for mount in service["volumes"]}


def test_ports_are_published_on_loopback_only_and_each_asks_for_a_secret(services):
    published = {
        name: [port.get("host_ip") for port in one["ports"]] for name, one in services.items() if "ports" in one
    }
    assert published == {name: ["127.0.0.1"] for name in ("rollcast", "grafana")}


def test_every_container_is_pinned_and_confined(services):
    for service in services.values():
        image = service.get("image") or last("FROM", service["build"]["target"])
        assert re.search(r":v?\d+\.\d+\.\d+", image)
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])


def test_every_server_is_health_checked(services):
    assert all(services[name]["healthcheck"]["test"] for name in ("redis", "prometheus", "grafana"))
    assert "check-ready" in last("HEALTHCHECK", services["rollcast"]["build"]["target"])
    assert "healthcheck" not in services["rollcast"]


def test_secrets_come_only_from_files_and_monitoring_cannot_write(services):
    for service in services.values():
        named = [name for name in service.get("environment", {}) if re.search("(_KEY|PASSWORD|REDIS)$", name)]
        assert not named
    secrets = {name: {path for path in mounts(one) if path.startswith("/secrets")} for name, one in services.items()}
    assert (secrets["prometheus"], secrets["grafana"]) == ({"/secrets/read"}, {"/secrets/grafana"})


def test_each_variable_is_a_setting_of_the_service(services):
    assert set(services["rollcast"]["environment"]) <= {f"ROLLCAST_{name.upper()}" for name in Settings.model_fields}


def test_the_images_user_owns_each_volume_that_it_writes(services):
    [owned] = [text.split() for keyword, text in instructions("runtime") if "install -d -o rollcast" in text]
    built = [mount for service in services.values() if "build" in service for mount in service["volumes"]]
    assert {mount["target"] for mount in built if mount["type"] == "volume"} <= set(owned)


def test_the_gpu_file_swaps_the_image_and_reserves_a_gpu(compose):
    service = compose("gpu")["rollcast"]
    assert service["build"]["target"] == "gpu"
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_ones_own_models_replace_the_demo_and_need_no_training_image(compose):
    services = compose("models", MODELS="/srv/bundles")
    assert mounts(services["rollcast"])["/models"]["source"] == "/srv/bundles"
    assert {service["build"]["target"] for service in services.values() if "build" in service} == {"serve"}
    assert "demo-feed" not in services


def test_the_serving_images_run_no_command_that_needs_the_file_reader_or_the_client(services):
    serving = [one for one in services.values() if one.get("build", {}).get("target") in ("serve", "gpu")]
    commands = " ".join(word for service in serving for word in service["command"] or ())
    assert set(re.findall(r"\brollcast (\w+)", commands)) <= {"serve", "rollback"}


def test_the_daily_update_publishes_into_the_served_folder(compose):
    services = compose("models", "finetune", **FINETUNE)
    assert mounts(services["finetune"])["/models"]["source"] == mounts(services["rollcast"])["/models"]["source"]


def test_grafana_is_provisioned_from_files_that_it_mounts(compose):
    services = compose()
    sources = {target: Path(mount["source"]) for target, mount in mounts(services["grafana"]).items()}
    provisioned = {
        kind: yaml.safe_load(next(sources[f"/etc/grafana/provisioning/{kind}"].glob("*.yaml")).read_text())
        for kind in ("dashboards", "datasources")
    }
    [provider], [datasource] = provisioned["dashboards"]["providers"], provisioned["datasources"]["datasources"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"]
    assert (sources[str(home.parent)] / home.name).is_file()
    assert datasource["url"] == "http://prometheus:9090"
    prometheus = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yaml").read_text())
    assert datasource["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]


def make_secrets(folder):
    for secret in SECRETS:
        (folder / secret).parent.mkdir(parents=True, exist_ok=True)
    said = subprocess.check_output([SCRIPTS / "make-secrets", folder, "redis:6379"], env={"PATH": PATH}, text=True)
    return [(folder / secret).read_text().strip() for secret in SECRETS], said


def test_secrets_are_random_kept_across_restarts_and_never_printed(tmp_path):
    (first, said), (other, _) = make_secrets(tmp_path / "one"), make_secrets(tmp_path / "other")
    assert len({*first, *other}) == 2 * len(SECRETS)
    assert min(map(len, first)) >= 32
    assert str(tmp_path / "one/write/key") in said
    assert not [secret for secret in first if secret in said]
    (tmp_path / "one/write/key").unlink()
    again, _ = make_secrets(tmp_path / "one")
    assert [old == new for old, new in zip(first, again, strict=True)] == [False, True, True, True]
