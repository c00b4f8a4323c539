"""Turns the caller's readings into observations, and those into JSON."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from math import isinf
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import orjson

from rollcast_core.errors import RollcastError

if TYPE_CHECKING:
    import pandas as pd

Readings: TypeAlias = "pd.Series[Any] | pd.DataFrame | Mapping[Any, Any] | Iterable[tuple[Any, Any]]"
Observation: TypeAlias = Mapping[str, Any]
IsFeature: TypeAlias = Callable[[str], bool]

_KEYS = ("series_id", "timestamp")
_INFINITY = orjson.Fragment(b"Infinity")


def to_observations(
    series_id: str, readings: Any, value: Hashable | None, is_feature: IsFeature
) -> Iterator[Observation]:
    """Turns any form of readings that `Client.push` takes into observations.

    pandas objects are recognised by their attributes, so that a caller with plain pairs never loads pandas.
    """
    if hasattr(readings, "columns"):
        return from_frame(readings, series_id, value, is_feature)
    if hasattr(readings, "to_frame"):
        return from_frame(readings.to_frame("value"), series_id, None, is_feature)
    pairs = readings.items() if isinstance(readings, Mapping) else readings
    return ({"series_id": series_id, "timestamp": time, "value": reading} for time, reading in pairs)


def from_frame(
    frame: "pd.DataFrame", series_id: str | None, value: Hashable | None, is_feature: IsFeature
) -> Iterator[Observation]:
    """Turns each row of a DataFrame into an observation.

    Times come from a `timestamp` column or the index, ids from `series_id`. Columns left over are features.
    """
    keys = [name for name in _KEYS if name in frame.index.names and name not in frame]
    frame = frame.reset_index(keys) if keys else frame
    if "timestamp" not in frame and frame.index.dtype.kind in "iuf":
        raise RollcastError("the readings have no times: index them by time, or add a `timestamp` column")
    others = [name for name in frame.columns if name not in _KEYS]
    if value is None and "value" in others:
        value = "value"
    elif value is None and len(others) == 1 and not is_feature(str(others[0])):
        value = others[0]
    if value not in others and value is not False:
        raise RollcastError(
            f"say which of {others} to forecast, with value=, or that all are features, with value=False"
        )
    times = frame.get("timestamp", frame.index).tolist()
    values = [None] * len(frame) if value is False else _cells(frame[value])
    features = {str(name): _cells(frame[name]) for name in others if value is False or name != value}
    rows = (_row(features, row) for row in range(len(frame)))
    return map(_observation, _ids(frame, series_id), times, values, rows)


def encode(observations: list[Observation]) -> bytes:
    """Returns the JSON body of a request that holds these observations."""
    body = orjson.dumps(observations, _encode_other)
    # orjson writes an infinity as null, which would be stored as a missing reading where it should be rejected.
    return orjson.dumps(list(map(_spelt_out, observations)), _encode_other) if b"null" in body else body


def _ids(frame: "pd.DataFrame", series_id: str | None) -> list[Any]:
    if series_id is None:
        if "series_id" not in frame:
            raise RollcastError("a table of several series needs a `series_id` column")
        return [None if cell is None else str(cell) for cell in _cells(frame["series_id"])]
    if "series_id" in frame and frame["series_id"].nunique() > 1:
        raise RollcastError(f"the table holds several series, which would be mixed up in {series_id!r}: use push_many")
    return [series_id] * len(frame)


def _cells(column: "pd.Series[Any]") -> list[Any]:
    return [None if missing else cell for cell, missing in zip(column.tolist(), column.isna(), strict=True)]


def _row(features: dict[str, list[Any]], row: int) -> dict[str, Any]:
    return {name: cells[row] for name, cells in features.items() if cells[row] is not None}


def _observation(series_id: object, time: object, value: object, features: dict[str, Any]) -> Observation:
    observation = {"series_id": series_id, "timestamp": time}
    # A row with features and no value is one sent ahead, and must not take a place in the value's buffer.
    if value is not None or not features:
        observation["value"] = value
    return observation | {"features": features} if features else observation


def _spelt_out(item: object) -> object:
    if isinstance(item, Mapping):
        return {name: _spelt_out(cell) for name, cell in item.items()}
    return _INFINITY if isinstance(item, float) and isinf(item) else item


def _encode_other(item: Any) -> object:
    """For the types that orjson does not know. What is no time or number goes as text, for the service to reject."""
    if isinstance(item, Decimal | np.floating):
        return _spelt_out(float(item))
    if isinstance(item, np.integer | np.bool_):
        return item.item()
    if isinstance(item, Mapping):
        return dict(item)
    if hasattr(item, "to_timestamp"):
        item = item.to_timestamp()
    return item.isoformat() if isinstance(item, date) else str(item)
