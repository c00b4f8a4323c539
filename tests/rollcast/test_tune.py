import json

import pytest

from rollcast_training.checkpoint import Checkpoint
from tests.model_training.tiny import config_file, rollcast, wave_file


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", "transformer"])
def test_tune_lists_its_trials_and_trains_the_best(tmp_path, capsys, model):
    settings = config_file(tmp_path, model, tune={"trials": 2})
    assert rollcast("tune", wave_file(tmp_path / "data.csv"), "--config", settings, "--out", tmp_path / "run") == 0
    printed = capsys.readouterr()
    trials = json.loads((tmp_path / "run/trials.json").read_text())
    assert [line.split()[0] for line in printed.out.splitlines()[1:6]] == ["size", "size", "rate", "rate", "range"]
    assert "tuning" in printed.err
    config = Checkpoint.load(tmp_path / "run").config
    assert config == config.with_overrides(min(trials, key=lambda trial: trial["error"])["changes"])
    assert (tmp_path / "run/report.html").exists()
    assert not (tmp_path / "run/unfinished").exists()
