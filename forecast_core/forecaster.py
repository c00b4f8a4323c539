"""From raw points to forecasts, by a model where it applies and by the baseline elsewhere."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import TypeAlias

import numpy as np

from forecast_core.errors import RollcastError
from forecast_core.forecast import Forecasts, Leads, Method, without_noise
from forecast_core.frames import Frames, leading_columns
from forecast_core.grid import Grid
from forecast_core.notes import feature_notes, history_notes
from forecast_core.prediction import predict, too_little_history
from forecast_core.spec import DEFAULT_BUFFER, LEVELS, ModelSpec
from forecast_core.step_inference import infer_step
from forecast_core.steps import Step
from forecast_core.table import Series
from forecast_core.windows import Predictor, Windows


class NotForecastableError(RollcastError):
    """This series cannot be forecast yet."""


Outcome: TypeAlias = tuple[list[int], Forecasts | NotForecastableError]
"""Some of a batch's rows, and what became of them. Each row is in one outcome, and mostly all are in the same."""


@dataclass(frozen=True)
class ModelForecaster:
    spec: ModelSpec
    network: Predictor | None
    """None where the baseline stands in for a model."""

    def forecast(self, batch: Sequence[Series]) -> list[Outcome]:
        spec = self.spec
        usable = Grid(spec.step, spec.zone).have_readings(leading_columns(batch, spec))
        outcomes: list[Outcome] = [([row], self._nothing_to_read()) for row, can in enumerate(usable) if not can]
        if rows := list(compress(range(len(batch)), usable)):
            ready = list(compress(batch, usable))
            run = self._classify if spec.classes else self._forecast
            forecasts, exceptions = run(ready, Frames.from_series(ready, spec))
            if exceptions:
                outcomes += [([rows[at]], outcome) for at, outcome in exceptions.items()]
                others = [at for at in range(len(rows)) if at not in exceptions]
                rows, forecasts = [rows[at] for at in others], forecasts.take(others)
            outcomes += [(rows, forecasts)] * bool(rows)
        return outcomes

    def _forecast(self, batch: Sequence[Series], frames: Frames) -> tuple[Forecasts, Mapping[int, Forecasts]]:
        """With what takes the place of some rows."""
        spec = self.spec
        quantiles, windows, objections = predict(frames, spec, self.network)
        methods: list[Method] = ["model" if self.network else "baseline"] * len(batch)
        for row in objections:
            methods[row] = "baseline"
        notes = _by_row(
            len(batch),
            chain(objections.items(), history_notes(batch, frames, windows, spec), feature_notes(batch, frames, spec)),
        )
        leads, imputed = Leads(spec.step, spec.first_lead, spec.horizon), windows.imputed.sum(axis=1)
        sparse = 1.5 * (windows.steps - windows.imputed)[:, 0] <= np.maximum(windows.steps[:, 0], 2)
        slower = {row: own for row in sparse.nonzero()[0].tolist() if (own := self._at_own_step(batch[row]))}
        quantiles = without_noise(quantiles)
        return Forecasts(leads, frames.origins, imputed, methods, notes, quantiles, frames.targets), slower

    def _classify(
        self, batch: Sequence[Series], frames: Frames
    ) -> tuple[Forecasts, Mapping[int, NotForecastableError]]:
        spec = self.spec
        assert self.network, "no baseline stands in for a classifier"
        probabilities = self.network(Windows(frames, spec).inputs)
        has_reading = ~np.isnan(frames.covariates[..., : spec.context]).all(axis=1)
        readings = has_reading.sum(axis=1)
        forecasts = Forecasts(
            Leads(spec.step, spec.horizon, spec.horizon),
            frames.origins,
            spec.context - has_reading.argmax(axis=1) - readings,
            ["model"] * len(batch),
            _by_row(len(batch), feature_notes(batch, frames, spec)),
            np.empty((len(batch), 0, len(LEVELS), 1)),
            frames.targets,
            [(spec.classes[row.argmax()], float(row.max())) for row in probabilities],
        )
        short = np.flatnonzero(readings < spec.min_history).tolist()
        return forecasts, {row: NotForecastableError(too_little_history(spec, readings[row])) for row in short}

    def _nothing_to_read(self) -> NotForecastableError:
        wanted = "a value" if self.spec.targets else f"the features {', '.join(self.spec.feature_names)}"
        return NotForecastableError(f"the series has nothing to forecast from yet: send {wanted}")

    def _at_own_step(self, series: Series) -> Forecasts | None:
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
        [(_, forecast)] = ModelForecaster(own, None).forecast([series])
        if not isinstance(forecast, Forecasts):
            return None
        forecast.notes = [(f"points arrive every {step}, too slowly for steps of {spec.step}: forecast at {step}",)]
        return forecast


def _by_row(rows: int, notes: Iterable[tuple[int, str]]) -> list[tuple[str, ...]]:
    by_row: list[tuple[str, ...]] = [()] * rows
    for row, note in notes:
        by_row[row] += (note,)
    return by_row


def own_step(series: Series, zone: str) -> Step | None:
    return infer_step(series.target["time"][-DEFAULT_BUFFER:], zone)
