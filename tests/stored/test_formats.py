"""What any release has stored opens whole in this one, and what a later release has stored is refused."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from harness.servers import Rollcast
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.errors import RollcastError
from rollcast_export.export import export
from rollcast_training.checkpoint import Checkpoint
from rollcast_training.data.batches import TorchPredictor
from tests.series import HOUR, START, get, push
from tests.stored.record import IDS, NETWORKS, band, what_is_served

RECORDINGS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=RECORDINGS, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture(params=["embedded", "redis"])
def store(request, folder):
    """The options that serve the recorded store."""
    if request.param == "embedded":
        return "--data", folder
    redis = request.getfixturevalue("redis")
    for command in json.loads((folder / "redis.json").read_text()):
        redis.client.execute_command(*map(bytes.fromhex, command))
    return "--redis", redis.url


def test_there_is_a_recording():
    assert RECORDINGS


def test_a_store_opens_whole_and_takes_more(serve, store, expected):
    service = serve(*store)
    assert what_is_served(service) == expected["store"]
    assert service.http.get("/series").json() == {"series": sorted(IDS), "next": None, "total": 2}
    push(service, {"series_id": IDS[0], "timestamp": START + 510 * HOUR, "value": 7})
    values = get(service, "observations", IDS[0])["observations"]["value"]
    assert values == [*expected["store"][IDS[0]][0]["value"][1:], 7]


def test_a_newer_store_is_refused(request, store, tmp_path):
    if store[0] == "--redis":
        request.getfixturevalue("redis").client.hset("rc:settings", "format", 99)
    else:
        with closing(sqlite3.connect(store[1] / "rollcast.sqlite3")) as db:
            db.execute("PRAGMA user_version = 99")
    ended = subprocess.run(Rollcast(tmp_path, *store).command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 2
    assert "format 99" in ended.stderr
    assert "upgrade Rollcast" in ended.stderr


@pytest.mark.parametrize("name", NETWORKS)
def test_a_run_opens_and_forecasts_as_it_did(folder, expected, name):
    checkpoint = Checkpoint.load(folder / name)
    found = band(checkpoint.spec, TorchPredictor(checkpoint.trained.network))
    np.testing.assert_allclose(found, expected[name], rtol=1e-4)


@pytest.mark.slow
def test_a_run_still_exports(folder, tmp_path):
    assert export(Checkpoint.load(folder / "auto"), tmp_path / "bundle").graphs["fp32"].failure is None


def test_a_bundle_opens_and_forecasts_as_it_did(folder, expected):
    model = open_bundle(folder / "bundle", "cpu", "fp32").forecaster
    np.testing.assert_allclose(band(model.spec, model.network), expected["bundle"], rtol=1e-4)


@pytest.mark.parametrize(
    ("record", "load"), [("auto/run.json", Checkpoint.load), ("bundle/manifest.json", open_bundle)]
)
def test_a_newer_run_or_bundle_is_refused(folder, record, load):
    path = folder / record
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99, "new_field": 1}))
    with pytest.raises(RollcastError, match=r"format 99.*upgrade Rollcast"):
        load(path.parent)
