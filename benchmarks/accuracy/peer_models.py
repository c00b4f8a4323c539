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


class Window(NamedTuple):
    history: Array
    covariates: Array
    """[covariates, history + horizon]"""
    horizon: int
    season: int
    levels: list[float]


Peer = Callable[[Window], Array]
"""Gives [Q, horizon] quantiles."""


def chronos(name: str, *, reads_covariates: bool) -> Peer:
    import torch
    from chronos import BaseChronosPipeline

    torch.set_num_threads(1)
    pipeline = BaseChronosPipeline.from_pretrained(name)

    def forecast(window: Window) -> Array:
        history = torch.tensor(window.history, dtype=torch.float32)
        inputs: Any = history
        if reads_covariates and len(window.covariates):
            known = {str(number): row for number, row in enumerate(window.covariates)}
            inputs = {
                "target": history,
                "past_covariates": {key: row[: -window.horizon] for key, row in known.items()},
                "future_covariates": {key: row[-window.horizon :] for key, row in known.items()},
            }
        # Each pipeline cuts the history to as much as its model reads.
        [quantiles], _ = pipeline.predict_quantiles([inputs], window.horizon, window.levels)
        return np.asarray(quantiles.reshape(window.horizon, -1).T, np.float64)

    return forecast


def statistical(name: str) -> Peer:
    from statsforecast import models

    def forecast(window: Window) -> Array:
        widths = [round(100 - 200 * level) for level in window.levels if level < 0.5]
        keys = [*(f"lo-{width}" for width in widths), "mean", *(f"hi-{width}" for width in reversed(widths))]
        model = getattr(models, name)(season_length=window.season)
        answer = model.forecast(window.history, window.horizon, level=widths)
        return np.array([answer[key] for key in keys])

    return forecast


PEERS: dict[str, Callable[[], Peer]] = {
    "Chronos-2": lambda: chronos("amazon/chronos-2", reads_covariates=True),
    "Bolt-small": lambda: chronos("amazon/chronos-bolt-small", reads_covariates=False),
    "AutoETS": lambda: statistical("AutoETS"),
    "AutoTheta": lambda: statistical("AutoTheta"),
}


def answer(peer: Peer, path: Path) -> None:
    job, quantiles = np.load(path), []
    settings = int(job["horizon"]), int(job["season"]), job["levels"].tolist()
    start = time.process_time()
    for context, covariates in zip(job["contexts"], job["covariates"], strict=True):
        first = np.isnan(context).argmin()
        quantiles.append(peer(Window(context[first:], covariates[:, first:], *settings)))
    np.savez(path.with_name("answer.npz"), quantiles=quantiles, seconds=time.process_time() - start)


if __name__ == "__main__":
    loaded = PEERS[sys.argv[1]]()
    for line in sys.stdin:
        answer(loaded, Path(line.rstrip("\n")))
        print("answered", flush=True)
