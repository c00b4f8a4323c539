"""Files whose rows are events, such as receipts: rows add up, and a step with none is zero."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from rollcast.readers.cell_types import CellType
from rollcast.readers.cells import Cells
from rollcast.readers.sorted_rows import SortedRows
from rollcast_core.arrays import Floats
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions, SeriesKind
from rollcast_core.preprocess.kinds import detect_kind, repeats_add_up
from rollcast_core.table import Points, make_points

_VOTERS = 50
_ROWS_JUDGED = 20_000


def with_row_count(cells: Cells, options: FileOptions, notes: list[str]) -> tuple[Cells, FileOptions]:
    """Where rows are to be counted, gives each a 1 in a column of its own, and makes that the target."""
    if not (options.count or (options.kind == "events" and not options.target and not options.wide)):
        return cells, options
    name = "number of rows"
    if options.target not in ((), (name,)) or options.wide or options.kind not in (None, "events"):
        raise RollcastError("--count forecasts the number of rows: leave out --target, --wide and --kind")
    if not options.count and cells.named(CellType.NUMBER):
        notes.append("the rows are counted: to add up a column in their place, name it with --target")
    counted = replace(cells, frame=cells.frame.with_columns(pl.lit("1").alias(name)))
    return counted, options.model_copy(update={"target": (name,), "kind": "events", "count": True})


def kind_of_rows(sorted_rows: SortedRows, values: Floats, options: FileOptions) -> SeriesKind | None:
    """The kind that only the file's rows can show: `events` by their repeated times, `amount` by their empty cells.

    It holds for every series of the file. Other kinds are told from each series' points.
    """
    if options.kind or options.aggregate not in (None, "sum"):
        return options.kind
    ends = np.append(np.flatnonzero(np.diff(sorted_rows.series_numbers)) + 1, len(sorted_rows.series_numbers))
    starts = np.maximum(np.append(0, ends[:-1]), ends - _ROWS_JUDGED)
    votes: Counter[SeriesKind] = Counter()
    for start, end in list(zip(starts.tolist(), ends.tolist(), strict=True))[:: len(ends) // _VOTERS + 1]:
        rows, times = sorted_rows.order[start:end], sorted_rows.times[start:end]
        as_written = rows.argsort()
        if repeats_add_up(times[as_written], np.nan_to_num(values[rows[as_written]]), options.aggregate):
            votes["events"] += 1
            continue
        points = make_points(times, values[rows])[~sorted_rows.replaced[start:end]]
        gaps = np.diff(points["time"])
        # A series with a reading at every step would look the same in any kind.
        if len(gaps) > 1 and (gaps.max() > 1.5 * gaps.min() or np.isnan(points["value"]).any()):
            votes[detect_kind(points, options.aggregate).kind] += 1
    kind = votes.most_common(1)[0][0] if votes else None
    return kind if kind == "events" or (kind == "amount" and np.isnan(values).any()) else None


def spanning_the_file(points: Points, first: int, last: int, kind: SeriesKind | None) -> Points:
    """A series that is written only when something happens goes on, in silence, for as long as its file does."""
    if kind not in ("state", "events") or not len(points):
        return points
    times = points["time"]
    if times[-1] < last:
        points = np.append(points, make_points([last], 0 if kind == "events" else points["value"][-1]))
    # An item that first sells long after the file begins is new, and had no zeros before that.
    if kind == "events" and 0 < times[0] - first <= 2 * np.diff(points["time"]).max(initial=0):
        points = np.append(make_points([first], 0), points)
    return points
