"""Gathers a file's timed rows into series."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rollcast.readers.code_pages import mentioning
from rollcast.readers.events import kind_of_rows, spanning_the_file
from rollcast.readers.missing import SuspectCode
from rollcast.readers.roles import UnclearTargetError, spare_columns, with_target
from rollcast.readers.rows import RowSummary, TimedRows, read_rows
from rollcast.readers.values import ColumnValues, read_values
from rollcast.readers.wording import counted, listed, quoted
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions, SeriesKind
from rollcast_core.preprocess.kinds import shared_kind, shared_step
from rollcast_core.preprocess.wild import wild_readings
from rollcast_core.table import Points, Series, SeriesTable
from rollcast_core.time.clock import DAY, from_wall, to_wall

_MOST_SUSPECTS_SHOWN = 5
_FEW_CODES = 5
_MANY_REPEATS = 1 / 3


@dataclass(frozen=True)
class Column:
    """One column of the file, divided into series."""

    points: list[Points]
    """One entry for each id of a long table, else a single one."""
    categories: Mapping[float, str]
    """For a text column, the text behind each code."""
    suspects: list[SuspectCode]
    """The numbers that look like codes for a missing reading."""
    missing: int
    """How many rows have no reading."""
    conflicts: int
    """How many readings were replaced by a different one of the same time."""


@dataclass(frozen=True)
class ParsedFile:
    """What `read_file` returns: a file's series, and how the file was understood."""

    table: SeriesTable
    """The points as the file has them, on no grid."""
    options: FileOptions
    """The options as given, completed with the file's own column names and whatever was detected."""
    kind: SeriesKind
    """The kind of most of the series. `options.kind` is set only if one kind holds for all."""
    stamps_have_offsets: bool
    notes: list[str]
    """Remarks for the user, on each guess and each row that was left out."""
    row_summary: RowSummary
    columns: Mapping[str, Column]
    """The targets, then the other inputs."""
    ignored: list[str]
    """The names of the columns that are not used."""

    @property
    def suspects(self) -> list[SuspectCode]:
        """The numbers in any used column that look like codes for a missing reading."""
        return [suspect for column in self.columns.values() for suspect in column.suspects]

    def require_settled(self) -> None:
        """Raises `RollcastError` if the user must still decide about a missing-value code or about repeated times."""
        if self.suspects and not self.options.missing:
            raise RollcastError(str(self.suspects[0]))
        options, row_summary = self.options, self.row_summary
        is_told = options.kind or options.aggregate or options.series != options.id_columns
        if 2 * row_summary.duplicates > row_summary.rows and not (
            is_told or self.table.categories.get(options.target[0])
        ):
            raise RollcastError(
                f"{row_summary.duplicates:,} of {row_summary.rows:,} rows repeat a time: "
                "pass --kind events and a --target if such rows add up, or --kind level if the last one counts"
            )

    def summary(self) -> str:
        """Returns a few lines that tell the user what was read."""
        row_summary, options = self.row_summary, self.options
        uses = {
            "Target": options.target,
            "series": options.id_columns,
            "features": options.feature,
            "known ahead": options.known,
        }
        missing = sum(self.columns[name].missing for name in options.target)
        lines = [
            f"Read {counted(row_summary.rows, 'row')}, {len(self.table.series):,} series, "
            f"{row_summary.first} to {row_summary.last}, step {row_summary.step}",
            "; ".join(f"{use} {listed(columns, 6)}" for use, columns in uses.items() if columns),
            f"{counted(row_summary.gaps, 'gap')}, {counted(missing, 'missing value')}, "
            f"{counted(row_summary.duplicates, 'repeated time')}, {counted(row_summary.dropped, 'dropped row')}",
            *([f"Ignored columns: {listed(self.ignored, 30)}"] if self.ignored else []),
        ]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def read_file(path: Path, options: FileOptions, *, text_target: bool = False, stand_in: bool = False) -> ParsedFile:
    """Reads a CSV, text, XLSX, Parquet or JSON file into series. The format is told from the content.

    Args:
        path: The file, which may be gzipped.
        options: How to read it. What is left empty is detected, so `FileOptions()` is often enough.
        text_target: Lets the target be a category, as a classifier's is.
        stand_in: Says that the target is a feature in place of a missing label, and is to be read as a feature.

    Returns:
        The series, in `table`, and how the file was understood.

    Raises:
        ColumnNotFound: An option names a column that the file lacks.
        RollcastError: The file cannot be read, or is ambiguous. The message names the option that settles it.

    Example:
        parsed = read_file(Path("bikes.csv"), FileOptions(target=("rentals",)))
        print(parsed.summary())
    """
    rows = read_rows(path, options)
    with mentioning(rows.cells.encoding_guess):
        return read_series(rows, text_target=text_target, stand_in=stand_in)


def read_series(rows: TimedRows, *, text_target: bool = False, stand_in: bool = False) -> ParsedFile:
    """Reads the values of timed rows and gathers them into series. The flags are those of `read_file`."""
    notes = list(rows.notes)
    options, columns = _read_targets(rows, notes, text_target=text_target, stand_in=stand_in)
    for name in (*options.feature, *options.known):
        columns[name] = _to_column(rows, _read_values(rows, name, notes, may_be_text=True))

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

    first_day = to_wall(rows.sorted_rows.times.min(keepdims=True), options.zone) // DAY * DAY
    first, last = int(from_wall(first_day, options.zone)[0]), int(rows.sorted_rows.times.max())
    series = {
        series_id: Series(spanning_the_file(one.target, first, last, options.kind), one.features)
        for series_id, one in series.items()
        if len(one.target)
    }
    targets = [one.target for one in series.values()]
    kind, row_summary = options.kind or shared_kind(targets, options.aggregate), rows.row_summary
    if kind in ("state", "events") and not text_target:
        row_summary = replace(row_summary, step=shared_step(targets, options.zone, kind) or row_summary.step)
    notes += _kind_notes(options, rows)
    categories = {name: column.categories for name, column in columns.items() if column.categories}
    ignored = spare_columns(rows.cells, rows.time_columns, options)
    table = SeriesTable(series, row_summary.step, categories)
    return ParsedFile(table, options, kind, rows.stamps_have_offsets, notes, row_summary, columns, ignored)


def _read_targets(
    rows: TimedRows, notes: list[str], *, text_target: bool, stand_in: bool
) -> tuple[FileOptions, dict[str, Column]]:
    """With the options, now that they have the targets and any kind that the first one's rows show."""
    try:
        options = with_target(rows.cells, rows.time_columns, rows.options, notes, text_target=text_target)
    except UnclearTargetError:
        if rows.options.aggregate != "sum":
            rows.require_distinct_times()
        raise
    columns: dict[str, Column] = {}
    for name in options.target:
        values = _read_values(rows, name, notes, may_be_text=text_target, is_label=text_target and not stand_in)
        if not (columns or text_target):
            options = options.model_copy(update={"kind": kind_of_rows(rows.sorted_rows, values.numbers, options)})
        column = _to_column(rows, values, add_up=options.kind == "events")
        columns[name] = column if text_target else _without_lone_codes(column)
    if options.kind != "events":
        rows.require_distinct_times()
    return options, columns


def _kind_notes(options: FileOptions, rows: TimedRows) -> list[str]:
    if options.kind == "events" and not rows.options.kind:
        return [
            "the rows are read as events, which add up and are zero in a step with none: "
            "if such a step is unknown, pass --kind amount or --kind level"
        ]
    if not options.kind and rows.row_summary.duplicates > _MANY_REPEATS * rows.row_summary.rows:
        return ["of rows that share a time only the last counts: if they add up, pass --kind events and a --target"]
    return []


def _read_values(
    rows: TimedRows, name: str, notes: list[str], *, may_be_text: bool, is_label: bool = False
) -> ColumnValues:
    values = read_values(rows.cells, name, rows.options.missing, notes, may_be_text=may_be_text, is_label=is_label)
    if name in (*rows.options.feature, *rows.options.known) and np.isnan(values.numbers).all():
        notes.append(f"column {quoted(name)} holds no values")
    return values


def _to_column(rows: TimedRows, values: ColumnValues, *, add_up: bool = False) -> Column:
    points, conflicts = rows.sorted_rows.points(values.numbers, len(rows.ids) if rows.ids else 1, add_up)
    return Column(points, values.categories, list(values.suspects), int(np.isnan(values.numbers).sum()), conflicts)


def _without_lone_codes(target: Column) -> Column:
    """A code that comes a few times needs no question: it is set aside as any wild reading is."""

    def is_set_aside(suspect: SuspectCode) -> bool:
        code = float(suspect.code)
        holders = (points["value"] for points in target.points if code in points["value"])
        return suspect.count <= _FEW_CODES and all(
            code not in np.delete(values, wild_readings(values, (), beyond_doubt=True)) for values in holders
        )

    return replace(target, suspects=[suspect for suspect in target.suspects if not is_set_aside(suspect)])


def _gather(columns: Mapping[str, Column], options: FileOptions, ids: list[str] | None) -> dict[str, Series]:
    if options.wide:
        shared = {name: columns[name].points[0] for name in (*options.feature, *options.known)}
        return {name: Series(columns[name].points[0], shared) for name in options.target}
    target, *others = columns
    return {
        series_id: Series(columns[target].points[number], {name: columns[name].points[number] for name in others})
        for number, series_id in enumerate(ids or [target])
    }
