import os
import re
import subprocess

import kubernetes_validate
import pytest
import yaml

from rollcast.cli.arguments import build_parser
from rollcast_service.settings import Settings
from tests.deploy.containers import ROOT

FOLDER = ROOT / "deploy" / "kubernetes"


@pytest.fixture(scope="module", params=["base", "models", "gpu"])
def overlay(request):
    return request.param


@pytest.fixture(scope="module")
def resources(overlay, program, tmp_path_factory):
    """By kind and name. Past the base, they are built through the kustomization that the docs show."""
    folder = tmp_path_factory.mktemp("kustomize")
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    own = {"resources": ["../base"]} if overlay == "base" else yaml.safe_load(example.replace("models", overlay))
    own["resources"] = [os.path.relpath(FOLDER / "mine" / path, folder) for path in own["resources"]]
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(own))
    built = yaml.safe_load_all(subprocess.check_output([program("kustomize"), "build", folder]))
    return {(resource["kind"], resource["metadata"]["name"]): resource for resource in built}


def pods(resources):
    specs = (resource.get("spec", {}) for resource in resources.values())
    templates = (spec.get("jobTemplate", {}).get("spec", spec).get("template") for spec in specs)
    return {template["spec"]["containers"][0]["name"]: template for template in templates if template}


def container(resources, name):
    return pods(resources)[name]["spec"]["containers"][0]


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], text)


def environment(resources, name):
    """As the kubelet makes it: a variable can refer only to those before it. A secret's value is its key's name."""
    variables, one = {}, container(resources, name)
    for source in one.get("envFrom", ()):
        variables |= resources["ConfigMap", source["configMapRef"]["name"]]["data"]
    for entry in one["env"]:
        variables[entry["name"]] = expand(entry.get("value") or entry["valueFrom"]["secretKeyRef"]["key"], variables)
    return variables


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_schemas(resources, version):
    for resource in resources.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version


def test_every_pod_is_confined_bounded_and_finds_its_volumes(resources):
    for pod in pods(resources).values():
        [one], volumes = pod["spec"]["containers"], pod["spec"]["volumes"]
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert one["securityContext"]["readOnlyRootFilesystem"]
        assert one["resources"]["requests"].keys() >= {"cpu", "memory"}
        assert one["resources"]["limits"]["memory"]
        for volume in volumes:
            if "configMap" in volume:
                assert ("ConfigMap", volume["configMap"]["name"]) in resources
            if "persistentVolumeClaim" in volume:
                assert ("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]) in resources


def test_every_selector_finds_a_pod(resources):
    labels = [pod["metadata"]["labels"] for pod in pods(resources).values() if "labels" in pod.get("metadata", {})]
    for resource in resources.values():
        spec = resource.get("spec", {})
        if selector := spec.get("selector") or spec.get("podSelector"):
            assert selector.get("matchLabels", selector) in labels


def test_the_service_accepts_its_environment_and_is_pointed_at_redis(resources, monkeypatch):
    assert pods(resources)["rollcast"]["spec"]["enableServiceLinks"] is False
    for name, value in environment(resources, "rollcast").items():
        monkeypatch.setenv(name, value)
    settings = Settings()
    assert (settings.api_key.get_secret_value(), settings.read_key.get_secret_value()) == ("api-key", "read-key")
    password, host, port = re.fullmatch(r"redis://:(.+)@(.+):(\d+)", settings.redis.get_secret_value()).groups()
    assert resources["Service", host]["spec"]["ports"][0]["port"] == int(port)
    command = expand(" ".join(container(resources, "redis")["command"]), environment(resources, "redis"))
    assert f"--requirepass {password} " in command


def test_a_lost_store_takes_a_replica_out_of_service_and_does_not_restart_it(resources):
    one = container(resources, "rollcast")
    paths = [one[f"{probe}Probe"]["httpGet"]["path"] for probe in ("startup", "liveness", "readiness")]
    assert paths == ["/healthz", "/healthz", "/readyz"]


def test_the_autoscaler_alone_sets_the_replicas(resources):
    target = resources["HorizontalPodAutoscaler", "rollcast"]["spec"]["scaleTargetRef"]
    assert "replicas" not in resources[target["kind"], target["name"]]["spec"]


def test_only_the_gpu_overlay_takes_a_gpu_and_its_image(resources, overlay):
    one = container(resources, "rollcast")
    assert ("nvidia.com/gpu" in one["resources"]["limits"]) == ("gpu" in one["image"]) == (overlay == "gpu")


def test_redis_is_the_one_that_compose_runs(resources, compose):
    assert container(resources, "redis")["image"] == compose()["redis"]["image"]


@pytest.mark.parametrize("overlay", ["models", "gpu"], indirect=True)
def test_the_daily_update_publishes_into_the_served_folder(resources):
    variables = environment(resources, "finetune")
    _, *arguments = (expand(word, variables) for word in container(resources, "finetune")["command"])
    parsed = build_parser().parse_args(arguments)
    assert (parsed.command, parsed.out) == ("finetune", parsed.run)
    assert str(parsed.publish.parent) == environment(resources, "rollcast")["ROLLCAST_PATH"]
