"""The same histories, dirtied in ordinary ways. The actuals stay as they are."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rollcast_core.table import Points, Series, join_points, make_points

Dirt: TypeAlias = Callable[[Points, np.random.Generator], Points]

_ABSURD = (65535.0, -9999.0, 4e8, 3e38)
_OUTAGE_STEPS = 10
_NEWEST = 500
"""Only so many points are dirtied. Further back, dirt would mostly go unseen."""


def _wild_reading(points: Points, rng: np.random.Generator) -> Points:
    """Anywhere, and in one history of ten as the newest. It is at least 100 times the largest real reading."""
    points = points.copy()
    at = -1 if rng.random() < 0.1 else rng.integers(len(points))
    points["value"][at] = rng.choice([size for size in _ABSURD if abs(size) > 100 * np.abs(points["value"]).max()])
    return points


def _gaps(points: Points, rng: np.random.Generator) -> Points:
    """One point in twenty is lost, and ten more in a row. The newest stays, and with it the origin."""
    is_kept, outage = rng.random(len(points)) > 0.05, rng.integers(len(points))
    is_kept[outage : outage + _OUTAGE_STEPS] = False
    is_kept[-1] = True
    return points[is_kept]


def _jitter(points: Points, rng: np.random.Generator) -> Points:
    most = _spacing(points) // 40
    return make_points(points["time"] + rng.integers(-most, most + 1, len(points)), points["value"])


def _stray(points: Points, rng: np.random.Generator) -> Points:
    """The newest value again, stamped 23 steps ahead."""
    return np.append(points, make_points(points["time"][-1:] + 23 * _spacing(points), points["value"][-1:]))


def _spacing(points: Points) -> int:
    return int(np.diff(points["time"]).min()) if len(points) > 1 else 1


def _together(points: Points, rng: np.random.Generator) -> Points:
    return _jitter(_wild_reading(_gaps(points, rng), rng), rng)


DIRT: dict[str, Dirt] = {
    "a wild reading": _wild_reading,
    "gaps": _gaps,
    "jitter": _jitter,
    "those three": _together,
    "a stray": _stray,
}


def dirtied(histories: list[Series], dirt: Dirt) -> list[Series]:
    rng = np.random.default_rng(0)
    return [
        Series(join_points(history.target[:-_NEWEST], dirt(history.target[-_NEWEST:], rng)), history.features)
        for history in histories
    ]
