"""A data set, and its series laid on their grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from benchmarks.accuracy.competitions import competition_series
from rollcast.readers import read_file
from rollcast_core.arrays import Floats, Ints
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.grid import Grid
from rollcast_core.preprocess.resampling import StepNumbering
from rollcast_core.table import Points, Series, make_points
from rollcast_core.time.steps import Step

Group = Literal["no covariates", "covariates", "competitions"]

_COMPETITIONS_END = np.datetime64("2020-01")


@dataclass(frozen=True)
class Track:
    """One series, a cell for each step, with NaN where nothing was read."""

    times: Ints
    cells: Floats
    known: Mapping[str, Floats] = field(default_factory=dict)
    """The covariates that are known ahead, on the same steps."""

    def before(self, end: int) -> Self:
        known = {name: cells[:end] for name, cells in self.known.items()}
        return replace(self, times=self.times[:end], cells=self.cells[:end], known=known)

    def series(self, start: int, end: int, ahead: int = 0) -> Series:
        """The points of the cells from `start` up to `end`. The covariates reach `ahead` steps further."""

        def points(cells: Floats, end: int) -> Points:
            part = slice(max(start, 0), end)
            is_read = ~np.isnan(cells[part])
            return make_points(self.times[part][is_read], cells[part][is_read])

        return Series(points(self.cells, end), {name: points(cells, end + ahead) for name, cells in self.known.items()})


@dataclass(frozen=True)
class DataSet:
    name: str
    file: str | None
    """None for a competition's set, which is found by its name."""
    options: FileOptions
    step: str
    horizon: int
    peer_windows: int = 256
    """How many windows the peers answer. Chronos-2's cost grows with the history and the covariates."""

    @property
    def group(self) -> Group:
        if self.file is None:
            return "competitions"
        return "covariates" if self.options.known else "no covariates"

    def load(self, folder: Path) -> list[Track]:
        """Finer points are averaged."""
        step, zone = Step.parse(self.step), self.options.zone
        if self.file is None:
            return [Track(_months(len(cells), step), cells) for cells in competition_series(self.name)]
        table = read_file(folder / self.file, self.options).table

        def on_grid(points: Points) -> Track:
            return _on_grid(points if step == table.step else _averaged(points, step, zone), step, zone)

        tracks = []
        for _, series in sorted(table.series.items()):
            track = on_grid(series.target)
            known = {name: _cells_at(track.times, on_grid(series.features[name])) for name in self.options.known}
            tracks.append(replace(track, known=known))
        return tracks


def _months(count: int, step: Step) -> Ints:
    """The package has no dates. All series end together, so that one split by time suits them all."""
    months = _COMPETITIONS_END + np.arange(-count, 0) * step.count
    return np.asarray(months, "datetime64[us]").astype(np.int64)


def _on_grid(points: Points, step: Step, zone: str) -> Track:
    origin, steps, values, *_ = Grid(step, zone, kind="level").snap(points)
    cells = np.full(1 - steps[0], np.nan)
    cells[steps - steps[0]] = values
    return Track(step.from_axis(origin + np.arange(steps[0], 1) * step.width, zone), cells)


def _cells_at(times: Ints, track: Track) -> Floats:
    cells = np.full(len(times), np.nan)
    cells[np.isin(times, track.times)] = track.cells[np.isin(track.times, times)]
    return cells


def _averaged(points: Points, step: Step, zone: str) -> Points:
    """Plain means, so that the actuals owe nothing to the preparation that is being scored."""
    numbering = StepNumbering.local(step, zone, points["time"][-1])
    # The last step is completed from the one before it.
    later = make_points(points["time"] + step.duration, points["value"])
    later = later[later["time"] > points["time"][-1]]
    points = np.append(points, later[numbering.numbers(later["time"]) == numbering.numbers(points["time"][-1:])])
    numbers, places, counts = np.unique(numbering.numbers(points["time"]), return_inverse=True, return_counts=True)
    return make_points(numbering.starts(numbers), np.bincount(places, points["value"]) / counts)
