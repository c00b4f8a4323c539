import os
import shutil
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.servers import RedisServer, Rollcast
from rollcast_core.table import Series
from tests import real_data
from tests.series import daily_wave, hourly, make_bundle

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the command does, and before torch loads

_NO_REAL_DATA = f"needs the real data sets in {real_data.FOLDER}"
_VALKEY = Path(__file__).parents[1] / ".tools/valkey/bin"


def pytest_terminal_summary(terminalreporter):
    """Says what was skipped and why, so that a pass is not taken for more than it is."""
    skipped = defaultdict(Counter)
    for report in terminalreporter.stats.get("skipped", ()):
        _, _, reason = report.longrepr
        skipped[reason.removeprefix("Skipped: ")][report.fspath] += 1
    if not skipped:
        return
    terminalreporter.section("skipped tests")
    for reason, counts in skipped.items():
        terminalreporter.line(reason)
        for file, count in sorted(counts.items()):
            terminalreporter.line(f"  {file}: {count}")
    if _NO_REAL_DATA in skipped:
        terminalreporter.line("\nThose data sets are public, and are not part of Rollcast. The tests read copies, some")
        terminalreporter.line("of them cut or reshaped, of files in these GitHub repositories:")
        for origin, names in real_data.ORIGINS.items():
            terminalreporter.line(f"  {origin}: {', '.join(names)}")


def _lacking(what):
    """For what `make test` installs. In CI a lack of that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def program():
    """Finds a program that `make test` installs: `program("promtool")`."""
    return lambda name: shutil.which(name) or shutil.which(name, path=_VALKEY) or _lacking(f"{name} on the PATH")


@pytest.fixture(scope="session")
def east_asian_font(program):
    if not subprocess.check_output([program("fc-list"), ":lang=ko:lang=zh-cn"]):
        _lacking("a font for Chinese and Korean, such as Debian's fonts-noto-cjk")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets. No clone brings it, so its lack is a skip even in CI."""
    if not real_data.FOLDER.is_dir():
        pytest.skip(_NO_REAL_DATA)
    return real_data.FOLDER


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
