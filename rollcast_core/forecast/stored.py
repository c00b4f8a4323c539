"""A file's series as a service would hold it, so that both give the same forecast."""

from collections.abc import Sequence

from rollcast_core.forecast.builtin import builtin_specs
from rollcast_core.forecast.features import features_of
from rollcast_core.forecast.groups import Forecaster, ForecastGroup, renumbered, split_off_needing_history
from rollcast_core.forecast.pipeline import slower_spec
from rollcast_core.history.folding import fold
from rollcast_core.history.recall import needs_history
from rollcast_core.spec import ModelSpec
from rollcast_core.table import VALUE, Series


def forecast_as_stored(forecaster: Forecaster, batch: Sequence[Series], capacity: int) -> list[ForecastGroup]:
    """Forecasts whole series as a service would. Only those get a history whose forecast turns out to read one."""
    groups, unfolded = split_off_needing_history(forecaster.forecast([_buffers(series, capacity) for series in batch]))
    if not unfolded:
        return groups
    folded = [_with_histories(batch[row], _buffers(batch[row], capacity), forecaster.spec) for row in unfolded]
    return groups + renumbered(forecaster.forecast(folded), unfolded)


def as_stored(series: Series, spec: ModelSpec, capacity: int) -> Series:
    """Returns the newest points as buffers and, if some model reads further back under this spec, the histories."""
    stored = _buffers(series, capacity)
    if stored.histories is not None:
        return stored
    reach = spec
    if spec.targets:
        task = slower_spec(stored, spec) or spec
        window, long_view = builtin_specs(task, task.horizon, features_of(stored, spec.targets[1:]))
        reach = long_view or window
    if needs_history(stored, spec) or needs_history(stored, reach):
        return _with_histories(series, stored, spec)
    return Series(stored.target, stored.features)


def _buffers(series: Series, capacity: int) -> Series:
    """Its `histories` are None if older points are left over."""
    if len(series.target) <= capacity:
        return series
    newest, features = series.target["time"][-1], {}
    for name, points in series.features.items():
        # A feature has as much room again, which old points fill while none are sent ahead.
        end = min(int(points["time"].searchsorted(newest, side="right")), len(points) - capacity)
        features[name] = points[max(end - capacity, 0) :]
    return Series(series.target[-capacity:], features, None)


def _with_histories(series: Series, stored: Series, spec: ModelSpec) -> Series:
    columns, buffers = {VALUE: series.target, **series.features}, {VALUE: stored.target, **stored.features}
    newest, histories = series.target["time"][-1], {}
    for name in columns.keys() & {VALUE, *spec.feature_names, *features_of(stored, spec.targets[1:])}:
        if older := len(columns[name]) - len(buffers[name]):
            times = buffers[name]["time"]
            histories[name] = fold(b"", columns[name][:older], times[times <= newest], spec.zone).history
    return Series(stored.target, stored.features, histories)
