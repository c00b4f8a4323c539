"""Backtests the models that read further back than a panel's windows reach: the built-in one and the baseline."""

from collections.abc import Callable, Iterator

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.forecast.builtin import BuiltinForecaster, builtin_specs
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.forecast.groups import Forecaster
from rollcast_core.forecast.long_view import baseline_long_spec
from rollcast_core.forecast.results import Forecasts
from rollcast_core.history.folding import fold
from rollcast_core.spec import LEVELS, ModelSpec
from rollcast_core.table import VALUE, Points, Series
from rollcast_training.data.panel import Panel

_BATCH_SIZE = 64
_OVERFLOW = 100
"""About as many points as a store lets gather before it moves them into the history."""


def replay_builtin(panel: Panel, readings: Ints) -> Floats:
    """What the built-in model answers in service at these readings of the panel, [B, targets, Q, leads].

    A row is NaN where the service would forecast from another origin.
    """
    return _replay(panel, readings, BuiltinForecaster, lambda task: builtin_specs(task, task.horizon, ()))


def replay_baseline(panel: Panel, readings: Ints) -> Floats:
    """The same for the baseline."""
    return _replay(
        panel, readings, lambda task: ModelForecaster(task, None), lambda task: (task, baseline_long_spec(task))
    )


def _replay(
    panel: Panel,
    readings: Ints,
    model_for: Callable[[ModelSpec], Forecaster],
    specs_for: Callable[[ModelSpec], tuple[ModelSpec, ModelSpec | None]],
) -> Floats:
    """`specs_for` gives the specs of the model's window and of its long view."""
    spec, leads = panel.spec, np.arange(panel.spec.first_lead, panel.spec.horizon + 1)
    quantiles = np.full((len(readings), len(spec.targets), len(LEVELS), len(leads)), np.nan)
    for number in np.unique(panel.series[readings]).tolist():
        own = np.flatnonzero(panel.series[readings] == number)
        own = own[readings[own].argsort()]
        origins, is_slower = panel.axis[readings[own]], number in panel.slower
        if is_slower:
            series, task = panel.slower[number]
            task = task.replacing(covariates=spec.covariates, holidays=spec.holidays)
        else:
            series = panel.steps_of(number)
            task = spec if panel.kinds[number] == "level" else spec.replacing(kind=panel.kinds[number])
        ends = spec.step.from_axis(origins + spec.step.width // 2, spec.zone)
        model, stored = model_for(task), _as_it_stood(series, ends, *specs_for(task))
        # Each of the panel's leads takes the nearest of a slower series' own.
        nearest = np.rint(leads * spec.step.duration / task.step.duration).astype(np.int64) - task.first_lead
        for first in range(0, len(own), _BATCH_SIZE):
            some = np.arange(first, min(first + _BATCH_SIZE, len(own)))
            for rows, forecasts in model.forecast([next(stored) for _ in some]):
                if isinstance(forecasts, Forecasts) and forecasts.leads == model.leads:
                    is_on_time = (forecasts.origins == origins[some[rows]]) | is_slower
                    found = forecasts.quantiles[is_on_time].take(nearest, axis=3, mode="clip")
                    quantiles[own[some[rows][is_on_time]]] = found
    return quantiles


def _as_it_stood(series: Series, ends: Ints, window: ModelSpec, long_view: ModelSpec | None) -> Iterator[Series]:
    """A series before each of the ascending instants. Points that are finer than the long view's go into a history.

    Features run on, since the spec tells which of them may be read ahead.
    """
    reach, times = long_view or window, series.target["time"]
    columns = {VALUE: series.target, **series.features}
    histories, start = dict[str, bytes](), 0
    for end in times.searchsorted(ends).tolist():
        oldest = int(times.searchsorted(times[end - 1] - reach.context * reach.step.duration))
        oldest = min(oldest, max(end - window.context, 0))
        if reach.step == window.step:
            start = oldest
        elif end - start > window.context + _OVERFLOW:
            leaving_from, start = times[max(start, oldest)], end - window.context
            for name, points in columns.items():
                if len(leaving := _between(points, leaving_from, times[start])):
                    folded = fold(histories.get(name, b""), leaving, times[start:end], window.zone)
                    histories = histories | {name: folded.history}
        until = times[end - 1] + (reach.horizon + 2) * reach.step.duration
        features = {name: _between(points, times[start], until) for name, points in series.features.items()}
        yield Series(series.target[start:end], features, histories)


def _between(points: Points, start: int, end: int) -> Points:
    return points[slice(*points["time"].searchsorted([start, end]).tolist())]
