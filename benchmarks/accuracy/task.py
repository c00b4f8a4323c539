"""What every model is asked on one data set, and how its answer is scored."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Self

import numpy as np

from benchmarks.accuracy.data import DataSet, Track
from rollcast_core.arrays import Floats
from rollcast_core.bundle.folders import checksum
from rollcast_core.forecast import scores
from rollcast_core.preprocess.gaps import fill_gaps
from rollcast_core.spec import LEVELS, MEDIAN, Record
from rollcast_core.table import Series
from rollcast_core.time.steps import Step

WINDOWS = 256
"""Of each set. The peers answer only some of them."""
LONGEST_CONTEXT = 8192
"""The most steps that any peer reads."""
_NAIVE_CONTEXT = 500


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
    units: Floats
    """What each track's errors count in."""

    @classmethod
    def rolling(cls, data: DataSet, folder: Path, windows: int = WINDOWS) -> Self:
        """Origins drawn at random from the last fifth of each series. A competition's series has its one origin."""
        tracks = data.load(folder)
        origins = [
            (number, first)
            for number, track in enumerate(tracks)
            for first in range(_training_steps(data, track), len(track.cells) - data.horizon + 1)
            if not np.isnan(track.cells[first - 1] + track.cells[first])
        ]
        drawn = np.sort(np.random.default_rng(0).permutation(len(origins))[:windows])
        return cls(data, tracks, [origins[row] for row in drawn], np.array([_unit(data, track) for track in tracks]))

    @property
    def peer_rows(self) -> list[int]:
        """The windows that the peers answer too, spread evenly over the series and over time."""
        count = min(self.data.peer_windows, len(self.origins))
        return [(2 * row + 1) * len(self.origins) // (2 * count) for row in range(count)]

    def for_peers(self) -> Self:
        return replace(self, origins=[self.origins[row] for row in self.peer_rows])

    @property
    def step(self) -> Step:
        return Step.parse(self.data.step)

    @property
    def training(self) -> list[Track]:
        return [track.before(_training_steps(self.data, track)) for track in self.tracks]

    def histories(self, steps: int | None = None) -> list[Series]:
        """Each window's series up to its origin, whole or its newest `steps`. Covariates cover the horizon too."""
        return [
            self.tracks[number].series(first - steps if steps else 0, first, self.data.horizon)
            for number, first in self.origins
        ]

    def contexts(self, steps: int) -> Floats:
        """[windows, steps], with NaN where nothing was read."""
        return np.array([_cut(self.tracks[number].cells, first, steps) for number, first in self.origins])

    def covariates(self, steps: int) -> Floats:
        """[windows, covariates, steps + horizon], with NaN where nothing was read."""
        horizon = self.data.horizon
        cells = [
            _cut(cells, first + horizon, steps + horizon)
            for number, first in self.origins
            for cells in self.tracks[number].known.values()
        ]
        return np.reshape(cells, (len(self.origins), len(self.data.options.known), steps + horizon))

    @cached_property
    def actual(self) -> Floats:
        """[windows, horizon]"""
        return np.array([self.tracks[number].cells[first:][: self.data.horizon] for number, first in self.origins])

    @cached_property
    def fingerprint(self) -> str:
        """Tells whether a cached score answered these very questions."""
        parts = self.contexts(LONGEST_CONTEXT), self.covariates(LONGEST_CONTEXT), self.actual
        return checksum(b"".join(np.nan_to_num(part).astype(np.float32).tobytes() for part in parts))[:12]

    def score(self, quantiles: Floats, fit_seconds: float = 0.0, windows_per_second: float = 0.0) -> Score:
        """Scores [windows, Q, horizon] quantiles."""
        unit = self.units[[number for number, _ in self.origins], None]
        actual, ours, naive = self.actual / unit, quantiles / unit[:, None], self._seasonal_naive / unit[:, None]
        return Score(
            mae=scores.mae(actual, ours[:, MEDIAN]) / scores.mae(actual, naive[:, MEDIAN]),
            pinball=scores.pinball(actual, ours) / scores.pinball(actual, naive),
            coverage=scores.coverage(self.actual, quantiles),
            fit_seconds=fit_seconds,
            windows_per_second=windows_per_second,
        )

    @cached_property
    def _seasonal_naive(self) -> Floats:
        """The last day, week or year again, with the textbook's normal intervals."""
        cells, season, leads = self.contexts(_NAIVE_CONTEXT), self.step.seasons[0], np.arange(self.data.horizon)
        has_begun = np.arange(-_NAIVE_CONTEXT, -season) >= [[-first] for _, first in self.origins]
        fill_gaps(cells, (season,))
        deviation = np.sqrt(np.mean((cells[:, season:] - cells[:, :-season]) ** 2, axis=1, where=has_begun))
        spread = np.outer([NormalDist().inv_cdf(level) for level in LEVELS], np.sqrt(leads // season + 1))
        quantiles: Floats = cells[:, None, leads % season - season] + deviation[:, None, None] * spread
        return quantiles


def _training_steps(data: DataSet, track: Track) -> int:
    return len(track.cells) - data.horizon if data.group == "competitions" else len(track.cells) * 4 // 5


def _unit(data: DataSet, track: Track) -> float:
    """The training part's standard deviation. For the competitions it is their usual scale, that of MASE."""
    cells, season = track.cells[: _training_steps(data, track)], Step.parse(data.step).seasons[0]
    return scores.mae(cells[season:], cells[:-season]) if data.group == "competitions" else float(np.nanstd(cells))


def _cut(cells: Floats, end: int, steps: int) -> Floats:
    return np.pad(cells[max(end - steps, 0) : end], (max(steps - end, 0), 0), constant_values=np.nan)
