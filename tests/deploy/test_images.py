"""The Dockerfile's own steps, run in a folder that stands for the image's root."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import free_port
from harness.servers import WebServer
from tests.dependencies import BASE, EXTRAS, NOT_FOR_SERVING, modules
from tests.deploy.containers import DOCKERFILE, ROOT, SCRIPTS, instructions, last, replace_all
from tests.series import daily_wave, get, observations, push

TARGETS = ("serve", "gpu", "train")


def copy(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    else:
        shutil.copy(source, destination)


class Build:
    """All stages share the one root, so each step is taken once."""

    def __init__(self, root):
        self.root, self.programs, self._taken = root, root / "opt/venv/bin", set()
        rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
        assert rules[0] == "*"
        for name in (rule[1:] for rule in rules if rule.startswith("!")):
            copy(ROOT / name, root / "context" / name)

    def image(self, target, **variables):
        for _, text in (step for step in instructions(target) if step[1].startswith("--from=")):
            stage, source, destination = text.removeprefix("--from=").split()
            self._stage(stage, variables)
            if source != destination:
                copy(self.root / source[1:], self.root / destination[1:])

    def python(self, script):
        return subprocess.check_output([self.programs / "python", "-I", "-c", script], text=True).split()

    def packages(self):
        return self.python(
            "import importlib.metadata as m; print(*(d.name + '==' + d.version for d in m.distributions()))"
        )

    def _stage(self, stage, variables):
        source = self.root / "src"
        path = os.pathsep.join([str(self.programs), str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "PIP_COMPILE": "0"} | variables
        for keyword, text in instructions(stage):
            if (keyword, text) in self._taken:
                continue
            self._taken.add((keyword, text))
            if keyword == "COPY":
                for name in text.split()[:-1]:
                    copy(self.root / "context" / name, source / Path(name).name)
            elif keyword == "RUN":
                command = replace_all(text, {"/opt": self.root / "opt"})
                subprocess.run(command, shell=True, cwd=source, env=environment, check=True)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return Build(tmp_path_factory.mktemp("image"))


def test_hadolint_finds_no_fault(program):
    subprocess.run([program("hadolint"), DOCKERFILE], check=True)


@pytest.mark.parametrize("target", TARGETS)
def test_no_image_runs_as_root(target):
    assert int(last("USER", target).partition(":")[0]) > 0


def test_the_training_image_has_all_that_a_plain_install_has():
    listed = subprocess.check_output([sys.executable, SCRIPTS / "list-requirements", "train"], cwd=ROOT, text=True)
    assert modules(listed.splitlines()) == BASE | EXTRAS["train"]


@pytest.mark.slow
def test_the_serving_image_has_only_pinned_packages_that_it_needs_and_serves_a_bundle(build, small_bundle, tmp_path):
    build.image("serve")
    pinned = (ROOT / "constraints.txt").read_text().split()
    assert {package.partition("==")[0] for package in set(build.packages()) - set(pinned)} <= {
        "pip",
        "setuptools",
        "rollcast",
    }
    assert not modules(build.packages()) & (NOT_FOR_SERVING | EXTRAS["train"])
    rollcast, port = build.programs / "rollcast", free_port()
    with WebServer([rollcast, "serve", small_bundle, "--port", port], tmp_path, port, "/readyz") as service:
        push(service, observations("a", daily_wave(600)))
        assert get(service, "forecast", "a")["method"] == "model"
        assert service.http.get("/").is_success
        subprocess.run([build.programs / "check-ready"], env=os.environ | {"ROLLCAST_PORT": str(port)}, check=True)
    refused = subprocess.run([rollcast, "push", "a.csv"], cwd=tmp_path, capture_output=True, text=True)
    assert "use the train image" in refused.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or os.uname().machine != "x86_64", reason="the GPU image is for x86-64")
def test_the_gpu_image_has_onnxruntime_gpu_in_place_of_onnxruntime(build):
    build.image("serve")
    [cpu] = [package for package in build.packages() if package.startswith("onnxruntime")]
    build.image("gpu", PIP_NO_DEPS="1")  # without NVIDIA's libraries, which are gigabytes
    assert [package for package in build.packages() if package.startswith("onnxruntime")] == [
        cpu.replace("=", "-gpu=", 1)
    ]
    assert build.python("from rollcast_core.bundle.runtime import is_installed; print(is_installed('cuda'))") == [
        "True"
    ]
