"""Raw points, as a file or a store hands them over."""

import hashlib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rollcast_core.time.steps import Step

POINT = np.dtype([("time", "<i8"), ("value", "<f8")])

Points: TypeAlias = NDArray[np.void]
"""One column of one series: `POINT` records with ascending, distinct UTC times. NaN is a missing reading."""

NO_POINTS: Points = np.empty(0, POINT)
LARGEST_NUMBER = 1e100
CATEGORY_FACTOR = 2.0**300
MAX_ID_BYTES = 512
VALUE = ""
"""The column name of a series' value. A feature's name is never empty."""


def make_points(times: ArrayLike, values: ArrayLike) -> Points:
    """Packs UTC times, in microseconds, and their values into one array of `POINT` records."""
    points = np.empty(np.shape(times), POINT)
    points["time"], points["value"] = times, values
    return points


def join_points(earlier: Points, later: Points) -> Points:
    """Field by field, since numpy takes twenty times as long to join records."""
    return make_points(np.append(earlier["time"], later["time"]), np.append(earlier["value"], later["value"]))


def category_code(text: str) -> float:
    """Returns the number that stands for a category, the same on every machine. Codes lie above `LARGEST_NUMBER`."""
    digest = hashlib.blake2b(unicodedata.normalize("NFC", text.strip()).encode(), digest_size=6).digest()
    return float(2**48 + int.from_bytes(digest, "little")) * CATEGORY_FACTOR


@dataclass(slots=True)
class Series:
    """One series: the points of the column to forecast, and those of its other columns by name."""

    target: Points
    features: Mapping[str, Points] = field(default_factory=dict)
    histories: Mapping[str, bytes] | None = field(default_factory=dict)
    """By column, what is remembered of older points. It is None until they are fetched from a store."""
    zone: str | None = None
    """Its own, if it has one, for a model that has none."""


@dataclass(frozen=True)
class SeriesTable:
    """All series of a file, by id."""

    series: Mapping[str, Series]
    step: Step
    """The step the points come at, before any `--step`."""
    categories: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    """For each text column, the text behind each code."""
