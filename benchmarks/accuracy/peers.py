"""The peers' scores: from the cache, or from a run in their own environment."""

import subprocess
import tempfile
import venv
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from benchmarks.accuracy.task import Score, Task
from rollcast_core.spec import LEVELS

PEERS = ("Chronos-2", "Bolt-small", "NHITS", "Theta")

_HERE = Path(__file__).parent
_ENVIRONMENT = _HERE.parents[1] / ".tools" / "peers"
_PYTHON = _ENVIRONMENT / "bin" / "python"
_SCORES = TypeAdapter(dict[str, Score])


def peer_scores(peer: str, tasks: list[Task]) -> list[Score]:
    cache = _HERE / "peer_scores" / f"{peer}.json"
    known = _SCORES.validate_json(cache.read_bytes()) if cache.exists() else {}
    if missing := [task for task in tasks if _key(task) not in known]:
        known |= zip(map(_key, missing), _run(peer, missing), strict=True)
        cache.write_bytes(_SCORES.dump_json(known, indent=1) + b"\n")
    return [known[_key(task)] for task in tasks]


def _key(task: Task) -> str:
    return f"{task.data.name} {task.fingerprint}"


def _run(peer: str, tasks: list[Task]) -> list[Score]:
    if not _PYTHON.exists():
        venv.create(_ENVIRONMENT, with_pip=True)
    subprocess.run([_PYTHON, "-m", "pip", "install", "-qr", _HERE / "peer-requirements.txt"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        for number, task in enumerate(tasks):
            training = [track.cells for track in task.training]
            np.savez(
                f"{folder}/{number}.job.npz",
                contexts=task.contexts,
                filled_contexts=task.filled_contexts,
                training=np.concatenate(training),
                training_ends=np.cumsum([len(cells) for cells in training]),
                horizon=task.data.horizon,
                season=task.step.seasons[0],
                levels=LEVELS,
            )
        subprocess.run([_PYTHON, "-P", _HERE / "peer_models.py", peer, folder], check=True, cwd=folder)
        answers = [np.load(f"{folder}/{number}.answer.npz") for number in range(len(tasks))]
        return [
            task.score(answer["quantiles"], answer["seconds"][0], len(task.origins) / answer["seconds"][1])
            for task, answer in zip(tasks, answers, strict=True)
        ]
