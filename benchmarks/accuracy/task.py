"""What every model is asked on one data set, and how its answer is scored."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Self

import numpy as np

from benchmarks.accuracy.sets import DataSet, Track
from rollcast_core.arrays import Floats
from rollcast_core.bundle.folders import checksum
from rollcast_core.forecast import scores
from rollcast_core.preprocess.gaps import fill_gaps
from rollcast_core.spec import DEFAULT_BUFFER, LEVELS, MEDIAN, Record
from rollcast_core.table import Series
from rollcast_core.time.steps import Step

WINDOWS = 256
"""Of each set. Chronos-2's speed sets this limit."""


class Score(Record):
    """The errors are relative to seasonal naive's."""

    mae: float
    pinball: float
    coverage: float
    fit_seconds: float = 0.0
    windows_per_second: float = 0.0


@dataclass(frozen=True)
class Task:
    data: DataSet
    tracks: list[Track]
    origins: list[tuple[int, int]]
    """Each is a track's number and that of its first cell to be forecast."""
    deviations: Floats
    """Of each track's training part: the unit that its errors count in."""

    @classmethod
    def rolling(cls, data: DataSet, folder: Path, windows: int = WINDOWS) -> Self:
        """Origins drawn at random from the last fifth of each series."""
        tracks = data.load(folder)
        origins = [
            (number, first)
            for number, (_, cells) in enumerate(tracks)
            for first in range(_training_steps(cells), len(cells) - data.horizon + 1)
            if not np.isnan(cells[first - 1] + cells[first])
        ]
        drawn = np.sort(np.random.default_rng(0).permutation(len(origins))[:windows])
        deviations = np.array([np.nanstd(cells[: _training_steps(cells)]) for _, cells in tracks])
        return cls(data, tracks, [origins[row] for row in drawn], deviations)

    @property
    def step(self) -> Step:
        return Step.parse(self.data.step)

    @property
    def training(self) -> list[Track]:
        return [Track(times[: _training_steps(cells)], cells[: _training_steps(cells)]) for times, cells in self.tracks]

    def histories(self, steps: int = DEFAULT_BUFFER) -> list[Series]:
        return [self.tracks[number].series(first - steps, first) for number, first in self.origins]

    @cached_property
    def contexts(self) -> Floats:
        """[windows, 500], with NaN where nothing was read."""
        padded = [np.pad(track.cells, (DEFAULT_BUFFER, 0), constant_values=np.nan) for track in self.tracks]
        return np.array([padded[number][first : first + DEFAULT_BUFFER] for number, first in self.origins])

    @cached_property
    def filled_contexts(self) -> Floats:
        cells = self.contexts.copy()
        fill_gaps(cells, self.step.seasons[:1])
        return cells

    @cached_property
    def actual(self) -> Floats:
        return np.array([self.tracks[number].cells[first:][: self.data.horizon] for number, first in self.origins])

    @property
    def fingerprint(self) -> str:
        """Tells whether a cached score answered these very questions."""
        return checksum(np.nan_to_num(np.hstack([self.contexts, self.actual])).astype(np.float32).tobytes())[:12]

    def score(self, quantiles: Floats, fit_seconds: float = 0.0, windows_per_second: float = 0.0) -> Score:
        """Scores [windows, Q, horizon] quantiles."""
        unit = self.deviations[[number for number, _ in self.origins], None]
        actual, ours, naive = self.actual / unit, quantiles / unit[:, None], self._seasonal_naive() / unit[:, None]
        return Score(
            mae=scores.mae(actual, ours[:, MEDIAN]) / scores.mae(actual, naive[:, MEDIAN]),
            pinball=scores.pinball(actual, ours) / scores.pinball(actual, naive),
            coverage=scores.coverage(self.actual, quantiles),
            fit_seconds=fit_seconds,
            windows_per_second=windows_per_second,
        )

    def _seasonal_naive(self) -> Floats:
        """The last day (or week, of daily data) again, with the textbook's normal intervals."""
        cells, season, leads = self.filled_contexts, self.step.seasons[0], np.arange(self.data.horizon)
        deviation = np.sqrt(np.mean((cells[:, season:] - cells[:, :-season]) ** 2, axis=1))[:, None, None]
        spread = np.outer([NormalDist().inv_cdf(level) for level in LEVELS], np.sqrt(leads // season + 1))
        quantiles: Floats = cells[:, None, leads % season - season] + deviation * spread
        return quantiles


def _training_steps(cells: Floats) -> int:
    return len(cells) * 4 // 5
