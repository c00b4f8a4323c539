"""A model as the service runs it."""

import hashlib
import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import numpy as np

from rollcast_core.arrays import Floats32
from rollcast_core.builtin.model import open_builtin
from rollcast_core.bundle.loading import Bundle
from rollcast_core.errors import RollcastError
from rollcast_core.forecast.any_step import AnyStepForecaster
from rollcast_core.forecast.builtin import builtin_network
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.forecast.groups import ForecastGroup, NotForecastableError
from rollcast_core.forecast.prediction import Networks
from rollcast_core.forecast.results import Forecasts
from rollcast_core.preprocess.windows import Inputs, Predictor
from rollcast_core.series_options import SeriesOptions
from rollcast_core.spec import DEFAULT_BUFFER, MAX_BUFFER, MAX_HORIZON, ModelSpec
from rollcast_core.table import VALUE, Series, make_points
from rollcast_core.time.steps import Step
from rollcast_service.engine.routing import BASELINE, BUILTIN
from rollcast_service.settings import Settings

log = logging.getLogger(__name__)

_NO_OPTIONS = SeriesOptions()
_LONG_SECONDS = 0.003
"""About what a long horizon adds to a series, or a history that is slow to read."""
_FAILED = "the model failed on this series: the service's log has the cause"
_TOO_SHORT = "the file that this model was trained on was too short for a network"


class ServedModel:
    """A bundle, the built-in model or the baseline."""

    def __init__(
        self,
        source: Bundle | str,
        settings: Settings,
        zone: str,
        options: SeriesOptions = _NO_OPTIONS,
        note: str | None = None,
    ) -> None:
        """`source` is a bundle, or the name of a model without one. `zone` is the service's, `options` a route's."""
        bundle = source if isinstance(source, Bundle) else None
        self.is_builtin = not bundle and source != BASELINE
        """It reads each series' history, and the features that the series has."""
        self.options = options
        self._named_zone = options.timezone or settings.timezone
        self.bundle = bundle
        self._note = _TOO_SHORT if bundle and bundle.manifest.network == BASELINE else note
        """On every forecast."""
        self.name, self.version, self.precision = _identify(source)
        self.device = bundle.device if bundle else "cpu"
        self._seconds_per_series, self._seconds_with_history = 0.0, _LONG_SECONDS
        self.latest = threading.local()
        """Its `inference_seconds` are those of this thread's latest batch."""

        self.step: Step | None
        self._forecaster: ModelForecaster | AnyStepForecaster
        self.spec: ModelSpec | None
        """None where the step is the series' own, or the service's."""
        if bundle and not bundle.manifest.spec.any_step:
            model = self._with_timer(bundle.under(options.replacing(timezone=options.timezone or bundle.zone_in(zone))))
            self._forecaster, self.spec, self.step, self.zone = model, model.spec, model.spec.step, model.spec.zone
            self.horizon: int | None = model.leads.last
            self.kind, self.aggregate = model.spec.kind, model.spec.aggregate
        else:
            options = options.over(settings.series_options.replacing(timezone=zone))
            self._forecaster = AnyStepForecaster(self._any_step_model(), options)
            self.spec, self.step, self.zone = None, self._forecaster.step, self._forecaster.zone
            self.horizon = self._forecaster.at(self.step).spec.horizon if self.step else None
            self.kind, self.aggregate = options.kind, options.aggregate

        self.has_open_horizon = not bundle and not options.horizon
        """Whether a request may ask for more steps than usual."""
        asked = int(options.horizon) if options.horizon and options.horizon.isdecimal() else 24
        self.usual_horizon = self.horizon or min(asked, MAX_HORIZON)
        """In steps. It is a guess where the number depends on each series' own step."""
        self.columns = (VALUE, *bundle.manifest.spec.feature_names) if bundle else (VALUE,)
        self.targets = self.spec.targets if self.spec else ("value",)
        # The same bundle answers differently under other options, and so may another release.
        identity = self.name, self.version, self.precision, self.zone, self._named_zone, options.model_dump()
        release = version("rollcast"), open_builtin().version
        self.tag = hashlib.blake2b(repr((*identity, note, *release)).encode(), digest_size=8).digest()

    @property
    def may_hold_events(self) -> bool:
        """Whether values that share a time may have to be added up."""
        return self.kind == "events" or (self.kind is None and self.aggregate == "sum")

    @property
    def durations(self) -> tuple[int, int]:
        """How long a step and the horizon last, or zero where that depends on the series."""
        step = self.step.duration if self.step else 0
        return step, step * (self.horizon or 0)

    @property
    def buffer_points(self) -> int:
        if not self.bundle:
            return 0
        spec = self.bundle.manifest.spec
        ahead = round(spec.horizon * spec.points_per_step) if any(spec.known_channels) else 0
        return min(max(spec.buffer_points, ahead), MAX_BUFFER)

    def zone_for(self, own_zone: str | None) -> str:
        """The zone of a series' calendar. It keeps its own, unless a trained model or the user names another."""
        return self.zone if self.spec or self._named_zone else own_zone or self.zone

    def target_index(self, name: str) -> int:
        if name == "value":
            return 0
        if name not in self.targets:
            raise RollcastError(f"model {self.name} has no target {name!r}: it has {list(self.targets)}")
        return self.targets.index(name)

    def forecast(self, batch: Sequence[Series], horizon: str | None = None) -> list[ForecastGroup]:
        """`horizon` is for a model that `has_open_horizon`."""
        started, self.latest.inference_seconds = time.thread_time(), 0.0
        groups = self._forecast_each_if_need_be(batch, horizon)
        for _, result in groups:
            if self._note and isinstance(result, Forecasts):
                result.notes = [(*notes, self._note) for notes in result.notes]
        seconds = (time.thread_time() - started) / len(batch)
        if horizon:
            return groups
        if any(series.histories for series in batch):
            # Slow to fall, since one fleet's histories may be quick to read and the next one's slow.
            self._seconds_with_history = max(seconds, 0.8 * self._seconds_with_history)
        else:
            self._seconds_per_series = seconds
        return groups

    def expected_seconds(self, batch: Sequence[Series], horizon: str | None) -> float:
        """About how much CPU time the batch will take, going by the latest ones."""
        has_history = any(series.histories for series in batch)
        usual = self._seconds_with_history if has_history else self._seconds_per_series
        return len(batch) * (usual + (_LONG_SECONDS if horizon else 0))

    def warm_up(self) -> None:
        """Builds the caches that a first batch would wait for. A model that cannot forecast fails here."""
        step, steps = self.step or Step.parse("1h"), np.arange(DEFAULT_BUFFER // 5)
        points = make_points(step.from_axis(steps * step.width, self.zone), np.sin(steps))
        batch = [Series(points, dict.fromkeys(self.columns[1:], points))] * 4
        self.latest.inference_seconds = 0.0
        self._forecaster.forecast(batch)
        self.forecast(batch)

    def _any_step_model(self) -> ModelForecaster | Networks | None:
        if self.bundle:
            return self._with_timer(self.bundle.forecaster)
        return (lambda spec: partial(self._timed, builtin_network(spec))) if self.is_builtin else None

    def _with_timer(self, model: ModelForecaster) -> ModelForecaster:
        return replace(model, network=partial(self._timed, model.network)) if model.network else model

    def _timed(self, network: Predictor, inputs: Inputs) -> Floats32:
        started = time.perf_counter()
        output = network(inputs)
        self.latest.inference_seconds += time.perf_counter() - started
        return output

    def _forecast_each_if_need_be(self, batch: Sequence[Series], horizon: str | None) -> list[ForecastGroup]:
        try:
            if isinstance(self._forecaster, AnyStepForecaster):
                return self._forecaster.forecast(batch, horizon)
            return self._forecaster.forecast(batch)
        except Exception:
            if len(batch) > 1:  # one bad series must not fail its batch-mates
                alone = (self._forecast_each_if_need_be([series], horizon)[0].result for series in batch)
                return [ForecastGroup([row], result) for row, result in enumerate(alone)]
            log.exception("model %s failed on a series", self.name)
            return [ForecastGroup([0], NotForecastableError(_FAILED))]


def _identify(source: Bundle | str) -> tuple[str, str, str | None]:
    """A model's name, version and precision."""
    if isinstance(source, Bundle):
        return source.name, source.manifest.version, source.precision
    if source == BASELINE:
        return BASELINE, version("rollcast"), None
    return BUILTIN, open_builtin().version, open_builtin().precision
