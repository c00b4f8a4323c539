"""Forecasts with a model that has no step of its own: the baseline, or a zero-shot model."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from rollcast_core.errors import RollcastError
from rollcast_core.forecast.forecaster import ForecastGroup, ModelForecaster, NotForecastableError
from rollcast_core.preprocess.kinds import own_step
from rollcast_core.series_options import SeriesOptions, resolve_horizon
from rollcast_core.spec import ModelSpec
from rollcast_core.table import Series
from rollcast_core.time.clock import DAY
from rollcast_core.time.steps import Step

# From the latest time that a point may have, so that no timestamp lies past the year 9999.
_LONGEST_REACH = 7000 * 365 * DAY


class AnyStepForecaster:
    """Each series is forecast at its own step, unless the options give one."""

    def __init__(self, model: ModelForecaster | None, options: SeriesOptions) -> None:
        self._model, self._options = model, options
        self.zone = options.timezone or "UTC"
        self.step = Step.parse(options.step) if options.step else None
        self.at = lru_cache(maxsize=256)(self._at)

    def forecast(self, batch: Sequence[Series]) -> list[ForecastGroup]:
        kind, aggregate = self._options.kind, self._options.aggregate
        by_step: defaultdict[Step | None, list[int]] = defaultdict(list)
        for row, series in enumerate(batch):
            by_step[self.step or own_step(series.target, self.zone, kind, aggregate)].append(row)
        groups: list[ForecastGroup] = []
        for step, rows in by_step.items():
            try:
                forecaster = self.at(step)
            except RollcastError as error:
                groups.append(ForecastGroup(rows, NotForecastableError(str(error))))
            else:
                for some, result in forecaster.forecast([batch[row] for row in rows]):
                    groups.append(ForecastGroup([rows[at] for at in some], result))
        return groups

    def _at(self, step: Step | None) -> ModelForecaster:
        if step is None:
            raise RollcastError("it takes two values to tell the series' step: send another, or set --step")
        horizon = resolve_horizon(self._options.horizon, step)
        if horizon * step.duration > _LONGEST_REACH:
            raise RollcastError(f"{horizon} steps of {step} would take millennia: check the series' timestamps")
        here = self._options.spec_fields | {"step": step, "zone": self.zone}
        if self._model is None:
            return ModelForecaster(ModelSpec.model_validate(here | {"horizon": horizon}), None)
        reach = self._model.spec.horizon
        if horizon > reach and self._options.horizon is not None:
            raise RollcastError(f"a horizon of {horizon} steps of {step} is beyond the model's reach of {reach}")
        return ModelForecaster(self._model.spec.replacing(**here, horizon=min(horizon, reach)), self._model.network)
