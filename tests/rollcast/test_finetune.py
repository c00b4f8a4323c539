import json
import shutil

import numpy as np
import pytest
from filelock import FileLock

from rollcast.cli.commands.finetune import LOCK_FILE
from rollcast_core.bundle.manifest import read_manifest
from rollcast_core.errors import RollcastError
from rollcast_export.export import export
from rollcast_training.checkpoint import Checkpoint
from tests.model_training.tiny import hours, rollcast, table_of, trained, wave_file, write_csv
from tests.series import daily_wave

RECENT = hours(400, start="2025-03-03T00:00:00")
DRIFTED = 0.5 * daily_wave(400, first=6) + 28


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    settings = {"fit": {"max_steps": 100, "learning_rate": 1e-2}, "finetune": {"learning_rate": 3e-3}}
    trained(network={"layers": 2}, **settings).checkpoint.save(folder)
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def drifted(tmp_path):
    return write_csv(tmp_path / "recent.csv", time=RECENT, value=DRIFTED)


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.iterdir() if path.name != LOCK_FILE}


def test_a_better_candidate_is_saved_and_only_its_last_layer_and_head_differ(run, drifted, tmp_path):
    before = contents(run)
    assert rollcast("finetune", run, drifted, "--out", tmp_path / "new") == 0
    assert contents(run) == before
    record = json.loads((tmp_path / "new/finetune.json").read_text())
    assert record["candidate"]["mae"] < 0.7 * record["current"]["mae"]
    old, new = (Checkpoint.load(folder).trained.network.state_dict() for folder in (run, tmp_path / "new"))
    changed = {name for name in old if not old[name].equal(new[name])}
    assert changed == {name for name in old if name.startswith(("encoder.layers.1.", "head."))}


def test_a_run_is_updated_in_place_and_keeps_its_report(run, drifted):
    (run / "report.html").write_text("the first training")
    [old] = run.glob("weights.*")
    assert rollcast("finetune", run, drifted, "--out", run) == 0
    [new] = run.glob("weights.*")
    assert new != old
    assert (run / "report.html").read_text() == "the first training"


def test_a_candidate_that_is_worse_on_the_newest_data_changes_nothing(run, tmp_path, capsys):
    recovered = write_csv(tmp_path / "recent.csv", time=RECENT, value=np.append(DRIFTED[:340], daily_wave(400)[340:]))
    before = contents(run)
    assert rollcast("finetune", run, recovered, "--out", run, "--publish", tmp_path / "bundle") == 0
    assert "no better" in capsys.readouterr().out
    assert contents(run) == before
    assert not (tmp_path / "bundle").exists()


def test_the_candidate_learns_nothing_from_the_data_it_is_judged_on(run, drifted, tmp_path):
    other = write_csv(tmp_path / "other.csv", time=RECENT, value=DRIFTED + (np.arange(400) >= 340))
    for file in (drifted, other):
        assert rollcast("finetune", run, file, "--out", tmp_path / file.stem) == 0
    [one], [another] = (list((tmp_path / file.stem).glob("weights.*")) for file in (drifted, other))
    assert one.read_bytes() == another.read_bytes()


def test_data_that_the_current_model_has_seen_is_not_judged_on(run, tmp_path, capsys):
    assert rollcast("finetune", run, wave_file(tmp_path / "old.csv", 350), "--out", run) == 2
    assert "run this again when there is newer data" in capsys.readouterr().err


def test_a_config_file_sets_the_gain_that_a_candidate_needs(run, drifted, tmp_path):
    (tmp_path / "strict.toml").write_text("[finetune]\nmin_gain = 0.99")
    assert rollcast("finetune", run, drifted, "--out", tmp_path / "new", "--config", tmp_path / "strict.toml") == 0
    assert not (tmp_path / "new").exists()


def test_a_run_trained_on_a_gpu_is_updated_without_one(run, drifted):
    record = run / "run.json"
    record.write_text(record.read_text().replace('"device": "cpu"', '"device": "cuda"'))
    assert Checkpoint.load(run).config.device == "cuda"
    assert rollcast("finetune", run, drifted, "--out", run) == 0


def test_a_model_of_zoneless_times_keeps_the_zone_it_is_updated_in(run, drifted):
    assert rollcast("finetune", run, drifted, "--out", run, "--timezone", "Asia/Tokyo") == 0
    updated = Checkpoint.load(run)
    assert updated.spec.zone == updated.file_options.timezone == "Asia/Tokyo"


def test_two_updates_of_one_run_do_not_overlap(run, drifted, capsys):
    with FileLock(run / LOCK_FILE):
        assert rollcast("finetune", run, drifted, "--out", run) == 2
    assert "let it finish" in capsys.readouterr().err
    assert rollcast("finetune", run, drifted, "--out", run) == 0


def test_a_candidate_that_export_refuses_does_not_replace_the_run(run, drifted, tmp_path, monkeypatch):
    def refuse(*_):
        raise RollcastError("the FP32 graph does not match PyTorch")

    monkeypatch.setattr("rollcast.cli.commands.finetune.export", refuse)
    before = contents(run)
    assert rollcast("finetune", run, drifted, "--out", run, "--publish", tmp_path / "bundle") == 2
    assert contents(run) == before


def test_a_bundle_of_another_model_is_not_overwritten(run, drifted, tmp_path, capsys):
    export(trained(table=table_of(daily_wave(40))).checkpoint, tmp_path / "bundle")
    assert rollcast("finetune", run, drifted, "--out", run, "--publish", tmp_path / "bundle") == 2
    assert "holds another model" in capsys.readouterr().err


@pytest.mark.slow
def test_a_candidate_is_published_only_if_it_also_beats_the_model_in_service(run, drifted, tmp_path, capsys):
    bundle, update = tmp_path / "bundle", ("finetune", run, drifted, "--out", tmp_path / "new")
    first = export(Checkpoint.load(run), bundle).version
    assert rollcast(*update, "--publish", bundle) == 0
    assert read_manifest(bundle).version != first

    (tmp_path / "weak.toml").write_text("[finetune]\nlearning_rate = 1e-4")
    weak, before = (*update, "--config", tmp_path / "weak.toml"), contents(bundle)
    capsys.readouterr()
    assert rollcast(*weak, "--publish", bundle) == 0
    assert "no better" in capsys.readouterr().out
    assert contents(bundle) == before
    assert rollcast(*weak) == 0
    assert "lower on the newest data" in capsys.readouterr().out


@pytest.mark.slow
def test_the_default_network_and_recipe_follow_a_drift(tmp_path):
    trained("auto", fit={"max_steps": 100}).checkpoint.save(tmp_path / "run")
    rng = np.random.default_rng(0)
    spiky = 50 + np.where(np.arange(1500) % 7 == 0, 30, 0) + rng.normal(0, 1, 1500)
    file = write_csv(tmp_path / "recent.csv", time=hours(1500, start="2025-03-03T00:00:00"), value=spiky)
    assert rollcast("finetune", tmp_path / "run", file, "--out", tmp_path / "new") == 0
    assert json.loads((tmp_path / "new/finetune.json").read_text())["gain"] > 0.1
