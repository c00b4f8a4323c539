"""Forecasts with a model that has no step of its own: the built-in model, the baseline, or a zero-shot model."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from rollcast_core.arrays import Floats32
from rollcast_core.errors import RollcastError
from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.forecast.groups import ForecastGroup, NotForecastableError, renumbered
from rollcast_core.forecast.prediction import Networks
from rollcast_core.preprocess.kinds import own_step
from rollcast_core.preprocess.windows import Inputs, Predictor
from rollcast_core.series_options import SeriesOptions, resolve_horizon
from rollcast_core.spec import MAX_HORIZON, ModelSpec
from rollcast_core.table import Series
from rollcast_core.time.clock import DAY
from rollcast_core.time.step_inference import ROUND_STEPS
from rollcast_core.time.steps import Step

# From the latest time that a point may have, so that no timestamp lies past the year 9999.
_LONGEST_REACH = 7000 * 365 * DAY
_COARSER_STEPS = [step for step in ROUND_STEPS if step.duration <= DAY]
_COARSEST = 3600
"""Times the series' own step."""


class AnyStepForecaster:
    """Each series is forecast at its own step, unless the options give one or the horizon needs a coarser one."""

    def __init__(self, model: ModelForecaster | Networks | None, options: SeriesOptions) -> None:
        """`model` is a zero-shot model, `builtin_network`, or None for the baseline."""
        self._model, self._options = model, options
        self.zone = options.timezone or "UTC"
        self.step = Step.parse(options.step) if options.step else None
        self.at = lru_cache(maxsize=256)(self._at)

    def forecast(self, batch: Sequence[Series], horizon: str | None = None) -> list[ForecastGroup]:
        """`horizon` is in place of the options' own."""
        kind, aggregate = self._options.kind, self._options.aggregate
        alike: defaultdict[tuple[Step | None, str], list[int]] = defaultdict(list)
        for row, series in enumerate(batch):
            zone = series.zone or self.zone
            alike[self.step or own_step(series.target, zone, kind, aggregate), zone].append(row)
        groups: list[ForecastGroup] = []
        for (step, zone), rows in alike.items():
            try:
                forecaster = self.at(step, zone, horizon)
            except RollcastError as error:
                groups.append(ForecastGroup(rows, NotForecastableError(str(error))))
            else:
                groups += renumbered(forecaster.forecast([batch[row] for row in rows]), rows)
        return groups

    def _at(
        self, step: Step | None, zone: str | None = None, span: str | None = None
    ) -> ModelForecaster | BuiltinForecaster:
        if step is None:
            raise RollcastError("it takes two values to tell the series' step: send another, or set --step")
        span, note = span or self._options.horizon, None
        if span and not self.step and (steps := step.steps_in(span)) > MAX_HORIZON:
            own, step = step, _coarser_step(step, steps)
            span = str(math.ceil(steps * own.duration / step.duration))
            note = f"{steps:,} steps of {own} are too many: forecast at {step}"
        horizon = resolve_horizon(span, step)
        if horizon * step.duration > _LONGEST_REACH:
            raise RollcastError(f"{horizon} steps of {step} would take millennia: check the series' timestamps")
        here = self._options.spec_fields | {"step": step, "zone": zone or self.zone}
        if not isinstance(self._model, ModelForecaster):
            spec = ModelSpec.model_validate(here | {"horizon": horizon})
            if self._model is None:
                return ModelForecaster(spec, None, note=note)
            return BuiltinForecaster(spec, note=note, networks=self._model)
        reach = self._model.spec.horizon
        if horizon > reach and span is not None:
            raise RollcastError(f"a horizon of {horizon} steps of {step} is beyond the model's reach of {reach}")
        spec = self._model.spec.replacing(**here, horizon=min(horizon, reach))
        network = self._model.network and partial(_padded_to_reach, self._model.network, reach - spec.horizon)
        return ModelForecaster(spec, network, note=note)


def _padded_to_reach(network: Predictor, steps: int, inputs: Inputs) -> Floats32:
    """A zero-shot graph has one shape for every horizon. Zeros mark the further steps as not asked for."""
    return network(inputs._replace(covariates=np.pad(inputs.covariates, ((0, 0), (0, 0), (0, steps)))))


def _coarser_step(own: Step, steps: int) -> Step:
    """The finest round step that reaches as far as so many of the series' own."""
    for step in _COARSER_STEPS:
        if steps * own.duration <= MAX_HORIZON * step.duration and step.duration <= _COARSEST * own.duration:
            return step
    raise RollcastError(f"a horizon of {steps:,} steps of {own} is beyond the model's reach: choose a shorter one")
