"""pyproject.toml declares what the source imports, and no more, and each command needs only its own part of that."""

import ast
import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest

from rollcast.cli import main
from rollcast.demo import SAMPLE
from tests.dependencies import BASE, EXTRAS, NOT_FOR_SERVING, PACKAGES, PYPROJECT, ROOT, modules
from tests.series import daily_wave, get, observations, push

IN_EXTRAS = set().union(*EXTRAS.values())
DECLARED = BASE | IN_EXTRAS
# These need no import of ours: redis-py, Granian, torch's exporter and zoneinfo load them.
LOADED_BY_OTHERS = {"hiredis", "uvloop", "onnxscript", "tzdata"}


def third_party_imports():
    names = set()
    for file in (file for package in PACKAGES for file in package.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    own = {package.name for package in PACKAGES}
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - own


def test_what_the_source_imports_is_what_is_declared():
    assert third_party_imports() | LOADED_BY_OTHERS == DECLARED


def test_each_dependency_is_pinned_by_its_version_alone():
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert [pin for pin in pins if "==" not in pin or "/" in pin] == []
    assert DECLARED - modules(pins) == set()


def test_the_import_contract_forbids_what_the_serving_images_leave_out():
    [contract] = [one for one in PYPROJECT["tool"]["importlinter"]["contracts"] if one.get("id") == "serving"]
    assert set(contract["forbidden_modules"]) == NOT_FOR_SERVING <= BASE


def without(names, folder):
    """The environment of a process in which these modules fail to import, as if they were not installed."""
    stubs = folder / "absent"
    stubs.mkdir()
    for name in names:
        (stubs / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    return {"PYTHONPATH": os.pathsep.join([str(stubs), *(str(package.parent) for package in PACKAGES)])}


def rollcast(*arguments, folder, env):
    command = [sys.executable, "-m", "rollcast", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def test_a_bundle_is_served_without_what_the_serving_images_leave_out(serve, small_bundle, store_options, tmp_path):
    service = serve(small_bundle, *store_options, env=without(NOT_FOR_SERVING | IN_EXTRAS, tmp_path))
    push(service, observations("a", daily_wave(600)))
    assert get(service, "forecast", "a")["method"] == "model"
    for path in ("/", "/docs", "/openapi.json", "/metrics", "/models", "/series"):
        assert service.http.get(path).is_success, path


@pytest.mark.parametrize(
    "command",
    [
        "demo",
        "inspect a.csv",
        "push a.csv",
        "forecast a.csv",
        "evaluate a.csv --bundle bundle",
        "train a.csv --out run",
        "tune a.csv --out run",
        "finetune run a.csv --out run",
        "export run --out bundle",
    ],
)
def test_a_command_that_the_serving_images_cannot_run_says_so_in_one_line(command, tmp_path):
    done = rollcast(*command.split(), folder=tmp_path, env=without(NOT_FOR_SERVING | IN_EXTRAS, tmp_path))
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert "which is not installed: use the train image" in line


def test_the_plain_install_forecasts_plots_and_evaluates(small_bundle, tmp_path):
    env = without(IN_EXTRAS, tmp_path)
    shutil.copy(SAMPLE, tmp_path / "a.csv")
    for command in (("forecast", "a.csv", "--plot", "a.png"), ("evaluate", "a.csv", "--bundle", small_bundle)):
        done = rollcast(*command, "--target", "rentals", folder=tmp_path, env=env)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("names", "install"),
    [(NOT_FOR_SERVING, "."), *((names, f"'.[{extra}]'") for extra, names in EXTRAS.items())],
    ids=["plain", *EXTRAS],
)
def test_a_missing_package_is_named_with_the_install_that_brings_it(names, install, monkeypatch, capsys):
    for name in names:
        monkeypatch.setattr("rollcast.cli.commands.rollback.run", Mock(side_effect=ModuleNotFoundError(name=name)))
        assert main(["rollback", "bundle"]) == 2
        said = capsys.readouterr().err
        assert f"needs {name}," in said
        assert said.endswith(f"pip install {install}\n")
