"""From the caller's readings to observations."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

from forecast_core.errors import RollcastError

if TYPE_CHECKING:
    import pandas as pd

Readings: TypeAlias = "pd.Series[Any] | pd.DataFrame | Mapping[Any, Any] | Iterable[tuple[Any, Any]]"
Observation: TypeAlias = Mapping[str, Any]

_INFINITIES: dict[object, str] = {float("inf"): "inf", float("-inf"): "-inf"}


def to_observations(series_id: str, readings: Readings, value: Hashable | None) -> Iterator[Observation]:
    if hasattr(readings, "columns"):
        return from_frame(readings, series_id, value)  # type: ignore[arg-type]
    if hasattr(readings, "index") and hasattr(readings, "items"):
        return from_frame(readings.to_frame("value"), series_id, None)  # type: ignore[union-attr]
    pairs = readings.items() if isinstance(readings, Mapping) else readings
    return ({"series_id": series_id, "timestamp": time, "value": _cell(reading)} for time, reading in pairs)


def from_frame(frame: "pd.DataFrame", series_id: str | None, value: Hashable | None) -> Iterator[Observation]:
    """Times come from a `timestamp` column or the index, ids from `series_id`. Columns left over are features."""
    keys = [name for name in ("series_id", "timestamp") if name in frame.index.names]
    frame = frame.reset_index(keys) if keys else frame
    if series_id is None and "series_id" not in frame:
        raise RollcastError("a table of several series needs a `series_id` column")
    if "timestamp" not in frame and frame.index.dtype.kind in "iuf":
        raise RollcastError("the readings have no times: index them by time, or add a `timestamp` column")
    others = [name for name in frame.columns if name not in ("series_id", "timestamp")]
    if value is None:
        value = "value" if "value" in others else others[0] if len(others) == 1 else None
    if value not in others and value is not False:
        raise RollcastError(
            f"say which of {others} to forecast, with value=, or that all are features, with value=False"
        )

    def cells(name: Hashable) -> list[Any]:
        column = frame[name]
        return [None if missing else _cell(cell) for cell, missing in zip(column.tolist(), column.isna(), strict=True)]

    ids = cells("series_id") if series_id is None else [series_id] * len(frame)
    times = (frame["timestamp"] if "timestamp" in frame else frame.index).tolist()
    values = [None] * len(frame) if value is False else cells(value)
    features = {str(name): cells(name) for name in others if value is False or name != value}
    return map(_observation, ids, times, values, (_row(features, row) for row in range(len(frame))))


def encode_other(item: object) -> object:
    """For the types that orjson does not know. What is no time or number goes as text, for the service to reject."""
    if hasattr(item, "to_timestamp"):
        item = item.to_timestamp()
    return item.isoformat() if isinstance(item, date) else float(item) if isinstance(item, Decimal) else str(item)


def _observation(series_id: object, time: object, value: object, features: dict[str, Any]) -> Observation:
    observation = {"series_id": series_id, "timestamp": time}
    # A row with features and no value is one sent ahead, and must not take a place in the value's buffer.
    if value is not None or not features:
        observation["value"] = value
    return observation | {"features": features} if features else observation


def _row(features: dict[str, list[Any]], row: int) -> dict[str, Any]:
    return {name: cells[row] for name, cells in features.items() if cells[row] is not None}


def _cell(reading: Any) -> Any:
    """JSON would turn an infinity into null, a missing reading, where it should be rejected."""
    return _INFINITIES.get(reading, reading) if isinstance(reading, Real) else reading
