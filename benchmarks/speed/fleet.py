"""The series and the model that every side serves: the sample's bike rentals, shifted and scaled for each series."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from rollcast.demo import SAMPLE
from rollcast.readers import read_file
from rollcast_core.arrays import Floats
from rollcast_core.file_options import FileOptions
from rollcast_core.spec import DEFAULT_BUFFER

HOUR = 3600
FIRST_HOUR = 438_288
"""Hours since 1970, in 2020: far enough back that no load reaches the present."""

_OPTIONS = FileOptions(target=("rentals",))


def make_model(folder: Path, model: str = "auto", known: tuple[str, ...] = (), **config: Any) -> Path:
    """Trains a run and exports its bundle, unless they are there."""
    bundle = folder / "bundle"
    if not bundle.exists():
        from rollcast_export.export import export
        from rollcast_training.config import TrainConfig
        from rollcast_training.fit.training import train

        reading = read_file(SAMPLE, _OPTIONS.model_copy(update={"known": known}))
        settings = TrainConfig.model_validate({"horizon": 24, "model": model} | config)
        checkpoint = train(reading.table, reading.options, settings).checkpoint
        checkpoint.save(folder / "run")
        export(checkpoint, bundle)
    return bundle


@dataclass
class Fleet:
    size: int
    jitter_seconds: int = 0
    missing_share: float = 0.0
    hour: int = FIRST_HOUR + DEFAULT_BUFFER - 1
    """Of the newest point that has been handed out."""

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(0)
        [sample] = read_file(SAMPLE, _OPTIONS).table.series.values()
        self._sample = sample.target["value"]
        self._shifts, self._scales = self._rng.integers(8000, size=self.size), self._rng.lognormal(-1, 1, self.size)
        self.ids = [f"meter-{number}" for number in range(self.size)]

    def windows(self, rows: slice, length: int = DEFAULT_BUFFER) -> Floats:
        hours = np.arange(self.hour + 1 - length, self.hour + 1)
        readings: Floats = self._sample.take(self._shifts[rows, None] + hours, mode="wrap") * self._scales[rows, None]
        return (readings + 20).round(2)

    def histories(self, series_per_chunk: int = 200) -> Iterator[tuple[list[str], Floats, Floats]]:
        """Ids, with their [series, points] epoch seconds and values. A missing point's value is NaN."""
        for first in range(0, self.size, series_per_chunk):
            rows = slice(first, first + series_per_chunk)
            values = self.windows(rows)
            values[self._rng.random(values.shape) < self.missing_share] = np.nan
            yield self.ids[rows], self._seconds(values.shape), values

    def next_points(self, per_request: int, **fields: object) -> list[bytes]:
        """Request bodies with one new point for each series."""
        self.hour += 1
        times, values = self._seconds((self.size, 1)).ravel().tolist(), self.windows(slice(None), 1).ravel().tolist()
        points = [
            {"series_id": series_id, "timestamp": time, "value": value, **fields}
            for series_id, time, value in zip(self.ids, times, values, strict=True)
        ]
        return [orjson.dumps(points[at : at + per_request]) for at in range(0, self.size, per_request)]

    def _seconds(self, shape: tuple[int, ...]) -> Any:
        jitter = self._rng.integers(-self.jitter_seconds, self.jitter_seconds + 1, shape)
        return np.arange(self.hour + 1 - shape[1], self.hour + 1) * HOUR + jitter
