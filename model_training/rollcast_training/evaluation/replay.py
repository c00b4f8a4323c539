"""Replays a series into a buffer and a history, for the forecasts that read further back than a window."""

from collections.abc import Iterator

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.forecast.results import Forecasts
from rollcast_core.history.folding import fold
from rollcast_core.history.tiers import FINE_SPAN, FINEST_SLOT
from rollcast_core.spec import DEFAULT_BUFFER, ModelSpec
from rollcast_core.table import VALUE, Series
from rollcast_core.time.clock import DAY

_BATCH_SIZE = 64
_OVERFLOW = 100
"""About as many points as a store lets gather before it moves them into the history."""


def replayed_baseline(series: Series, spec: ModelSpec, origins: Ints, otherwise: Floats) -> Floats:
    """What the service's baseline answers at these axis positions, shaped like the quantiles that stand `otherwise`."""
    # An aggregated step is known once all of its points are in.
    last_part = spec.step.width - 1 if spec.points_per_step > 1 else spec.step.width // 2
    order = origins.argsort()
    counts = series.target["time"].searchsorted(spec.step.from_axis(origins[order] + last_part, spec.zone), "right")
    stored, forecaster, quantiles = _as_it_stood(series, counts, spec), ModelForecaster(spec, None), otherwise.copy()
    for first in range(0, len(order), _BATCH_SIZE):
        places = order[first : first + _BATCH_SIZE]
        for rows, forecasts in forecaster.forecast([next(stored) for _ in places]):
            if isinstance(forecasts, Forecasts) and forecasts.leads == forecaster.leads:
                is_on_time = np.abs(forecasts.origins - origins[places[rows]]) < spec.step.width // 2
                quantiles[places[rows][is_on_time]] = forecasts.quantiles[is_on_time]
    return quantiles


def _as_it_stood(series: Series, counts: Ints, spec: ModelSpec) -> Iterator[Series]:
    """After so many points, for each of the ascending counts."""
    points, times, history, folded = series.target, series.target["time"], b"", 0
    for count in counts.tolist():
        first = int(times.searchsorted(times[max(count - 1, 0)] - FINE_SPAN - DAY))
        if count - first <= (FINE_SPAN + DAY) // FINEST_SLOT + 1 or spec.targets[1:]:  # each point is still kept
            yield Series(points[min(first, max(count - DEFAULT_BUFFER, 0)) : count], series.features)
            continue
        if count - folded > DEFAULT_BUFFER + _OVERFLOW:
            leaving, folded = points[max(folded, first) : count - DEFAULT_BUFFER], count - DEFAULT_BUFFER
            history = fold(history, leaving, times[folded:count], spec.zone).history
        yield Series(points[folded:count], series.features, {VALUE: history})
