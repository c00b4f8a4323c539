"""From a file to live forecasts, by the commands that the README gives."""

import io
import json
import site
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness.processes import free_port
from harness.servers import WebServer
from rollcast import Client, RollcastError
from rollcast.demo import SAMPLE
from tests.series import get

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
ROLLCAST = sys.executable, "-m", "rollcast"


def run(*command, folder):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def budget(folder, **fit):
    """With no time limit, a busy machine trains the same model as a quiet one."""
    lines = (f"{name} = {value}\n" for name, value in (fit | {"time_budget_seconds": 3600}).items())
    (folder / "budget.toml").write_text("[fit]\n" + "".join(lines))
    return "--config", "budget.toml"


@pytest.fixture(scope="module")
def oil(shared_data, tmp_path_factory):
    folder, file = tmp_path_factory.mktemp("oil"), shared_data / "ETTh2.csv.gz"
    run(
        *ROLLCAST, "train", file, "--target", "OT", "--horizon", 24, *budget(folder), "--out", "runs/oil", folder=folder
    )
    run(*ROLLCAST, "export", "runs/oil", "--out", "models/oil", folder=folder)
    return folder, file


def test_the_default_model_beats_seasonal_naive_on_oil_temperature(oil):
    test = json.loads((oil[0] / "runs/oil/metrics.json").read_text())["test"]
    assert test["seasonal_naive"]["mae"] == pytest.approx(3.66, abs=0.01)
    assert test["mae"] <= 2.9


def test_every_precision_of_it_passes(oil):
    graphs = json.loads((oil[0] / "models/oil/manifest.json").read_text())["graphs"]
    assert {name: graph["failure"] for name, graph in graphs.items()} == {"fp32": None, "fp16": None, "int8": None}


def test_the_served_forecast_equals_the_offline_one(oil, serve, store_options, program):
    folder, file = oil
    service = serve(folder / "models/oil", *store_options)
    run(*ROLLCAST, "push", file, "--target", "OT", "--series-id", "oil", "--url", service.url, folder=folder)
    reply = json.loads(run(program("curl"), "-fsS", f"{service.url}/forecast/oil", folder=folder))
    assert (reply["method"], reply["model"], reply["step"]) == ("model", "oil", "PT1H")
    offline = run(*ROLLCAST, "forecast", file, "--bundle", "models/oil", folder=folder)
    assert len(reply["forecast"]["value"]) == 24
    pd.testing.assert_frame_equal(pd.DataFrame(reply["forecast"]), pd.read_csv(io.StringIO(offline)), rtol=1e-12)


def test_temperature_known_ahead_improves_the_served_forecast_of_demand(shared_data, serve, tmp_path):
    file, options = shared_data / "vic_elec.csv.gz", ("--time", "Time", "--target", "Demand", "--horizon", 48)
    options += "--timezone", "Australia/Melbourne", *budget(tmp_path, max_steps=600, validations=3)
    for name, known in {"informed": ("--known", "Temperature"), "plain": ()}.items():
        run(*ROLLCAST, "train", file, *options, *known, "--out", name, folder=tmp_path)
        run(*ROLLCAST, "export", name, "--out", f"models/{name}", folder=tmp_path)

    table = pd.read_csv(file, index_col="Time", parse_dates=True)[["Demand", "Temperature"]]
    table = table.rename(columns={"Demand": "value"})
    firsts = range(len(table) * 86 // 100, len(table) - 48, 113)  # in the test part
    service = serve(tmp_path / "models")
    with Client(service.url) as client:
        for first in firsts:
            client.push(str(first), table.iloc[first - 500 : first])
            client.push(str(first), table.iloc[first : first + 48][["Temperature"]], value=False)

        with pytest.raises(RollcastError, match="value=False"):
            client.push("lone feature", table[["Temperature"]])

    def error(model):
        served = [get(service, "forecast", str(first), model=model)["forecast"]["value"] for first in firsts]
        return np.abs(np.subtract(served, [table["value"].iloc[first : first + 48] for first in firsts])).mean()

    assert error("informed") < 0.85 * error("plain")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_does_the_main_job_from_another_directory(source, tmp_path):
    home = tmp_path / "environment"
    venv.create(home)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, folder=tmp_path)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-deps", package, folder=tmp_path)
    # The dependencies are lent, which saves minutes. The images' tests install them afresh.
    (next(home.glob("lib/*/site-packages")) / "lent.pth").write_text("\n".join(site.getsitepackages()))
    found = run(home / "bin/python", "-c", "import rollcast_service as s; print(s.__file__)", folder=tmp_path)
    assert Path(found.strip()).is_relative_to(home)

    rollcast, port, file = home / "bin/rollcast", free_port(), (SAMPLE, "--target", "rentals")
    run(rollcast, "train", *file, *budget(tmp_path, max_steps=4, validations=1), "--out", "run", folder=tmp_path)
    run(rollcast, "export", "run", "--out", "bikes", folder=tmp_path)
    with WebServer([rollcast, "serve", "bikes", "--port", port], tmp_path, port, "/readyz") as service:
        run(rollcast, "push", *file, "--url", service.url, folder=tmp_path)
        assert get(service, "forecast", "rentals")["method"] == "model"
        assert service.http.get("/").is_success
