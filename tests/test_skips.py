import os
import shutil
import subprocess
import sys

import pytest

from tests.dependencies import PACKAGES, ROOT


@pytest.mark.slow
def test_a_clone_without_the_real_data_passes_and_says_what_it_skipped_even_in_ci(tmp_path):
    tests = tmp_path / "clone/tests"
    tests.mkdir(parents=True)
    for name in ("conftest.py", "real_data.py"):
        shutil.copy(ROOT / "tests" / name, tests)
    (tests / "test_sets.py").write_text("def test_one(shared_data): pass\ndef test_another(shared_data): pass")
    path = os.pathsep.join(map(str, [tests.parent, *(package.parent for package in PACKAGES)]))
    command = [sys.executable, "-m", "pytest", "--numprocesses", "1", "tests"]
    environment = os.environ | {"CI": "true", "PYTHONPATH": path}
    said = subprocess.check_output(command, cwd=tests.parent, env=environment, text=True)
    assert f"needs the real data sets in {tmp_path / 'shared/data'}\n  tests/test_sets.py: 2\n" in said
    assert "zhouhaoyi/ETDataset: ETTh1.csv.gz" in said
