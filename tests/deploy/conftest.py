import json
import os
import subprocess

import pytest

from rollcast_core.file_options import FileOptions
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.steps import Step
from tests.deploy.containers import ROOT
from tests.series import daily_wave, hourly


@pytest.fixture(scope="session")
def compose(program):
    """The services as compose resolves them, with these override files. It takes no engine."""

    def resolve(*overrides, **variables):
        files = ["compose.yaml", *(f"compose.{name}.yaml" for name in overrides)]
        command = [program("docker-compose"), f"--env-file={os.devnull}", *(f"--file={file}" for file in files)]
        environment = {"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", "/")} | variables
        printed = subprocess.check_output([*command, "config", "--format=json"], cwd=ROOT, env=environment, text=True)
        return json.loads(printed.replace("$$", "$"))["services"]

    return resolve


@pytest.fixture(scope="session")
def barely_trained():
    from rollcast_training.config import TrainConfig
    from rollcast_training.fit.training import train

    table = SeriesTable({"a": Series(hourly(daily_wave(600)), {})}, Step.parse("1h"), {})
    config = TrainConfig.model_validate({"horizon": 4, "context": 48, "fit": {"max_steps": 2, "validations": 1}})
    return train(table, FileOptions(target=("value",)), config).checkpoint
