"""Chooses the features that the built-in model reads of a series."""

from collections.abc import Collection, Mapping

import numpy as np

from rollcast_core.table import Points, Series

MOST_FEATURES = 16
"""A regression inside one window has too few steps to tell more apart."""


def features_of(series: Series, targets: Collection[str]) -> tuple[str, ...]:
    """Returns the names of the features to read, in alphabetical order. Further `targets` are none."""
    if not series.features:
        return ()
    newest = {name: newest_reading(points) for name, points in series.features.items() if name not in targets}
    readable = {name: time for name, time in newest.items() if time is not None}
    return choose_features(readable, newest_reading(series.target) or 0)


def choose_features(newest: Mapping[str, int], present: int) -> tuple[str, ...]:
    """Chooses by the time of each feature's newest point: those that reach past the `present` first, then by name."""
    ranked = sorted(newest, key=lambda name: (newest[name] <= present, name))
    return tuple(sorted(ranked[:MOST_FEATURES]))


def newest_reading(points: Points) -> int | None:
    """Returns the time of the newest point that has a value, if any has."""
    times = points["time"][~np.isnan(points["value"])]
    return int(times[-1]) if len(times) else None
