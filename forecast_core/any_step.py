"""Forecasts with a model that has no step of its own: the baseline, or a zero-shot model."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from forecast_core.errors import RollcastError
from forecast_core.file_options import Aggregate
from forecast_core.forecaster import ModelForecaster, NotForecastableError, Outcome, own_step
from forecast_core.spec import ModelSpec
from forecast_core.steps import Step
from forecast_core.table import Series
from forecast_core.timing import resolve_horizon


class AnyStepForecaster:
    """Each series is forecast at its own step, unless one is given."""

    def __init__(
        self,
        model: ModelForecaster | None = None,
        zone: str = "UTC",
        step: Step | None = None,
        horizon: str | None = None,
        aggregate: Aggregate | None = None,
    ) -> None:
        self._model, self._zone, self._step, self._horizon, self._aggregate = model, zone, step, horizon, aggregate
        self.at = lru_cache(maxsize=256)(self._at)

    def forecast(self, batch: Sequence[Series]) -> list[Outcome]:
        groups: defaultdict[Step | None, list[int]] = defaultdict(list)
        for row, series in enumerate(batch):
            groups[self._step or own_step(series, self._zone)].append(row)
        outcomes: list[Outcome] = []
        for step, rows in groups.items():
            try:
                forecaster = self.at(step)
            except RollcastError as error:
                outcomes.append((rows, NotForecastableError(str(error))))
            else:
                for some, outcome in forecaster.forecast([batch[row] for row in rows]):
                    outcomes.append(([rows[at] for at in some], outcome))
        return outcomes

    def _at(self, step: Step | None) -> ModelForecaster:
        if step is None:
            raise RollcastError("it takes two values to tell the series' step: send another, or set --step")
        horizon = resolve_horizon(self._horizon, step)
        here = {"step": step, "zone": self._zone, "aggregate": self._aggregate}
        if self._model is None:
            return ModelForecaster(ModelSpec.model_validate(here | {"horizon": horizon}), None)
        reach = self._model.spec.horizon
        if horizon > reach and self._horizon is not None:
            raise RollcastError(f"a horizon of {horizon} steps of {step} is beyond the model's reach of {reach}")
        return ModelForecaster(self._model.spec.replacing(**here, horizon=min(horizon, reach)), self._model.network)
