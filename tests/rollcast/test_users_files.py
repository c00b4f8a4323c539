"""No command overwrites or deletes a file that Rollcast did not write."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from rollcast_training.checkpoint import Checkpoint
from tests.model_training.tiny import rollcast, write_csv
from tests.series import daily_wave

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"
THEIRS = '{"format": 1, "name": "of another program"}'


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(THEIRS)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def sales_file(folder, seed=0):
    """Too short for a network, so that a run takes no time."""
    months = np.datetime64("2020-01") + np.arange(36)
    return write_csv(folder / "sales.csv", month=months, sales=daily_wave(36, period=12, seed=seed))


def with_every_file(folder):
    (folder / "all.toml").write_text("[report]\nworkbook = true\ncopy_input = true")
    return "--config", folder / "all.toml"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    assert rollcast("train", sales_file(folder), *with_every_file(folder), "--out", folder / "run") == 0
    return folder / "run"


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(FORMAT_1 / "transformer", tmp_path / "old-run")


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(FORMAT_1 / "bundle", tmp_path / "bundle")


@pytest.fixture
def refused(tmp_path, capsys):
    def check(file, *arguments):
        before = contents(tmp_path)
        assert rollcast(*arguments) == 2
        assert str(file) in capsys.readouterr().err
        assert contents(tmp_path) == before

    return check


@pytest.mark.parametrize("command", ["train", "tune"])
@pytest.mark.parametrize("name", ["unfinished/novel.txt", "pictures/cat.png", "run.json", "source.json"])
def test_a_users_folder_is_not_taken_for_a_run(tmp_path, refused, command, name):
    put(tmp_path / "mine", name)
    refused(tmp_path / "mine" / name, command, sales_file(tmp_path), "--out", tmp_path / "mine")


@pytest.mark.parametrize("name", ["run.json", "input/sales.csv", "unfinished"])
def test_a_file_in_the_way_is_refused_before_the_data_is_read(run, tmp_path, refused, name):
    put(run, name)
    refused(run / name, "tune", tmp_path / "absent" / "sales.csv", *with_every_file(tmp_path), "--out", run)


def test_training_again_leaves_the_users_files(run, tmp_path):
    names = ["notes.txt", "unfinished/novel.txt", "pictures/1-beach.png", "input/sales.csv"]
    names += ["weights.best.safetensors", "weights.20240101.safetensors"]
    put(run, *names)
    assert rollcast("train", sales_file(tmp_path, seed=1), "--out", run) == 0
    assert [(run / name).read_text() for name in names] == [THEIRS] * len(names)


def test_training_again_replaces_the_whole_report_even_if_the_workbook_was_saved(run, tmp_path):
    openpyxl.load_workbook(run / "report.xlsx").save(run / "report.xlsx")
    file, before = sales_file(tmp_path, seed=1), contents(run)
    assert rollcast("train", file, *with_every_file(tmp_path), "--out", run) == 0
    assert (run / "input/sales.csv").read_bytes() == file.read_bytes()
    assert all((run / name).read_bytes() != before[run / name] for name in ("report.html", "report.xlsx"))
    assert contents(run).keys() == before.keys()


def test_a_run_trains_again_from_its_own_input_and_its_edited_settings(run):
    config = run / "config.toml"
    config.write_text(config.read_text().replace("workbook = true", "workbook = false"))
    assert rollcast("train", run / "input/sales.csv", "--config", config, "--out", run) == 0
    assert (run / "input/sales.csv").exists()
    assert not (run / "report.xlsx").exists()


def test_a_run_of_format_1_is_replaced(old_run, tmp_path):
    assert rollcast("train", sales_file(tmp_path), "--out", old_run) == 0
    assert not list(old_run.glob("*.safetensors"))


def test_what_an_interrupted_run_left_is_cleared(tmp_path):
    left = ["0123456789abcdef.safetensors", ".0123456789abcdef.safetensors.41", f".rollcast-{'0' * 16}.draft"]
    put(tmp_path / "run/unfinished", *left)
    assert rollcast("train", sales_file(tmp_path), "--out", tmp_path / "run") == 0
    assert not (tmp_path / "run/unfinished").exists()


@pytest.mark.parametrize("name", ["run.json", "finetune.json"])
def test_finetune_refuses_a_users_folder(old_run, tmp_path, refused, name):
    put(tmp_path / "mine", name)
    refused(tmp_path / "mine" / name, "finetune", old_run, "absent.csv", "--out", tmp_path / "mine")


@pytest.mark.parametrize("name", ["manifest.json", "previous.json"])
def test_no_command_publishes_over_another_programs_file(old_run, bundle, refused, name):
    put(bundle, name)
    refused(bundle / name, "export", old_run, "--out", bundle)
    refused(bundle / name, "finetune", old_run, "absent.csv", "--out", old_run, "--publish", bundle)
    refused(bundle / name, "demo", "--bundle-only", bundle)


def test_a_damaged_manifest_is_named_and_the_export_works_once_it_is_gone(run, bundle, refused):
    os.truncate(bundle / "manifest.json", 200)
    refused(bundle / "manifest.json", "export", run, "--out", bundle)
    (bundle / "manifest.json").unlink()
    assert rollcast("export", run, "--out", bundle) == 0


def test_exports_onto_a_bundle_of_format_1_prune_only_its_own_files(run, bundle):
    put(bundle, "notes.txt", "20240101.fp32.onnx")
    checkpoint = Checkpoint.load(run)
    for horizon in (3, 4):
        replace(checkpoint, spec=checkpoint.spec.replacing(horizon=horizon)).save(run)
        assert rollcast("export", run, "--out", bundle) == 0
    left = {path.name for path in bundle.iterdir()}
    assert left == {"manifest.json", "previous.json", "notes.txt", "20240101.fp32.onnx"}
