"""What an install puts on a user's machine."""

import os
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from harness.processes import free_port
from harness.servers import WebServer
from tests.dependencies import PACKAGES, ROOT
from tests.series import daily_wave, get, observations, push

pytestmark = pytest.mark.slow

NOTHING_ADDED = {"PYTHONPATH": ""}
USERS_PACKAGES = ("service", "model_training", "onnx_export")


def run(*command, folder):
    return subprocess.check_output(list(map(str, command)), cwd=folder, env=os.environ | NOTHING_ADDED, text=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so it lacks whatever that lacks."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, folder=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def shipped(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {Path(name) for name in archive.namelist()}


@pytest.fixture(scope="module", params=["wheel", "editable"])
def home(request, wheel, tmp_path_factory):
    """An environment with Rollcast installed, and its dependencies lent by this one."""
    home = tmp_path_factory.mktemp(request.param)
    venv.create(home)
    source = [wheel] if request.param == "wheel" else ["--editable", ROOT]
    run(sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-deps", *source, folder=home)
    add_to_path(home, "lent", *site.getsitepackages())
    return home


def add_to_path(home, name, *folders):
    (next(home.glob("lib/*/site-packages")) / f"{name}.pth").write_text("\n".join(map(str, folders)))


def write_users_packages(folder):
    for name in USERS_PACKAGES:
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text("OWNER = 'user'")


def test_every_installed_name_starts_with_rollcast(shipped):
    assert [path for path in shipped if not path.parts[0].startswith("rollcast")] == []


def test_every_file_of_every_package_is_shipped(shipped):
    files = {
        path.relative_to(package.parent)
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    assert {Path("rollcast/py.typed"), Path("rollcast_core/py.typed"), Path("rollcast/sample/bikes.csv")} <= files
    assert files - shipped == set()


def test_it_serves_from_a_folder_that_holds_a_users_own_packages(home, tmp_path):
    write_users_packages(tmp_path)
    port = free_port()
    command = [home / "bin/python", "-m", "rollcast", "serve", "--port", port]
    with WebServer(command, tmp_path, port, "/readyz", NOTHING_ADDED) as service:
        push(service, observations("a", daily_wave(60)))
        assert get(service, "forecast", "a")["forecast"]["value"]
        assert service.http.get("/").is_success


def test_it_hides_none_of_a_users_packages_that_come_later_on_the_path(home, tmp_path):
    write_users_packages(tmp_path)
    add_to_path(home, "users", tmp_path)
    for name in USERS_PACKAGES:
        assert run(home / "bin/python", "-c", f"import {name}; print({name}.OWNER)", folder=home) == "user\n"
