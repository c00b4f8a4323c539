import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

from rollcast_core.bundle.folders import checksum
from rollcast_core.errors import RollcastError
from rollcast_training.checkpoint import RUN_FILE, Checkpoint
from rollcast_training.data.batches import TorchPredictor
from rollcast_training.evaluation.backtest import Backtest
from tests.model_training.tiny import Marker, trained


@pytest.fixture
def run(tmp_path):
    run = trained("lstm-transformer", features={"wavelet": "haar"})
    run.checkpoint.save(tmp_path)
    return run


def replace_with_checksum(file, content):
    file.write_bytes(content)
    record = json.loads(file.with_name(RUN_FILE).read_text())
    record["checksums"][file.name] = checksum(content)
    file.with_name(RUN_FILE).write_text(json.dumps(record))


def test_a_loaded_checkpoint_forecasts_as_the_saved_one_did(run, tmp_path):
    loaded = Checkpoint.load(tmp_path)
    assert (loaded.spec, loaded.config) == (run.checkpoint.spec, run.checkpoint.config)
    again = Backtest.of(run.backtests["test"].part, TorchPredictor(loaded.trained.network))
    np.testing.assert_array_equal(again.output, run.backtests["test"].output)


def test_saving_over_a_run_leaves_none_of_its_weights_behind(run, tmp_path):
    trained(seed=1).checkpoint.save(tmp_path)
    assert len(list(tmp_path.glob("weights.*"))) == 1
    assert Checkpoint.load(tmp_path).config.seed == 1


def test_damaged_weights_are_refused(run, tmp_path):
    [weights] = tmp_path.glob("weights.*")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(RollcastError, match="damaged: copy the whole run again"):
        Checkpoint.load(tmp_path)


@pytest.mark.parametrize("stem", ["weights", "train_windows"])
def test_a_pickle_in_a_checkpoint_is_refused_and_never_run(run, tmp_path, stem):
    [file] = tmp_path.glob(f"{stem}.*")
    replace_with_checksum(file, pickle.dumps(Marker(tmp_path / "ran")))
    with pytest.raises(RollcastError, match="train again"):
        Checkpoint.load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("stem", ["weights", "validation_windows"])
@pytest.mark.parametrize("names", [(), ("other",), ("future", "deviations")])
def test_a_corrupt_file_whose_checksum_matches_is_refused(run, tmp_path, stem, names):
    [file] = tmp_path.glob(f"{stem}.*")
    other_arrays = safetensors.numpy.save({name: np.zeros(2) for name in names})
    replace_with_checksum(file, other_arrays if names else file.read_bytes()[:-1])
    with pytest.raises(RollcastError, match="not those of its model: train again"):
        Checkpoint.load(tmp_path)
