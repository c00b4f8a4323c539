"""All series of a table on one flat grid, of which every window is a view."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forecast_core.arrays import Floats, Ints
from forecast_core.errors import RollcastError
from forecast_core.frames import Frames, covariate_grid
from forecast_core.grid import Grid
from forecast_core.spec import ModelSpec
from forecast_core.table import LARGEST_NUMBER, NO_POINTS, Points, Series, SeriesTable, category_code, make_points

MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class _Piece:
    """A stretch of one series with no gap longer than a window, so that a stray timestamp costs nothing."""

    series: int
    origin: int
    steps: Ints
    columns: list[tuple[Ints, Floats]]


@dataclass(frozen=True)
class Panel:
    """Readings of the first target, or labels, are numbered in series order, then time order. Each can be an origin."""

    spec: ModelSpec
    series_ids: list[str]
    cells: Floats
    """[outputs + covariates, positions]. Padding keeps a window from reaching another series."""
    positions: Ints
    """[readings]: where each lies in `cells`."""
    axis: Ints
    """[readings]"""
    series: Ints
    """[readings]: an index into `series_ids`."""

    @classmethod
    def build(cls, table: SeriesTable, spec: ModelSpec) -> Self:
        pieces = [piece for index, one in enumerate(table.series.values()) for piece in _cut(one, index, spec)]
        if not pieces:
            raise RollcastError(f"no reading falls on a step of {spec.step}: check --target and --step")
        sizes = [int(piece.steps[-1] - piece.steps[0]) + spec.context + spec.horizon for piece in pieces]
        columns = 1 + len(spec.feature_names)
        if sum(sizes) * columns > MAX_CELLS:
            raise RollcastError(
                f"at steps of {spec.step} the data fills more than {MAX_CELLS:,} cells: "
                "use a longer --step, fewer columns or fewer series"
            )
        cells = np.full((columns, sum(sizes)), np.nan)
        positions = []
        for piece, size, end in zip(pieces, sizes, np.cumsum(sizes), strict=True):
            first_step = piece.steps[0] - spec.context + 1
            for row, (steps, values) in zip(cells, piece.columns, strict=True):
                inside = slice(*steps.searchsorted((first_step, first_step + size)))
                row[steps[inside] - first_step + end - size] = values[inside]
            positions.append(piece.steps - first_step + end - size)
        axis = np.concatenate([piece.origin + piece.steps * spec.step.width for piece in pieces])
        series = np.repeat([piece.series for piece in pieces], [len(piece.steps) for piece in pieces])
        return cls(spec, list(table.series), cells, np.concatenate(positions), axis, series)

    @property
    def outputs(self) -> int:
        """The rows of `cells` that are predicted: the targets, or a classifier's class numbers."""
        return len(self.spec.targets) or 1

    @property
    def views(self) -> Floats:
        """[positions, columns, context + horizon]"""
        return sliding_window_view(self.cells, self.spec.context + self.spec.horizon, axis=1).swapaxes(0, 1)

    def cut(self, readings: Ints) -> tuple[Frames, Floats]:
        """The frames that end at these readings, and what followed, [B, outputs, leads]."""
        spec = self.spec
        spans = self.views[self.positions[readings] - spec.context + 1]
        outputs, covariates = np.split(spans, [self.outputs], axis=1)
        covariates[:, [not covariate.known_ahead for covariate in spec.covariates], spec.context :] = np.nan
        frames = Frames(self.axis[readings], outputs[:, : len(spec.targets), : spec.context], covariates)
        return frames, outputs[..., spec.context + spec.first_lead - 1 :]

    def readings_within(self, first: int, last: int) -> Ints:
        """For each reading, how many lie from `first` to `last` steps away."""
        positions = self.positions
        return positions.searchsorted(positions + last, side="right") - positions.searchsorted(positions + first)

    def deviations(self, end: int) -> Floats:
        """[series, outputs]: each series' standard deviation up to `end`, or 1 where it is constant."""
        within = self.axis <= end
        series = self.series[within]
        bounds = np.flatnonzero(np.diff(series)) + 1
        deviations = np.ones((len(self.series_ids), self.outputs))
        for index, positions in zip(series[[0, *bounds]], np.split(self.positions[within], bounds), strict=True):
            for target, values in enumerate(self.cells[: len(self.spec.targets), positions]):
                values = values[~np.isnan(values)]
                if len(values) and values.min() < values.max():
                    deviations[index, target] = values.std()
        return deviations

    def seasonal_changes(self, end: int) -> Floats:
        """[series, targets]: the mean absolute change over a season, up to `end`. NaN where there is none."""
        within = self.axis <= end
        positions, series = self.positions[within], self.series[within]
        targets = self.cells[: len(self.spec.targets)]
        changes = np.abs(targets[:, positions] - targets[:, positions - (self.spec.seasons or (1,))[0]])
        totals, counts = (
            np.stack([np.bincount(series, row, len(self.series_ids)) for row in rows], axis=1)
            for rows in (np.nan_to_num(changes), ~np.isnan(changes))
        )
        return totals / np.where(totals > 0, counts, np.nan)


def _cut(series: Series, index: int, spec: ModelSpec) -> Iterator[_Piece]:
    grid = Grid(spec.step, spec.zone, spec.aggregate)
    origin, steps, values = grid.snap(_as_categories(series.target) if spec.classes else series.target)
    steps, values = steps[is_last := np.diff(steps, append=1) != 0], values[is_last]
    if spec.classes:
        values = _class_numbers(values, spec)
    grids = [grid] * len(spec.targets[1:]) + [covariate_grid(spec)] * len(spec.covariates)
    columns = [(steps, values)] + [
        column_grid.snap(series.features.get(name, NO_POINTS), origin)[1:]
        for name, column_grid in zip(spec.feature_names, grids, strict=True)
    ]
    for stretch in np.split(steps, np.flatnonzero(np.diff(steps) > spec.context + spec.horizon) + 1):
        if len(stretch):
            yield _Piece(index, origin, stretch, columns)


def label_text(number: float) -> str:
    return f"{number + 0:.15g}"


def _as_categories(labels: Points) -> Points:
    """Labels such as 0 and 1 are read as numbers, and must not be averaged like them."""
    distinct, which = np.unique(labels["value"], return_inverse=True)
    codes = [category_code(label_text(label)) if label <= LARGEST_NUMBER else label for label in distinct]
    return make_points(labels["time"], np.array(codes)[which])


def _class_numbers(codes: Floats, spec: ModelSpec) -> Floats:
    matches = codes[:, None] == [category_code(name) for name in spec.classes]
    if not matches.any(axis=1).all():
        raise RollcastError(f"the file has labels that the model does not know: it knows {', '.join(spec.classes)}")
    return np.asarray(matches.argmax(axis=1), np.float64)
