"""Rollcast's side of the benchmark: each model with its default settings, run as the service runs it."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.accuracy.data import DataSet, Track
from benchmarks.accuracy.task import Score, Task
from rollcast_core.arrays import Floats
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.file_options import FileOptions
from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.forecast.groups import Forecaster
from rollcast_core.forecast.results import Forecasts
from rollcast_core.forecast.stored import as_stored
from rollcast_core.spec import DEFAULT_BUFFER, ModelSpec
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.steps import Step
from rollcast_export.export import export
from rollcast_training.config import TrainConfig
from rollcast_training.fit.training import train

_BATCH_SIZE = 64
# Times are CPU time. With no limit by the clock, a busy machine gives the same weights as an idle one.
_UNHURRIED = {"fit": {"time_budget_seconds": 1e6}}


@dataclass(frozen=True)
class Served:
    forecaster: Forecaster
    fit_seconds: float = 0.0

    @classmethod
    def builtin(cls, data: DataSet) -> Self:
        return cls(BuiltinForecaster(_spec(data)))

    @classmethod
    def baseline(cls, data: DataSet) -> Self:
        return cls(ModelForecaster(_spec(data), None))

    @classmethod
    def trained(cls, data: DataSet, tracks: list[Track], config: TrainConfig | None = None) -> Self:
        series = {str(number): track.series(0, len(track.cells)) for number, track in enumerate(tracks)}
        options = FileOptions(target=("value",), known=data.options.known, timezone=data.options.timezone)
        config = (config or TrainConfig()).with_overrides({"horizon": data.horizon, "device": "cpu", **_UNHURRIED})
        start = time.process_time()
        checkpoint = train(SeriesTable(series, Step.parse(data.step)), options, config).checkpoint
        seconds = time.process_time() - start
        with tempfile.TemporaryDirectory() as folder:
            export(checkpoint, Path(folder))
            bundle = open_bundle(Path(folder), "cpu")
        return cls(bundle.forecaster, seconds)

    def stored(self, histories: list[Series]) -> list[Series]:
        """As `rollcast forecast` hands them over: the newest points whole, and the older ones folded."""
        spec = self.forecaster.spec
        return [as_stored(series, spec, max(spec.buffer_points, DEFAULT_BUFFER)) for series in histories]

    def quantiles(self, histories: list[Series]) -> Floats:
        """[windows, Q, horizon]"""
        quantiles: dict[int, Floats] = {}
        for first in range(0, len(histories), _BATCH_SIZE):
            for rows, outcome in self.forecaster.forecast(histories[first : first + _BATCH_SIZE]):
                if not isinstance(outcome, Forecasts):
                    raise outcome
                quantiles.update(zip([first + row for row in rows], outcome.quantiles[:, 0], strict=True))
        return np.array([quantiles[row] for row in range(len(histories))])

    def score(self, task: Task, histories: list[Series] | None = None) -> Score:
        """Scores the forecasts from these histories, or from the task's own."""
        return task.score(self.quantiles(self.stored(histories or task.histories())))


def _spec(data: DataSet) -> ModelSpec:
    return ModelSpec(step=Step.parse(data.step), zone=data.options.zone, horizon=data.horizon)
