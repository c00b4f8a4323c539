"""A file's rows, each with its series and its instant. No value has been read yet."""

from dataclasses import dataclass
from datetime import timedelta, timezone
from pathlib import Path

import numpy as np
import polars as pl

from rollcast.readers.cells import Cells
from rollcast.readers.code_pages import mentioning
from rollcast.readers.events import with_row_count
from rollcast.readers.formats import read_cells
from rollcast.readers.local_time import looks_local, to_instants
from rollcast.readers.roles import resolve_names, spare_columns
from rollcast.readers.series_columns import find_series_columns, refuse_merged_series
from rollcast.readers.series_ids import number_series
from rollcast.readers.sorted_rows import SortedRows, find_strays
from rollcast.readers.time_columns import find_time_columns
from rollcast.readers.timestamps import Timestamps, read_stamps, says_utc
from rollcast.readers.values import tolerated
from rollcast.readers.wording import counted, listed, quoted
from rollcast.readers.zones import zone_with
from rollcast_core.arrays import Ints
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import DAY, find_zone, to_datetime
from rollcast_core.time.steps import Step


@dataclass(frozen=True)
class RowSummary:
    """Counts of a file's rows and their faults, with the span and the step of their times."""

    rows: int
    """The rows that were kept, before duplicates are merged."""
    dropped: int
    duplicates: int
    gaps: int
    first: str
    """ISO 8601 on the file's own clock, with an offset only if the file has one."""
    last: str
    step: Step


@dataclass(frozen=True)
class TimedRows:
    """A file's cells, with the series and the instant of each row."""

    cells: Cells
    options: FileOptions
    """With the file's own spelling of each column."""
    time_columns: list[str]
    ids: list[str] | None
    sorted_rows: SortedRows
    row_summary: RowSummary
    stamps_have_offsets: bool
    notes: list[str]

    def require_distinct_times(self) -> None:
        """Stops where series have been merged, unless `--series none` asks for that."""
        options, sorted_rows = self.options, self.sorted_rows
        if options.series != options.id_columns or not self.row_summary.duplicates:
            return
        as_written = sorted_rows.order.argsort()
        keys = [pl.Series(sorted_rows.series_numbers[as_written]), pl.Series(sorted_rows.times[as_written])]
        others = [*spare_columns(self.cells, self.time_columns, options), *options.feature, *options.known]
        refuse_merged_series(self.cells, self.row_summary.duplicates, keys, others, options.target)


def read_rows(path: Path, options: FileOptions) -> TimedRows:
    """Reads a file as far as each row's series and time. `read_series` goes on from there."""
    find_zone(options.zone)
    notes: list[str] = []
    cells = read_cells(path, options, notes)
    with mentioning(cells.encoding_guess):
        return _timed_rows(cells, options, notes)


def _timed_rows(cells: Cells, options: FileOptions, notes: list[str]) -> TimedRows:
    if cells.file_info.header_line is None and cells.file_info.format in ("text", "workbook"):
        notes.append("the file has no header, so its columns go by their numbers")
    all_rows = cells.frame.height
    cells, options = with_row_count(cells, options, notes)
    options = resolve_names(cells, options)
    time_columns = [cells.find(name) for name in options.time] or find_time_columns(cells, notes)
    stamps = read_stamps(cells, time_columns, options, notes)
    keep = _rows_with_times(cells, time_columns, stamps, notes)
    cells, stamps = cells.where(keep), stamps.where(keep)

    if not options.series and not options.wide:
        spare = spare_columns(cells, time_columns, options)
        found = find_series_columns(cells, stamps.wall, spare, options.target, notes)
        options = options.model_copy(update={"series": found})
    ids, series_numbers = None, np.zeros(cells.frame.height, dtype=np.int64)
    if options.id_columns:
        keep = _rows_with_ids(cells, options.id_columns, notes)
        cells, stamps = cells.where(keep), stamps.where(keep)
        ids, series_numbers = number_series(cells, options.id_columns, notes)
    keep = _rows_in_range(cells, time_columns[0], stamps, series_numbers, notes)
    if not keep.all():
        cells, stamps, series_numbers = cells.where(keep), stamps.where(keep), series_numbers[keep.to_numpy()]

    placed = _with_implied_offsets(cells, time_columns, stamps, options, notes)
    instants = to_instants(cells, time_columns, placed, series_numbers, options)
    sorted_rows = SortedRows.of_rows(series_numbers, instants)
    options = _with_zone_of_offsets(placed, instants, sorted_rows, options, notes)
    row_summary = _summarise(sorted_rows, stamps, options, dropped=all_rows - cells.frame.height)
    have_offsets = placed.offsets.count() > 0
    if not have_offsets and not options.timezone and looks_local(sorted_rows, row_summary.step):
        notes.append(
            "the times are read as written, but skip or repeat an hour as local time does when the clocks "
            "change: if so, pass --timezone, such as --timezone Europe/Berlin"
        )
    return TimedRows(cells, options, time_columns, ids, sorted_rows, row_summary, have_offsets, notes)


def _rows_with_times(cells: Cells, columns: list[str], stamps: Timestamps, notes: list[str]) -> pl.Series:
    keep = stamps.wall.is_not_null()
    if keep.all():
        return keep
    rows = (~keep).arg_true()
    example = cells.cite(columns, rows[0])
    texts = cells.frame[columns[0]].gather(rows)
    # Totals and remarks below the table, and the headers of pasted exports, are no sign of a misreading.
    is_footer = (rows > (keep.arg_true().max() or 0)) & ~texts.str.contains(r"^\d").fill_null(False)
    unexplained = int((~is_footer & texts.ne_missing(columns[0])).sum())
    if not keep.any() or unexplained > max(tolerated(len(keep)), 2):
        raise RollcastError(
            f"cannot read the time in {counted(len(rows), 'row')}, such as {example}: write times like "
            f"2024-03-01 14:30, or name another column than {quoted(columns[0])} with --time COL"
        )
    for row in rows.head(100):
        texts_of_row = list(cells.frame.row(row))
        if texts_of_row != cells.names and set(texts_of_row) == set(cells.names):
            raise RollcastError(
                f"a second header, with {cells.cite(columns[0], row)}, has the columns in another order: "
                "put all rows in the same order"
            )
    notes.append(f"dropped {counted(len(rows), 'row')} with no readable time, such as {example}")
    return keep


def _rows_with_ids(cells: Cells, columns: tuple[str, ...], notes: list[str]) -> pl.Series:
    keep = cells.frame.select(pl.any_horizontal(pl.selectors.by_name(columns).is_not_null())).to_series()
    if nameless := int((~keep).sum()):
        problem = f"{counted(nameless, 'row')} with no id in column {listed(columns)}"
        example = cells.cite(columns, (~keep).arg_true()[0])
        if nameless > tolerated(len(keep)) or not keep.any():
            raise RollcastError(f"the file has {problem}, such as {example}: fill them in, or check --series")
        notes.append(f"dropped {problem}, such as {example}")
    return keep


def _rows_in_range(cells: Cells, column: str, stamps: Timestamps, series_numbers: Ints, notes: list[str]) -> pl.Series:
    strays = find_strays(series_numbers, stamps.wall.to_numpy())
    if strays.any():
        example = cells.cite(column, int(strays.argmax()))
        if strays.all():
            raise RollcastError(f"times such as {example} lie outside the years 1700 to 2249: check --time")
        notes.append(f"dropped {counted(int(strays.sum()), 'row')} dated far from the rest, such as {example}")
    return pl.Series(~strays)


def _with_implied_offsets(
    cells: Cells, columns: list[str], stamps: Timestamps, options: FileOptions, notes: list[str]
) -> Timestamps:
    if not stamps.offsets.has_nulls():
        return stamps
    if any(map(says_utc, columns)):
        if options.timezone:
            notes.append(f"the times are read as UTC, as the name {quoted(columns[-1])} says")
        return Timestamps(stamps.wall, stamps.offsets.fill_null(0))
    if not options.timezone and (stamps.offsets != 0).any():
        example = cells.cite(columns[0], stamps.offsets.is_null().arg_true()[0])
        raise RollcastError(f"some times have a UTC offset, but {example} has none: pass its --timezone")
    return stamps


def _with_zone_of_offsets(
    stamps: Timestamps, instants: Ints, sorted_rows: SortedRows, options: FileOptions, notes: list[str]
) -> FileOptions:
    """Days and months are local, so for such steps the file's offsets choose a zone where the user has not."""
    if options.timezone or stamps.offsets.has_nulls() or not (stamps.offsets != 0).any():
        return options
    step = Step.parse(options.step) if options.step else sorted_rows.step("UTC")
    if not (step and step.duration >= DAY and (zone := zone_with(instants, stamps.offsets.to_numpy()))):
        return options
    notes.append(f"days are those of {zone}, which has the file's UTC offsets (--timezone overrides this)")
    return options.model_copy(update={"timezone": zone})


def _summarise(sorted_rows: SortedRows, stamps: Timestamps, options: FileOptions, dropped: int) -> RowSummary:
    step = sorted_rows.step(options.zone) or (Step.parse(options.step) if options.step else None)
    if step is None:
        raise RollcastError("no series has two different times, so there is no step: add rows, or pass --step")
    return RowSummary(
        rows=len(sorted_rows.times),
        dropped=dropped,
        duplicates=int(sorted_rows.replaced.sum()),
        gaps=sorted_rows.count_gaps(step, options.zone),
        first=_as_written(stamps, int(sorted_rows.order[sorted_rows.times.argmin()])),
        last=_as_written(stamps, int(sorted_rows.order[sorted_rows.times.argmax()])),
        step=step,
    )


def _as_written(stamps: Timestamps, row: int) -> str:
    offset = stamps.offsets[row]
    zone = None if offset is None else timezone(timedelta(microseconds=offset))
    return to_datetime(stamps.wall[row]).replace(tzinfo=zone).isoformat()
