"""Turns the series of a file into the observations that fill a service's buffers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rollcast_core.table import Series


def within_buffer(series: Series, buffer: int) -> Series:
    """Returns what the service would keep of a series: the newest values, and the features from there onwards."""
    target = series.target[-buffer:]
    if not len(target):
        return Series(target, {name: points[-buffer:] for name, points in series.features.items()})
    features = {}
    for name, points in series.features.items():
        first, ahead = points["time"].searchsorted((target["time"][0], target["time"][-1] + 1))
        features[name] = points[max(first, ahead - buffer) : ahead + buffer]
    return Series(target, features)


def to_observations(series_id: str, series: Series, texts: Mapping[float, str]) -> Iterator[dict[str, Any]]:
    """Yields a series as observations. `texts` gives the text behind each category's code.

    They come in time order, so that no feature arrives far ahead of its value.
    """
    rows: dict[int, dict[str, Any]] = {time: {"value": value} for time, value in series.target.tolist()}
    for name, points in series.features.items():
        for time, value in points.tolist():
            rows.setdefault(time, {}).setdefault("features", {})[name] = texts.get(value, value)
    times = sorted(rows)
    stamps = np.datetime_as_string(np.array(times, dtype="datetime64[us]"), timezone="UTC").tolist()
    for time, stamp in zip(times, stamps, strict=True):
        yield {"series_id": series_id, "timestamp": stamp, **rows[time]}


def count_observations(series: Series) -> int:
    """Returns how many observations `to_observations` yields for the series."""
    return len(np.unique(np.concatenate([points["time"] for points in (series.target, *series.features.values())])))
