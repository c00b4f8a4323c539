"""Frames: a batch of series cut at their origins, in the user's units, with NaN where nothing was read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rollcast_core.arrays import Floats, Ints, Marks
from rollcast_core.file_options import SeriesKind
from rollcast_core.preprocess.grid import Grid
from rollcast_core.spec import ModelSpec
from rollcast_core.table import LARGEST_NUMBER, NO_POINTS, Points, Series


@dataclass(frozen=True)
class Frames:
    """A batch of series on the grid of steps, each cut at the origin of its forecast.

    Nothing is filled or scaled yet.
    """

    origins: Ints
    """[B]: the axis position of the last step of the context."""
    targets: Floats
    """[B, targets, context]"""
    covariates: Floats
    """[B, covariates, context + horizon]"""
    kinds: Sequence[SeriesKind] = ()
    """[B]: each series' kind, as far as its points tell. It is empty if all have the spec's kind."""
    marks: Marks | None = None
    """[B, context]: the grid's marks on the first target."""
    notes: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """By row, what the grid has to say."""

    @classmethod
    def from_series(cls, batch: Sequence[Series], spec: ModelSpec) -> Self:
        """Lays each series' newest points on the model's grid. Every series must hold a reading."""
        grid = target_grid(spec)
        origins, leading, kinds, marks, notes = grid.newest_steps(leading_columns(batch, spec), spec.context)

        def column(grid: Grid, name: str, ahead: int) -> Floats:
            points = [series.features.get(name, NO_POINTS) for series in batch]
            return grid.steps_around(points, origins, spec.context, ahead)

        targets = leading[:, None][:, : len(spec.targets)]
        if spec.targets[1:]:
            targets = np.stack([leading, *(column(grid, name, 0) for name in spec.targets[1:])], axis=1)
            targets[targets > LARGEST_NUMBER] = np.nan  # text, sent for a number
        covariates = np.full((len(batch), len(spec.covariates), spec.context + spec.horizon), np.nan)
        for index, covariate in enumerate(spec.covariates):
            cells = column(covariate_grid(spec), covariate.name, spec.horizon if covariate.known_ahead else 0)
            covariates[:, index, : cells.shape[1]] = cells
        return cls(origins, targets, covariates, kinds, marks, notes)

    def take(self, rows: list[int] | Ints | slice) -> "Frames":
        """Returns some of the rows, without their notes."""
        kinds = [self.kinds[row] for row in np.arange(len(self.kinds))[rows]] if self.kinds else ()
        marks = None if self.marks is None else self.marks[rows]
        return Frames(self.origins[rows], self.targets[rows], self.covariates[rows], kinds, marks)


def leading_columns(batch: Sequence[Series], spec: ModelSpec) -> list[Points]:
    """The columns whose newest readings set `as_of`: the values or, for a classifier, the newest features."""
    return [series.target for series in batch] if spec.targets else [_newest_feature(one, spec) for one in batch]


def _newest_feature(series: Series, spec: ModelSpec) -> Points:
    columns = (series.features.get(column.name, NO_POINTS) for column in spec.covariates if not column.known_ahead)
    readings = (points[~np.isnan(points["value"])] for points in columns)
    return max(filter(len, readings), key=lambda points: points["time"][-1], default=NO_POINTS)


def target_grid(spec: ModelSpec) -> Grid:
    """Returns the grid for the targets. A classifier has none, and the feature that leads it counts as a level."""
    return Grid(spec.step, spec.zone, spec.aggregate, spec.kind if spec.targets else "level")


def covariate_grid(spec: ModelSpec) -> Grid:
    """Returns the grid for the covariates.

    Finer ones are averaged, since a sum of temperatures depends on their rate.
    """
    return Grid(spec.step, spec.zone, "mean" if spec.aggregate or spec.kind else None)
