"""From raw points to forecasts, by a trained model where it applies and by a stand-in elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rollcast_core.forecast.groups import ForecastGroup, NotForecastableError
from rollcast_core.forecast.long_view import baseline_long_spec
from rollcast_core.forecast.notes import feature_notes
from rollcast_core.forecast.pipeline import (
    Replacements,
    forecast_ready_rows,
    forecast_slower_rows,
    forecast_windows,
    notes_by_row,
)
from rollcast_core.forecast.prediction import too_little_history
from rollcast_core.forecast.results import Forecasts, Leads
from rollcast_core.history.recall import recall
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Predictor, Windows
from rollcast_core.spec import LEVELS, ModelSpec
from rollcast_core.table import Series


@dataclass(frozen=True)
class ModelForecaster:
    spec: ModelSpec
    network: Predictor | None
    """None for the baseline."""
    horizon: int | None = None
    """The steps to answer, where they are fewer than the model's."""
    note: str | None = None
    """On every forecast."""

    @property
    def leads(self) -> Leads:
        return Leads(self.spec.step, self.spec.first_lead, self.horizon or self.spec.horizon)

    def forecast(self, batch: Sequence[Series]) -> list[ForecastGroup]:
        forecast = self._classify if self.spec.classes else self._forecast
        return forecast_ready_rows(batch, self._long_spec or self.spec, forecast)

    @property
    def _long_spec(self) -> ModelSpec | None:
        return None if self.network else baseline_long_spec(self.spec)

    def _forecast(self, batch: list[Series]) -> tuple[Forecasts, Replacements]:
        forecasts, sparse, _ = forecast_windows(
            batch, self.spec, self.leads, lambda _: self.network, self._long_spec, self.note
        )
        return forecasts, forecast_slower_rows(batch, sparse, self, lambda own: ModelForecaster(own, None))

    def _classify(self, stored: list[Series]) -> tuple[Forecasts, Replacements]:
        spec = self.spec
        assert self.network, "no baseline stands in for a classifier"
        batch = [recall(series, spec) for series in stored]
        frames = Frames.from_series(batch, spec)
        probabilities = self.network(Windows(frames, spec).inputs)
        has_reading = ~np.isnan(frames.covariates[..., : spec.context]).all(axis=1)
        readings = has_reading.sum(axis=1)
        forecasts = Forecasts(
            Leads(spec.step, spec.horizon, spec.horizon),
            frames.origins,
            spec.context - has_reading.argmax(axis=1) - readings,
            ["model"] * len(batch),
            ["state"] * len(batch),
            notes_by_row(len(batch), feature_notes(batch, frames, spec)),
            np.empty((len(batch), 0, len(LEVELS), 1)),
            frames.targets,
            [(spec.classes[row.argmax()], float(row.max())) for row in probabilities],
            zone=spec.zone,
        )
        short = np.flatnonzero(readings < spec.min_history).tolist()
        return forecasts, {row: NotForecastableError(too_little_history(spec, readings[row])) for row in short}
