import json
import re
import shlex
import socket
import subprocess
import sys

import psutil
import pytest

from harness.processes import Process, free_port, has_ended, wait_for
from rollcast import Client, demo
from tests.series import get

COMMAND = [sys.executable, "-m", "rollcast", "demo"]


@pytest.mark.slow
def test_the_demo_serves_a_live_model_answers_its_own_examples_and_cleans_up(tmp_path, program):
    port, scratch = free_port(), tmp_path / "scratch"
    scratch.mkdir()
    nowhere = f"127.0.0.1:{free_port()}"
    users_own = {"ROLLCAST_REDIS": f"redis://{nowhere}", "ROLLCAST_API_KEY": "theirs", "http_proxy": nowhere}
    with Process([*COMMAND, "--port", port], tmp_path, users_own | {"TMPDIR": str(scratch)}) as running:
        wait_for(lambda: "Ctrl-C" in running.log or running.child.poll() is not None, 600)
        assert f"running at http://127.0.0.1:{port}" in running.log
        examples = [shlex.split(line)[1:] for line in re.findall(r"curl .*", running.log)]
        curl = [program("curl"), "--fail", "--silent", "--noproxy", "*"]
        first, pushed = (json.loads(subprocess.check_output([*curl, *example])) for example in examples)
        assert (first["method"], len(first["forecast"]["value"])) == ("model", 24)
        assert not [note for note in first["notes"] if "temperature" in note]
        assert pushed["forecasts"][0]["forecast"]["value"][0] == pytest.approx(41.5)
        with Client(f"http://127.0.0.1:{port}") as client:
            wait_for(lambda: client.scores(demo.SERIES_ID)["scored"] >= 2)

        children = psutil.Process(running.child.pid).children(recursive=True)
        # Python's resource tracker ends only on seeing that its parent has.
        trackers = [child for child in children if "resource_tracker" in " ".join(child.cmdline())]
        assert list(scratch.glob("*rollcast*"))
        assert running.stop() == 0
        assert children
        assert all(has_ended(child) for child in children if child not in trackers)
        wait_for(lambda: all(map(has_ended, trackers)))
        assert not list(scratch.glob("*rollcast*"))
        assert "Traceback" not in running.log


def test_a_port_in_use_is_reported_before_any_training():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = subprocess.run([*COMMAND, "--port", str(taken.getsockname()[1])], capture_output=True, text=True)
    assert result.returncode == 2
    assert "--port" in result.stderr
    assert "Training" not in result.stderr


def test_the_feed_runs_to_the_samples_end_and_then_starts_afresh(serve, monkeypatch):
    monkeypatch.setattr(demo, "_REPLAYED_POINTS", 10)
    service = serve()

    def newest():
        table = get(service, "observations", demo.SERIES_ID)["observations"]
        return max(time for time, value in zip(table["timestamp"], table["value"], strict=True) if value is not None)

    with Client(service.url) as client:
        feed = demo.replay(client)
        next(feed)
        first = newest()
        for _ in range(9):
            next(feed)
        last = newest()
        next(feed)
        assert first <= newest() < last
