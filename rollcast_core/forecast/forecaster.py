"""From raw points to forecasts, by a trained model where it applies and by a stand-in elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.groups import ForecastGroup, NotForecastableError, renumbered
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

STAND_IN_NOTE = "the built-in model answered in this model's place"


@dataclass(frozen=True)
class ModelForecaster:
    """A trained or a zero-shot model, or the baseline.

    The built-in model answers the series that the network refuses, and those that are slower than its step. Their
    `method` is "baseline", which tells callers and alerts that the model they asked did not answer.
    """

    spec: ModelSpec
    network: Predictor | None
    """None for the baseline, and for a run that is the built-in model."""
    horizon: int | None = None
    """The steps to answer, where they are fewer than the model's."""
    note: str | None = None
    """On every forecast."""

    @property
    def leads(self) -> Leads:
        return Leads(self.spec.step, self.spec.first_lead, self.horizon or self.spec.horizon)

    def forecast(self, batch: Sequence[Series]) -> list[ForecastGroup]:
        if self.spec.runs_builtin:
            return BuiltinForecaster(self.spec, self.horizon, self.note).forecast(batch)
        forecast = self._classify if self.spec.classes else self._forecast
        return forecast_ready_rows(batch, self._long_spec or self.spec, forecast)

    @property
    def _long_spec(self) -> ModelSpec | None:
        return None if self.network else baseline_long_spec(self.spec)

    def _forecast(self, batch: list[Series]) -> tuple[Forecasts, Replacements]:
        forecasts, sparse, refused = forecast_windows(
            batch, self.spec, self.leads, lambda _: self.network, self._long_spec, self.note
        )
        if not self.network:
            return forecasts, forecast_slower_rows(batch, sparse, self, lambda own: ModelForecaster(own, None))
        slower = forecast_slower_rows(batch, sparse, self, BuiltinForecaster(self.spec).at_own_step)
        for own in slower.values():
            if isinstance(own, Forecasts) and own.methods == ["model"]:
                own.methods, own.notes = ["baseline"], [(*own.notes[0], STAND_IN_NOTE)]
        return forecasts, slower | self._stand_in(batch, [row for row in refused if row not in slower], forecasts)

    def _stand_in(self, batch: list[Series], rows: list[int], forecasts: Forecasts) -> dict[int, NotForecastableError]:
        """Puts the built-in model's quantiles into these rows. Returns those whose histories it takes first."""
        unfetched: dict[int, NotForecastableError] = {}
        groups = BuiltinForecaster(self.spec, self.horizon).forecast([batch[row] for row in rows]) if rows else []
        for some, result in renumbered(groups, rows):
            if not isinstance(result, Forecasts):
                unfetched |= dict.fromkeys(some, result)
            elif result.leads == forecasts.leads:
                for at, row in enumerate(some):
                    if result.methods[at] == "model" and result.origins[at] == forecasts.origins[row]:
                        forecasts.quantiles[row] = result.quantiles[at]
                        forecasts.notes[row] += (STAND_IN_NOTE,)
        return unfetched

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
