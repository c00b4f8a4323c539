"""The peers' scores: from the cache, or from a run in a process of their own."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from benchmarks.accuracy.environment import peers_python
from benchmarks.accuracy.task import LONGEST_CONTEXT, Score, Task
from rollcast_core.bundle.folders import write_atomically
from rollcast_core.spec import LEVELS

STATISTICAL = ("AutoETS", "AutoTheta")
"""These run on the competitions' sets only."""
PEERS = ("Chronos-2", "Bolt-small", *STATISTICAL)

_HERE = Path(__file__).parent
_SCORES = TypeAdapter(dict[str, Score])


def peer_scores(peer: str, tasks: list[Task], *, may_run: bool = True) -> dict[str, Score]:
    """Returns a peer's score on each task's `for_peers` windows, by the set's name.

    A score that is not cached is computed and cached, or left out if the peer may not run.
    """
    cache = _HERE / "peer_scores" / f"{peer}.json"
    asked = [task.for_peers() for task in tasks if peer not in STATISTICAL or task.data.group == "competitions"]
    known = _SCORES.validate_json(cache.read_bytes()) if cache.exists() else {}
    if may_run and (missing := [task for task in asked if _key(task) not in known]):
        for task, score in zip(missing, _run(peer, missing), strict=True):
            known[_key(task)] = score
            write_atomically(cache, _SCORES.dump_json(dict(sorted(known.items())), indent=1) + b"\n")
    return {task.data.name: known[_key(task)] for task in asked if _key(task) in known}


def _key(task: Task) -> str:
    return f"{task.data.name} {task.fingerprint}"


def _run(peer: str, tasks: list[Task]) -> Iterator[Score]:
    python = peers_python() if peer in STATISTICAL else Path(sys.executable)
    command = [str(python), "-P", str(_HERE / "peer_models.py"), peer]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
    ):
        assert process.stdout
        job = Path(folder) / "job.npz"
        for task in tasks:
            np.savez(
                job,
                contexts=task.contexts(LONGEST_CONTEXT),
                covariates=task.covariates(LONGEST_CONTEXT),
                horizon=task.data.horizon,
                season=task.step.seasons[0],
                levels=LEVELS,
            )
            print(job, file=process.stdin, flush=True)
            if "answered\n" not in process.stdout:
                raise RuntimeError(f"{peer} failed on {task.data.name}: its error is printed above")
            with np.load(job.with_name("answer.npz")) as answer:
                yield task.score(answer["quantiles"], windows_per_second=len(task.origins) / answer["seconds"])
