"""A file's series as a service would hold it, so that both give the same forecast."""

from rollcast_core.forecast.forecaster import slower_spec
from rollcast_core.forecast.long_view import long_view_spec
from rollcast_core.history.folding import fold
from rollcast_core.history.recall import needs_history
from rollcast_core.spec import ModelSpec
from rollcast_core.table import VALUE, Series


def as_stored(series: Series, spec: ModelSpec, capacity: int) -> Series:
    """Returns the newest points as buffers and, if a forecast under this spec reads further back, the histories."""
    if len(series.target) <= capacity:
        return series
    columns = {VALUE: series.target, **series.features}
    newest = series.target["time"][-1]
    ends = {name: int(points["time"].searchsorted(newest, side="right")) for name, points in columns.items()}
    # A feature has as much room again, which old points fill while none are sent ahead.
    splits = {name: max(min(ends[name], len(points) - capacity) - capacity, 0) for name, points in columns.items()}
    splits[VALUE] = len(series.target) - capacity
    buffers = {name: points[splits[name] :] for name, points in columns.items()}
    stored = Series(buffers.pop(VALUE), buffers)
    in_use = (spec.targets and slower_spec(stored, spec)) or spec
    if any(needs_history(stored, long_view_spec(one) or one) for one in (spec, in_use)):
        stored.histories = {
            name: fold(b"", points[:split], points["time"][split : ends[name]], spec.zone).history
            for name, points in columns.items()
            if (split := splits[name]) and name in (VALUE, *spec.feature_names)
        }
    return stored
