# mypy: disable-error-code="import-not-found, import-untyped"
"""Runs one peer: reads a job's path from each line of its input, and prints a line once the answer is beside it.

It imports nothing of Rollcast, which the peers' environment lacks.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_STEPS_PER_BATCH = 4096


class Job(NamedTuple):
    histories: list[Array]
    covariates: list[Array]
    """For each history, [covariates, its steps + horizon]."""
    horizon: int
    season: int
    levels: list[float]


Peer = Callable[[Job], Array]
"""Gives [windows, Q, horizon] quantiles."""


def chronos(name: str, *, reads_covariates: bool) -> Peer:
    import torch
    from chronos import BaseChronosPipeline

    torch.set_num_threads(1)
    pipeline = BaseChronosPipeline.from_pretrained(name)

    def as_input(history: Array, covariates: Array) -> Any:
        target, known = torch.tensor(history, dtype=torch.float32), dict(enumerate(covariates))
        if not (known and reads_covariates):
            return target
        return {
            "target": target,
            "past_covariates": {str(number): row[: len(history)] for number, row in known.items()},
            "future_covariates": {str(number): row[len(history) :] for number, row in known.items()},
        }

    def forecast(job: Job) -> Array:
        inputs, rows = list(map(as_input, job.histories, job.covariates)), []
        size = max(_STEPS_PER_BATCH // max(map(len, job.histories)), 1)
        for first in range(0, len(inputs), size):
            # Each pipeline cuts the history to as much as its model reads.
            quantiles, _ = pipeline.predict_quantiles(inputs[first : first + size], job.horizon, job.levels)
            rows += [row.reshape(job.horizon, -1).T.numpy() for row in quantiles]
        return np.array(rows, np.float64)

    return forecast


def statistical(name: str) -> Peer:
    from statsforecast import models

    def forecast(job: Job) -> Array:
        widths = [round(100 - 200 * level) for level in job.levels if level < 0.5]
        keys = [*(f"lo-{width}" for width in widths), "mean", *(f"hi-{width}" for width in reversed(widths))]
        model = getattr(models, name)(season_length=job.season)
        answers = (model.forecast(history, job.horizon, level=widths) for history in job.histories)
        return np.array([[answer[key] for key in keys] for answer in answers])

    return forecast


PEERS: dict[str, Callable[[], Peer]] = {
    "Chronos-2": lambda: chronos("amazon/chronos-2", reads_covariates=True),
    "Bolt-small": lambda: chronos("amazon/chronos-bolt-small", reads_covariates=False),
    "AutoETS": lambda: statistical("AutoETS"),
    "AutoTheta": lambda: statistical("AutoTheta"),
}


def answer(peer: Peer, path: Path) -> None:
    saved = np.load(path)
    firsts = np.isnan(saved["contexts"]).argmin(axis=1)
    histories = [cells[first:] for cells, first in zip(saved["contexts"], firsts, strict=True)]
    covariates = [cells[:, first:] for cells, first in zip(saved["covariates"], firsts, strict=True)]
    start = time.process_time()
    quantiles = peer(Job(histories, covariates, int(saved["horizon"]), int(saved["season"]), saved["levels"].tolist()))
    np.savez(path.with_name("answer.npz"), quantiles=quantiles, seconds=time.process_time() - start)


if __name__ == "__main__":
    loaded = PEERS[sys.argv[1]]()
    for line in sys.stdin:
        answer(loaded, Path(line.rstrip("\n")))
        print("answered", flush=True)
