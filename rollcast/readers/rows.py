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
from rollcast.readers.stamps import Stamps, read_stamps, says_utc
from rollcast.readers.time_columns import find_time_columns
from rollcast.readers.timeline import Timeline, find_strays
from rollcast.readers.values import tolerated
from rollcast.readers.wording import counted, listed, quoted
from rollcast.readers.zones import zone_with
from rollcast_core.arrays import Ints
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import DAY, find_zone, to_datetime
from rollcast_core.time.steps import Step


@dataclass(frozen=True)
class Coverage:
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
class Rows:
    cells: Cells
    options: FileOptions
    """With the file's own spelling of each column."""
    time_columns: list[str]
    ids: list[str] | None
    timeline: Timeline
    coverage: Coverage
    stamps_have_offsets: bool
    notes: list[str]

    def require_distinct_times(self) -> None:
        """Stops where series have been merged, unless `--series none` asks for that."""
        options, timeline = self.options, self.timeline
        if options.series != options.id_columns or not self.coverage.duplicates:
            return
        as_written = timeline.order.argsort()
        keys = [pl.Series(timeline.owners[as_written]), pl.Series(timeline.times[as_written])]
        others = [*spare_columns(self.cells, self.time_columns, options), *options.feature, *options.known]
        refuse_merged_series(self.cells, self.coverage.duplicates, keys, others, options.target)


def read_rows(path: Path, options: FileOptions) -> Rows:
    find_zone(options.zone)
    notes: list[str] = []
    cells = read_cells(path, options, notes)
    with mentioning(cells.encoding_guess):
        return _timed_rows(cells, options, notes)


def _timed_rows(cells: Cells, options: FileOptions, notes: list[str]) -> Rows:
    if cells.origin.header_line is None and cells.origin.format in ("text", "workbook"):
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
    ids, owners = None, np.zeros(cells.frame.height, dtype=np.int64)
    if options.id_columns:
        keep = _rows_with_ids(cells, options.id_columns, notes)
        cells, stamps = cells.where(keep), stamps.where(keep)
        ids, owners = number_series(cells, options.id_columns, notes)
    keep = _rows_in_range(cells, time_columns[0], stamps, owners, notes)
    if not keep.all():
        cells, stamps, owners = cells.where(keep), stamps.where(keep), owners[keep.to_numpy()]

    placed = _with_implied_offsets(cells, time_columns, stamps, options, notes)
    instants = to_instants(cells, time_columns, placed, owners, options)
    timeline = Timeline.of_rows(owners, instants)
    options = _with_zone_of_offsets(placed, instants, timeline, options, notes)
    coverage = _coverage(timeline, stamps, options, dropped=all_rows - cells.frame.height)
    have_offsets = placed.offsets.count() > 0
    if not have_offsets and not options.timezone and looks_local(timeline, coverage.step):
        notes.append(
            "the times are read as written, but skip or repeat an hour as local time does when the clocks "
            "change: if so, pass --timezone, such as --timezone Europe/Berlin"
        )
    return Rows(cells, options, time_columns, ids, timeline, coverage, have_offsets, notes)


def _rows_with_times(cells: Cells, columns: list[str], stamps: Stamps, notes: list[str]) -> pl.Series:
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


def _rows_in_range(cells: Cells, column: str, stamps: Stamps, owners: Ints, notes: list[str]) -> pl.Series:
    strays = find_strays(owners, stamps.wall.to_numpy())
    if strays.any():
        example = cells.cite(column, int(strays.argmax()))
        if strays.all():
            raise RollcastError(f"times such as {example} lie outside the years 1700 to 2249: check --time")
        notes.append(f"dropped {counted(int(strays.sum()), 'row')} dated far from the rest, such as {example}")
    return pl.Series(~strays)


def _with_implied_offsets(
    cells: Cells, columns: list[str], stamps: Stamps, options: FileOptions, notes: list[str]
) -> Stamps:
    if not stamps.offsets.has_nulls():
        return stamps
    if any(map(says_utc, columns)):
        if options.timezone:
            notes.append(f"the times are read as UTC, as the name {quoted(columns[-1])} says")
        return Stamps(stamps.wall, stamps.offsets.fill_null(0))
    if not options.timezone and (stamps.offsets != 0).any():
        example = cells.cite(columns[0], stamps.offsets.is_null().arg_true()[0])
        raise RollcastError(f"some times have a UTC offset, but {example} has none: pass its --timezone")
    return stamps


def _with_zone_of_offsets(
    stamps: Stamps, instants: Ints, timeline: Timeline, options: FileOptions, notes: list[str]
) -> FileOptions:
    """Days and months are local, so for such steps the file's offsets choose a zone where the user has not."""
    if options.timezone or stamps.offsets.has_nulls() or not (stamps.offsets != 0).any():
        return options
    step = Step.parse(options.step) if options.step else timeline.step("UTC")
    if not (step and step.duration >= DAY and (zone := zone_with(instants, stamps.offsets.to_numpy()))):
        return options
    notes.append(f"days are those of {zone}, which has the file's UTC offsets (--timezone overrides this)")
    return options.model_copy(update={"timezone": zone})


def _coverage(timeline: Timeline, stamps: Stamps, options: FileOptions, dropped: int) -> Coverage:
    step = timeline.step(options.zone) or (Step.parse(options.step) if options.step else None)
    if step is None:
        raise RollcastError("no series has two different times, so there is no step: add rows, or pass --step")
    return Coverage(
        rows=len(timeline.times),
        dropped=dropped,
        duplicates=int(timeline.replaced.sum()),
        gaps=timeline.count_gaps(step, options.zone),
        first=_as_written(stamps, int(timeline.order[timeline.times.argmin()])),
        last=_as_written(stamps, int(timeline.order[timeline.times.argmax()])),
        step=step,
    )


def _as_written(stamps: Stamps, row: int) -> str:
    offset = stamps.offsets[row]
    zone = None if offset is None else timezone(timedelta(microseconds=offset))
    return to_datetime(stamps.wall[row]).replace(tzinfo=zone).isoformat()
