"""All series of a table on one flat grid, of which every window is a view."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import SeriesKind
from rollcast_core.forecast.pipeline import slower_spec
from rollcast_core.preprocess.counters import read_register
from rollcast_core.preprocess.frames import Frames, covariate_grid, target_grid
from rollcast_core.preprocess.grid import WILD, GridColumn
from rollcast_core.preprocess.wild import wild_readings
from rollcast_core.spec import ModelSpec
from rollcast_core.table import LARGEST_NUMBER, NO_POINTS, Points, Series, SeriesTable, category_code, make_points

MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class _Piece:
    """A stretch of one series with no gap longer than a window, so that a stray timestamp costs nothing."""

    series: int
    origin: int
    steps: Ints
    columns: list[tuple[Ints, Floats]]

    def size(self, spec: ModelSpec) -> int:
        return int(self.steps[-1] - self.steps[0]) + spec.context + spec.horizon


@dataclass(frozen=True)
class Panel:
    """All series of a table on one grid, laid end to end in one array.

    The readings of the first target, or the labels, are numbered by series and then by time. Each can be the origin of
    a window.
    """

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
    kinds: list[SeriesKind]
    """Of each series."""
    slower: dict[int, tuple[Series, ModelSpec]]
    """The series that come too slowly for the step, by number, and how the built-in model answers them in service."""
    set_aside: int
    """The readings that are wild beyond doubt. They are left out, so that they are neither learned nor scored."""

    @classmethod
    def build(cls, table: SeriesTable, spec: ModelSpec) -> Self:
        """Lays the table on the spec's grid. Raises `RollcastError` if it is too large, or no reading fits."""
        pieces: list[_Piece] = []
        columns, kinds, slower, set_aside = 1 + len(spec.feature_names), [], {}, 0
        room = MAX_CELLS // columns
        for index, one in enumerate(table.series.values()):
            on_grid = target_grid(spec).snap(_as_categories(one.target) if spec.classes else one.target)
            own, wild = _cut(one, on_grid, index, spec)
            pieces += own
            set_aside += wild
            kinds.append(on_grid.kind)
            is_sparse = len(on_grid.steps) > 1 and 1.4 * len(on_grid.steps) < 1 - on_grid.steps[0]
            if is_sparse and spec.targets and (own_spec := slower_spec(one, spec)):
                slower[index] = one, own_spec
            room -= sum(piece.size(spec) for piece in own)
            if room < 0:
                raise RollcastError(
                    f"at steps of {spec.step} the data fills more than {MAX_CELLS:,} cells: "
                    "use a longer --step, fewer columns or fewer series"
                )
        if not pieces:
            raise RollcastError(f"no reading falls on a step of {spec.step}: check --target and --step")
        sizes = [piece.size(spec) for piece in pieces]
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
        return cls(spec, list(table.series), cells, np.concatenate(positions), axis, series, kinds, slower, set_aside)

    @property
    def note(self) -> str | None:
        """Tells the user what was left out of training, if anything was."""
        notes = []
        if self.set_aside:
            notes.append(f"wild readings are neither learned nor scored, and there are {self.set_aside:,}")
        if self.slower:
            notes.append(
                f"the built-in model answers {len(self.slower):,} of the series at their own step, "
                f"as they come too slowly for steps of {self.spec.step}"
            )
        return "; ".join(notes) or None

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
        kinds = [self.kinds[series] for series in self.series[readings].tolist()]
        frames = Frames(self.axis[readings], outputs[:, : len(spec.targets), : spec.context], covariates, kinds)
        return frames, outputs[..., spec.context + spec.first_lead - 1 :]

    def steps_of(self, number: int) -> Series:
        """Returns one series with a point for each step that has a reading, and its features to the last horizon."""
        spec, own = self.spec, slice(*self.series.searchsorted([number, number + 1]))
        positions, axis = self.positions[own], self.axis[own]
        # Each reading is followed by the cells up to the next or, at the end of a stretch, by a horizon.
        is_last = np.append(self._stretch_starts[own][1:] > positions[:-1], True)
        counts = np.where(is_last, spec.horizon + 1, np.diff(positions, append=0))
        offsets = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        times = spec.step.from_axis(np.repeat(axis, counts) + offsets * spec.step.width, spec.zone)
        columns = self.cells[:, np.repeat(positions, counts) + offsets]
        target, *features = (make_points(times, cells)[~np.isnan(cells)] for cells in columns)
        return Series(target, dict(zip(spec.feature_names, features, strict=True)))

    def looking_back(self, readings: Ints, steps: Ints) -> Floats:
        """[B, outputs, steps]: the cells so many steps before each reading, with NaN beyond its stretch."""
        places = self.positions[readings, None] - steps
        cells = self.cells[: self.outputs, places.clip(min=0)]
        return np.where(places >= self._stretch_starts[readings, None], cells, np.nan).swapaxes(0, 1)

    @cached_property
    def _stretch_starts(self) -> Ints:
        """[readings]: the position of the first reading that no padding parts from this one."""
        goes_on = (np.diff(self.series) == 0) & (np.diff(self.axis) == np.diff(self.positions) * self.spec.step.width)
        return np.maximum.accumulate(np.where(np.append(False, goes_on), 0, self.positions))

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


def _cut(series: Series, target: GridColumn, index: int, spec: ModelSpec) -> tuple[list[_Piece], int]:
    """With the number of wild readings that the pieces leave out."""
    others = [target_grid(spec).snap(series.features.get(name, NO_POINTS), target.origin) for name in spec.targets[1:]]
    columns, set_aside = [], 0
    for on_grid in (target, *others):
        is_last = np.diff(on_grid.steps, append=on_grid.steps[-1:] + 1) != 0
        is_sound = is_last & ~_is_wild(on_grid, spec) if spec.targets else is_last
        columns.append((on_grid.steps[is_sound], on_grid.values[is_sound]))
        set_aside += int(is_last.sum() - is_sound.sum())
    steps = columns[0][0]
    if spec.classes:
        columns[0] = steps, _class_numbers(columns[0][1], spec)
    for covariate in spec.covariates:
        on_grid = covariate_grid(spec).snap(series.features.get(covariate.name, NO_POINTS), target.origin)
        columns.append((on_grid.steps, on_grid.values))
    stretches = np.split(steps, np.flatnonzero(np.diff(steps) > spec.context + spec.horizon) + 1)
    return [_Piece(index, target.origin, stretch, columns) for stretch in stretches if len(stretch)], set_aside


def _is_wild(on_grid: GridColumn, spec: ModelSpec) -> Mask:
    is_wild: Mask = np.zeros(len(on_grid.steps), dtype=bool) if on_grid.marks is None else on_grid.marks == WILD
    # Gaps are closed up to whole seasons, which keeps each reading's phase and the array small.
    cycle = max(spec.seasons[:2], default=1)
    places = np.cumsum((np.diff(on_grid.steps, prepend=on_grid.steps[:1] - 1) - 1) % cycle + 1) - 1
    cells = np.full(places.max(initial=0) + 1, np.nan)
    cells[places] = on_grid.values
    is_wild |= np.isin(places, wild_readings(cells, spec.seasons, beyond_doubt=True))
    if on_grid.kind == "counter" and (register := read_register(on_grid.values, spec.step)):
        is_wild |= np.isnan(register.readings)
    return is_wild


def label_text(number: float) -> str:
    """Returns the name of a class whose label is a number."""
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
