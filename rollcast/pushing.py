"""Turns the series of a file into the observations that fill a service's buffers and histories."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from rollcast_core.arrays import Ints
from rollcast_core.history.summaries import starts_of_runs
from rollcast_core.history.tiers import DAYS
from rollcast_core.table import Points, Series
from rollcast_core.time.clock import DAY, to_wall

_SPARE_DAYS = 3


def within_memory(series: Series, buffer: int) -> Series:
    """Returns what the service would remember of a series, and as many features ahead as it has room for."""
    target = _remembered(series.target, buffer)
    features = {}
    for name, points in series.features.items():
        ahead = int(points["time"].searchsorted(target["time"][-1], side="right")) if len(target) else len(points)
        first = ahead - len(_remembered(points[:ahead], buffer))
        features[name] = points[first : ahead + buffer]
    return Series(target, features)


def _remembered(points: Points, buffer: int) -> Points:
    """With some days to spare, as the service's days need not be UTC's."""
    days = np.flatnonzero(starts_of_runs(points["time"] // DAY))
    return points[min(days[-DAYS - _SPARE_DAYS :][0], max(len(points) - buffer, 0)) :] if len(points) else points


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


def in_whole_days(
    all_series: Mapping[str, Series], zones: Mapping[str, str], texts: Mapping[float, str], size: int
) -> Iterator[list[dict[str, Any]]]:
    """Yields the observations in batches of up to `size`, or one day if that is more.

    A history takes corrections to an old day only if the whole day comes in one request.
    """
    batch: list[dict[str, Any]] = []
    for series_id, series in all_series.items():
        observations = to_observations(series_id, series, texts)
        days = to_wall(_times(series), zones[series_id]) // DAY
        for count in np.diff(np.flatnonzero(starts_of_runs(days)), append=len(days)).tolist():
            if batch and len(batch) + count > size:
                yield batch
                batch = []
            batch += islice(observations, count)
    if batch:
        yield batch


def count_observations(series: Series) -> int:
    """Returns how many observations `to_observations` yields for the series."""
    return len(_times(series))


def _times(series: Series) -> Ints:
    return np.unique(np.concatenate([points["time"] for points in (series.target, *series.features.values())]))
