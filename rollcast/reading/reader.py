"""Gathers a file's timed rows into series."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from forecast_core.errors import RollcastError
from forecast_core.file_options import FileOptions
from forecast_core.table import Points, Series, SeriesTable
from rollcast.reading.code_pages import mentioning
from rollcast.reading.missing import SuspectCode
from rollcast.reading.roles import spare_columns, with_target
from rollcast.reading.rows import Coverage, Rows, read_rows
from rollcast.reading.values import read_values
from rollcast.reading.wording import counted, listed, quoted

_MOST_SUSPECTS_SHOWN = 5


@dataclass(frozen=True)
class Column:
    points: list[Points]
    """One entry for each id of a long table, else a single one."""
    categories: Mapping[float, str]
    suspects: list[SuspectCode]
    missing: int
    conflicts: int


@dataclass(frozen=True)
class Reading:
    table: SeriesTable
    """The points as the file has them, on no grid."""
    options: FileOptions
    """As given, with the file's own column names and any detected target, series columns or wide layout."""
    stamps_have_offsets: bool
    notes: list[str]
    coverage: Coverage
    columns: Mapping[str, Column]
    """The targets, then the other inputs."""
    ignored: list[str]

    @property
    def suspects(self) -> list[SuspectCode]:
        return [suspect for column in self.columns.values() for suspect in column.suspects]

    def require_settled(self) -> None:
        if self.suspects and not self.options.missing:
            raise RollcastError(str(self.suspects[0]))

    def summary(self) -> str:
        coverage, options = self.coverage, self.options
        uses = {
            "Target": options.target,
            "series": options.id_columns,
            "features": options.feature,
            "known ahead": options.known,
        }
        missing = sum(self.columns[name].missing for name in options.target)
        lines = [
            f"Read {counted(coverage.rows, 'row')}, {len(self.table.series):,} series, "
            f"{coverage.first} to {coverage.last}, step {coverage.step}",
            "; ".join(f"{use} {listed(columns, 6)}" for use, columns in uses.items() if columns),
            f"{counted(coverage.gaps, 'gap')}, {counted(missing, 'missing value')}, "
            f"{counted(coverage.duplicates, 'repeated time')}, {counted(coverage.dropped, 'dropped row')}",
            *([f"Ignored columns: {listed(self.ignored, 30)}"] if self.ignored else []),
        ]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def read_file(path: Path, options: FileOptions, *, text_target: bool = False, stand_in: bool = False) -> Reading:
    """Reads any supported file. With `text_target`, as for a classifier, the target may be a category.

    With `stand_in` the target is a feature in a missing label's place, and is read as one.
    """
    rows = read_rows(path, options)
    with mentioning(rows.cells.encoding_guess):
        return read_series(rows, text_target=text_target, stand_in=stand_in)


def read_series(rows: Rows, *, text_target: bool = False, stand_in: bool = False) -> Reading:
    notes = list(rows.notes)
    options = with_target(rows.cells, rows.time_columns, rows.options, notes, text_target=text_target)
    columns = {
        name: _read_column(rows, name, notes, may_be_text=text_target, is_label=text_target and not stand_in)
        for name in options.target
    } | {name: _read_column(rows, name, notes, may_be_text=True) for name in (*options.feature, *options.known)}

    series = _gather(columns, options, rows.ids)
    if empty := [series_id for series_id, one in series.items() if not len(one.target)]:
        if len(empty) == len(series):
            raise RollcastError(f"column {quoted(options.target[0])} holds no readings: name another --target")
        notes.append(f"left out {len(empty):,} series with no readings: {listed(empty)}")
    if conflicts := sum(column.conflicts for column in columns.values()):
        notes.append(f"repeated times replace {counted(conflicts, 'value')} with another: the last row wins")
    if "none" not in map(str.lower, options.missing):
        suspects = [suspect for column in columns.values() for suspect in column.suspects]
        notes += map(str, suspects[:_MOST_SUSPECTS_SHOWN])

    table = SeriesTable(
        {series_id: one for series_id, one in series.items() if len(one.target)},
        rows.coverage.step,
        {name: column.categories for name, column in columns.items() if column.categories},
    )
    ignored = spare_columns(rows.cells, rows.time_columns, options)
    return Reading(table, options, rows.stamps_have_offsets, notes, rows.coverage, columns, ignored)


def _read_column(rows: Rows, name: str, notes: list[str], *, may_be_text: bool, is_label: bool = False) -> Column:
    values = read_values(rows.cells, name, rows.options.missing, notes, may_be_text=may_be_text, is_label=is_label)
    points, conflicts = rows.timeline.points(values.numbers, len(rows.ids) if rows.ids else 1)
    missing = int(np.isnan(values.numbers).sum())
    if missing == len(values.numbers) and name in (*rows.options.feature, *rows.options.known):
        notes.append(f"column {quoted(name)} holds no values")
    return Column(points, values.categories, list(values.suspects), missing, conflicts)


def _gather(columns: Mapping[str, Column], options: FileOptions, ids: list[str] | None) -> dict[str, Series]:
    if options.wide:
        shared = {name: columns[name].points[0] for name in (*options.feature, *options.known)}
        return {name: Series(columns[name].points[0], shared) for name in options.target}
    target, *others = columns
    return {
        series_id: Series(columns[target].points[number], {name: columns[name].points[number] for name in others})
        for number, series_id in enumerate(ids or [target])
    }
