import os
import subprocess
import time

import pytest

from harness.processes import Process, wait_for
from tests.deploy.containers import PATH, SCRIPTS, Container
from tests.series import HOUR, START, daily_wave, iso


def test_the_schedule_outlives_a_failure_and_sleeps_until_its_time_in_utc(tmp_path):
    sleep = tmp_path / "sleep"  # notes its argument, and the second time ends the loop
    sleep.write_text('#!/bin/sh\necho "$1" >> naps\n[ "$(wc -l < naps)" -lt 2 ]\n')
    sleep.chmod(0o755)
    command = [SCRIPTS / "daily", "03:30", "sh", "-c", "echo ran; exit 3"]
    environment = {"PATH": f"{tmp_path}{os.pathsep}{PATH}", "TZ": "JST-9"}
    started = int(time.time())
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)
    assert result.stdout.split() == ["ran", "ran"]
    assert "failed with status 3" in result.stderr
    nap = int((tmp_path / "naps").read_text().split()[0])
    assert 0 < nap <= 24 * HOUR
    assert any(iso(now + nap).endswith("T03:30:00Z") for now in range(started, int(time.time()) + 1))


def test_a_time_that_cannot_be_read_stops_the_schedule():
    result = subprocess.run([SCRIPTS / "daily", "25:00", "echo", "ran"], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.slow
def test_composes_daily_update_puts_a_better_model_into_service(compose, serve, barely_trained, tmp_path):
    from rollcast_export.export import export

    runs, models, recent = (tmp_path / name for name in ("runs", "models", "recent"))
    barely_trained.save(runs / "load")
    export(barely_trained, models / "load")
    rows = (f"{iso(START + hour * HOUR)},{value}\n" for hour, value in enumerate(daily_wave(1500, period=17), 1000))
    recent.mkdir()
    (recent / "recent.csv").write_text("time,value\n" + "".join(rows))
    service = serve(models)

    def version():
        return service.http.get("/models").json()["models"][0]["version"]

    first, folders = version(), {"RUNS": str(runs), "MODELS": str(models), "FINETUNE_FOLDER": str(recent)}
    services = compose("models", "finetune", FINETUNE_MODEL="load", FINETUNE_USER="1000", **folders)
    container = Container("finetune", services["finetune"], tmp_path, {})
    with Process(container.command, container.root, container.env) as job:
        wait_for(lambda: version() != first or "daily:" in job.log, 300)
        assert version() != first, job.log
