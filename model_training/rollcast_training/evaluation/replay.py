"""Backtests the baseline's long view, which reads further back than a panel's windows reach."""

from collections.abc import Iterator

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.forecast.results import Forecasts
from rollcast_core.history.folding import fold
from rollcast_core.spec import ModelSpec
from rollcast_core.table import VALUE, Points, Series, make_points
from rollcast_training.data.panel import Panel

_BATCH_SIZE = 64
_OVERFLOW = 100
"""About as many points as a store lets gather before it moves them into the history."""


def replay_baseline(panel: Panel, long_spec: ModelSpec, readings: Ints, quantiles: Floats) -> None:
    """Puts what the service's baseline answers at these readings of the panel in place of their `quantiles`."""
    for number in np.unique(panel.series[readings]).tolist():
        own = np.flatnonzero(panel.series[readings] == number)
        own = own[readings[own].argsort()]
        spec = panel.spec if panel.kinds[number] == "level" else panel.spec.replacing(kind=panel.kinds[number])
        forecaster, origins = ModelForecaster(spec, None), panel.axis[readings[own]]
        stored = _as_they_stood(panel, number, long_spec, origins)
        for first in range(0, len(own), _BATCH_SIZE):
            some = np.arange(first, min(first + _BATCH_SIZE, len(own)))
            for rows, forecasts in forecaster.forecast([next(stored) for _ in some]):
                if isinstance(forecasts, Forecasts) and forecasts.leads == forecaster.leads:
                    is_on_time = forecasts.origins == origins[some[rows]]
                    quantiles[own[some[rows][is_on_time]]] = forecasts.quantiles[is_on_time]


def _as_they_stood(panel: Panel, number: int, long_spec: ModelSpec, origins: Ints) -> Iterator[Series]:
    """A series' steps up to each of the ascending origins. Those finer than the long view's go into a history."""
    spec, own = panel.spec, slice(*panel.series.searchsorted([number, number + 1]))
    axis, times = panel.axis[own], spec.step.from_axis(panel.axis[own], spec.zone)
    names = (VALUE, *spec.targets[1:])
    columns = {
        name: make_points(times, cells[panel.positions[own]]) for name, cells in zip(names, panel.cells, strict=False)
    }
    histories, start = dict[str, bytes](), 0
    for end in axis.searchsorted(origins, side="right").tolist():
        oldest = int(times.searchsorted(times[end - 1] - long_spec.context * long_spec.step.duration))
        oldest = min(oldest, max(end - spec.context, 0))
        if long_spec.step == spec.step:
            start = oldest
        elif end - start > spec.context + _OVERFLOW:
            leaving, start = slice(max(start, oldest), end - spec.context), end - spec.context
            histories = {
                name: fold(histories.get(name, b""), points[leaving], times[start:end], spec.zone).history
                for name, points in columns.items()
                if leaving.start < leaving.stop
            }
        buffers: dict[str, Points] = {name: points[start:end] for name, points in columns.items()}
        yield Series(buffers.pop(VALUE), buffers, histories)
