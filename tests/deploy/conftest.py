import json
import os
import subprocess

import pytest

from tests.deploy.containers import ROOT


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
