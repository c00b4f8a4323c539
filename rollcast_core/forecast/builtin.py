"""Forecasts with the built-in model, which needs no training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from rollcast_core.builtin.context import MIN_READINGS, context_for
from rollcast_core.forecast.features import features_of
from rollcast_core.forecast.groups import ForecastGroup, renumbered
from rollcast_core.forecast.long_view import long_view_spec
from rollcast_core.forecast.pipeline import Replacements, forecast_ready_rows, forecast_slower_rows, forecast_windows
from rollcast_core.forecast.prediction import Networks
from rollcast_core.forecast.results import Forecasts, Leads
from rollcast_core.preprocess.windows import Predictor
from rollcast_core.spec import DEFAULT_BUFFER, Covariate, ModelSpec
from rollcast_core.table import Series


def builtin_network(spec: ModelSpec) -> Predictor:
    """Returns the network that ships with Rollcast, for inputs of this spec."""
    from rollcast_core.builtin.model import open_builtin  # loads ONNX Runtime, which most commands do without

    return open_builtin().predictor(spec)


@dataclass(frozen=True)
class BuiltinForecaster:
    """The built-in model at one step and horizon. It reads each series' long history and whatever features it has.

    Example:
        forecaster = BuiltinForecaster(ModelSpec(step="1h", horizon=24))
        [(rows, forecasts)] = forecaster.forecast([Series(points, {"temp": temperatures})])
    """

    spec: ModelSpec
    """The task. The model chooses its own context and features, but never reads a past covariate of this spec ahead.

    Under the spec of a run, it reads that run's covariates and no others, as a network would.
    """
    horizon: int | None = None
    """The steps to answer, where they are fewer than the spec's."""
    note: str | None = None
    """On every forecast."""
    networks: Networks = builtin_network

    @property
    def leads(self) -> Leads:
        return Leads(self.spec.step, self.spec.first_lead, self.horizon or self.spec.horizon)

    def forecast(self, batch: Sequence[Series]) -> list[ForecastGroup]:
        """Forecasts the series. Those that have the same features go through the network together."""
        alike: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        declared = tuple(covariate.name for covariate in self.spec.covariates)
        for row, series in enumerate(batch):
            alike[declared if self.spec.runs_builtin else features_of(series, self.spec.targets[1:])].append(row)
        groups: list[ForecastGroup] = []
        for features, rows in alike.items():
            spec, long_spec = builtin_specs(self.spec, self.leads.last, features)
            forecast = partial(self._forecast, spec, long_spec)
            groups += renumbered(forecast_ready_rows([batch[row] for row in rows], long_spec or spec, forecast), rows)
        return groups

    def _forecast(
        self, spec: ModelSpec, long_spec: ModelSpec | None, batch: list[Series]
    ) -> tuple[Forecasts, Replacements]:
        forecasts, sparse, _ = forecast_windows(batch, spec, self.leads, self.networks, long_spec, self.note)
        return forecasts, forecast_slower_rows(batch, sparse, self, self.at_own_step)

    def at_own_step(self, own: ModelSpec) -> "BuiltinForecaster":
        """Returns the same model for the `slower_spec` of a series."""
        spec = own.replacing(covariates=self.spec.covariates, holidays=self.spec.holidays)
        return replace(self, spec=spec, horizon=None, note=None)


@lru_cache(maxsize=1024)
def builtin_specs(task: ModelSpec, horizon: int, features: tuple[str, ...]) -> tuple[ModelSpec, ModelSpec | None]:
    """Returns the specs under which the built-in model reads a window and, if the step has one, a long view."""
    past = {covariate.name for covariate in task.covariates if not covariate.known_ahead}
    spec = task.baseline.replacing(
        context=DEFAULT_BUFFER,
        horizon=horizon,
        min_history=MIN_READINGS,
        covariates=tuple(Covariate(name=name, known_ahead=name not in past) for name in features),
        holidays=task.holidays,
        runs_builtin=task.runs_builtin,
        regression=bool(features or task.holidays),
    )
    return spec, long_view_spec(spec, context_for)
