"""A bundle or a run may come from anyone, with checksums to match. Loading it must run none of its code."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from rollcast_core.bundle.folders import checksum
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.errors import RollcastError

pytestmark = pytest.mark.slow


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


def plant(record, pattern, content):
    [path], fields = record.parent.glob(pattern), json.loads(record.read_text())
    path.write_bytes(content)
    fields["checksums"][path.name] = checksum(content)
    record.write_text(json.dumps(fields))


def test_a_pickle_among_a_bundles_probes_is_refused_unread(barely_trained, tmp_path):
    from rollcast_export.export import export

    bundle, mark, planted = tmp_path / "bundle", tmp_path / "ran", io.BytesIO()
    export(barely_trained, bundle)
    with np.load(next(bundle.glob("*.npz"))) as probes:
        np.savez(planted, **{name: np.array([Trap(mark)]) for name in probes})
    plant(bundle / "manifest.json", "*.npz", planted.getvalue())
    with pytest.raises(RollcastError):
        open_bundle(bundle)
    assert not mark.exists()


def test_a_pickle_in_place_of_a_runs_weights_is_refused_unread(barely_trained, tmp_path):
    run, mark = tmp_path / "run", tmp_path / "ran"
    barely_trained.save(run)
    plant(run / "run.json", "weights.*", pickle.dumps(Trap(mark)))
    with pytest.raises(RollcastError):
        type(barely_trained).load(run)
    assert not mark.exists()
    pickle.loads(next(run.glob("weights.*")).read_bytes())
    assert mark.exists(), "the trap must be one that works"


def test_a_run_cannot_name_a_module_to_import_as_its_network(barely_trained, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    barely_trained.save(tmp_path / "run")
    fields = json.loads((tmp_path / "run/run.json").read_text())
    for name in ("planted", "planted.Net", "planted:Net"):
        fields["config"]["model"] = name
        (tmp_path / "run/run.json").write_text(json.dumps(fields))
        with pytest.raises(RollcastError):
            type(barely_trained).load(tmp_path / "run")
    assert not (tmp_path / "ran").exists()
