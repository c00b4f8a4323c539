# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"
"""Runs one peer on the tasks in a folder. This file runs in the peers' environment, which lacks Rollcast."""

import sys
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

Array = NDArray[np.float64]
Job = Mapping[str, Any]
Forecast = Callable[[], Array]
"""Gives [windows, Q, horizon]."""

NHITS_STEPS = 300
# neuralforecast copies every window of a batch's series at each step. Prime strides thin them over all phases.
_STRIDES = (1, 5, 11, 23)
_MOST_WINDOWS = 12_000
_SERIES_PER_BATCH = 32


@cache
def _pipeline(name: str) -> Any:
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained(name)


def chronos(name: str, job: Job) -> Forecast:
    pipeline = _pipeline(name)

    def forecast() -> Array:
        rows = []
        for batch in torch.tensor(job["contexts"], dtype=torch.float32).split(64):
            quantiles, _ = pipeline.predict_quantiles(list(batch), int(job["horizon"]), job["levels"].tolist())
            rows += [row.squeeze(0).T for row in quantiles]
        return torch.stack(rows).double().numpy()

    return forecast


def nhits(job: Job) -> Forecast:
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MQLoss
    from neuralforecast.models import NHITS

    horizon, contexts = int(job["horizon"]), job["filled_contexts"]
    training = np.split(job["training"], job["training_ends"][:-1])
    windows = min(len(training), _SERIES_PER_BATCH) * max(map(len, training))
    model = NHITS(
        horizon,
        input_size=min(contexts.shape[1], min(map(len, training)) // 2),
        loss=MQLoss(quantiles=job["levels"].tolist()),
        scaler_type="standard",
        max_steps=NHITS_STEPS,
        batch_size=_SERIES_PER_BATCH,
        windows_batch_size=256,
        step_size=next((stride for stride in _STRIDES if windows <= stride * _MOST_WINDOWS), _STRIDES[-1]),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    forecaster = NeuralForecast([model], freq=1)
    forecaster.fit(_long_frame(training))

    def forecast() -> Array:
        table = forecaster.predict(_long_frame(list(contexts))).drop(columns=["unique_id", "ds"])
        return np.sort(table.to_numpy(np.float64).reshape(len(contexts), horizon, -1).swapaxes(1, 2), axis=1)

    return forecast


def theta(job: Job) -> Forecast:
    from statsforecast.models import Theta

    model = Theta(season_length=int(job["season"]))
    widths = [round(100 - 200 * level) for level in job["levels"] if level < 0.5]
    names = [*(f"lo-{width}" for width in widths), "mean", *(f"hi-{width}" for width in reversed(widths))]

    def forecast() -> Array:
        answers = (model.forecast(row, int(job["horizon"]), level=widths) for row in job["filled_contexts"])
        return np.array([[answer[name] for name in names] for answer in answers])

    return forecast


def _long_frame(rows: list[Array]) -> pd.DataFrame:
    frame = pd.concat(pd.DataFrame({"unique_id": n, "ds": range(len(row)), "y": row}) for n, row in enumerate(rows))
    return frame.assign(available_mask=frame.y.notna().astype(float), y=frame.y.ffill().bfill()).reset_index(drop=True)


PEERS: dict[str, Callable[[Job], Forecast]] = {
    "Chronos-2": partial(chronos, "amazon/chronos-2"),
    "Bolt-small": partial(chronos, "amazon/chronos-bolt-small"),
    "NHITS": nhits,
    "Theta": theta,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for path in sorted(Path(sys.argv[2]).glob("*.job.npz")):
        start = time.process_time()
        run = PEERS[sys.argv[1]](dict(np.load(path)))
        fitted = time.process_time()
        answer = run()
        seconds = fitted - start, time.process_time() - fitted
        np.savez(str(path).replace(".job.", ".answer."), quantiles=answer, seconds=seconds)
