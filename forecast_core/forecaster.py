"""From raw points to forecasts, by a model where it applies and by the baseline elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import TypeAlias

import numpy as np

from forecast_core.errors import RollcastError
from forecast_core.forecast import Forecast, Method, band_of
from forecast_core.frames import Frames, leading_columns
from forecast_core.grid import Grid
from forecast_core.notes import feature_notes, history_notes
from forecast_core.prediction import predict, too_little_history
from forecast_core.spec import DEFAULT_BUFFER, ModelSpec
from forecast_core.step_inference import infer_step
from forecast_core.steps import Step
from forecast_core.table import Series
from forecast_core.windows import Predictor, Windows


class NotForecastableError(RollcastError):
    """This series cannot be forecast yet."""


Outcome: TypeAlias = Forecast | NotForecastableError

_NO_BAND = np.empty((0, 3, 1))


@dataclass(frozen=True)
class ModelForecaster:
    spec: ModelSpec
    network: Predictor | None
    """None where the baseline stands in for a model."""

    def forecast(self, batch: Sequence[Series]) -> list[Outcome]:
        grid = Grid(self.spec.step, self.spec.zone)
        usable = grid.have_readings(leading_columns(batch, self.spec))
        ready = list(compress(batch, usable))
        run = self._classify if self.spec.classes else self._forecast
        outcomes = iter(run(ready, Frames.from_series(ready, self.spec)) if ready else ())
        return [next(outcomes) if is_usable else self._nothing_to_read() for is_usable in usable]

    def _forecast(self, batch: Sequence[Series], frames: Frames) -> Sequence[Outcome]:
        spec = self.spec
        quantiles, windows, objections = predict(frames, spec, self.network)
        method: Method = "model" if self.network else "baseline"
        step, first_lead, horizon = spec.step, spec.first_lead, spec.horizon
        numbers = frames.origins.tolist(), windows.imputed.sum(axis=1).tolist()
        arrays = band_of(quantiles), quantiles, frames.targets[:, 0]
        forecasts = [
            Forecast(method, step, origin, imputed, [], first_lead, horizon, band, levels, history)
            for origin, imputed, band, levels, history in zip(*numbers, *arrays, strict=True)
        ]
        for row in objections:
            forecasts[row].method = "baseline"
        notes = (
            objections.items(),
            history_notes(batch, frames, windows, spec),
            feature_notes(batch, frames, spec),
        )
        for row, note in chain(*notes):
            forecasts[row].notes.append(note)

        sparse = 1.5 * (windows.steps - windows.imputed)[:, 0] <= np.maximum(windows.steps[:, 0], 2)
        for row in sparse.nonzero()[0].tolist():
            forecasts[row] = self._at_own_step(batch[row]) or forecasts[row]
        return forecasts

    def _classify(self, batch: Sequence[Series], frames: Frames) -> Sequence[Outcome]:
        spec = self.spec
        assert self.network, "no baseline stands in for a classifier"
        probabilities = self.network(Windows(frames, spec).inputs)
        has_reading = ~np.isnan(frames.covariates[..., : spec.context]).all(axis=1)
        imputed = (spec.context - has_reading.argmax(axis=1) - has_reading.sum(axis=1)).tolist()
        labels = [(spec.classes[row.argmax()], float(row.max())) for row in probabilities]
        forecasts = [
            Forecast("model", spec.step, origin, missing, [], spec.horizon, spec.horizon, _NO_BAND, label=label)
            for origin, missing, label in zip(frames.origins.tolist(), imputed, labels, strict=True)
        ]
        for row, note in feature_notes(batch, frames, spec):
            forecasts[row].notes.append(note)
        return [
            forecast if readings >= spec.min_history else NotForecastableError(too_little_history(spec, readings))
            for forecast, readings in zip(forecasts, has_reading.sum(axis=1).tolist(), strict=True)
        ]

    def _nothing_to_read(self) -> NotForecastableError:
        wanted = "a value" if self.spec.targets else f"the features {', '.join(self.spec.feature_names)}"
        return NotForecastableError(f"the series has nothing to forecast from yet: send {wanted}")

    def _at_own_step(self, series: Series) -> Forecast | None:
        """The baseline's forecast of a series whose points come more slowly than this model's steps."""
        spec = self.spec
        step = own_step(series, spec.zone)
        if step is None or step.duration < 1.5 * spec.step.duration:
            return None
        own = ModelSpec(
            step=step,
            zone=spec.zone,
            horizon=spec.horizon,
            targets=spec.targets,
            last_step_only=spec.last_step_only,
        )
        [forecast] = ModelForecaster(own, None).forecast([series])
        if not isinstance(forecast, Forecast):
            return None
        forecast.notes = [f"points arrive every {step}, too slowly for steps of {spec.step}: forecast at {step}"]
        return forecast


def own_step(series: Series, zone: str) -> Step | None:
    return infer_step(series.target["time"][-DEFAULT_BUFFER:], zone)
