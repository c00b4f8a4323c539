import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.servers import RedisServer, Rollcast
from rollcast_core.table import Series
from tests.series import daily_wave, hourly, make_bundle

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the command does, and before torch loads


def _lacking(what):
    """CI has everything, so there a lack is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def program():
    """Finds a program that `make test` installs: `program("promtool")`."""
    return lambda name: shutil.which(name) or _lacking(f"{name} on the PATH")


@pytest.fixture(scope="session")
def east_asian_font(program):
    if not subprocess.check_output([program("fc-list"), ":lang=ko:lang=zh-cn"]):
        _lacking("a font for Chinese and Korean, such as Debian's fonts-noto-cjk")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        _lacking(f"the real data sets in {folder}")
    return folder


@pytest.fixture(scope="session")
def small_bundle(tmp_path_factory):
    """The folder of an hourly `auto` bundle named `load`, with a horizon of 24. Copy it before changing it."""
    return make_bundle(tmp_path_factory.mktemp("models") / "load", {"one": Series(hourly(daily_wave(2000)))})


@pytest.fixture
def serve(tmp_path):
    """Starts `rollcast serve` with the given arguments, on the embedded store unless they name Redis.

    The result has `.url`, an httpx client as `.http`, `.metric(name, **labels)` and `.log`.
    """
    with ExitStack() as stack:
        yield lambda *arguments, env=None: stack.enter_context(Rollcast(tmp_path / "service", *arguments, env=env))


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(params=["embedded", "redis"])
def store_options(request):
    return ("--redis", request.getfixturevalue("redis").url) if request.param == "redis" else ()
