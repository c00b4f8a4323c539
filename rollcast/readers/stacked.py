"""Tables that stand one below another, each with its own header and perhaps its own title."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
import polars as pl

from rollcast.readers.cell_types import CellType, infer_cell_type, infer_column_type
from rollcast.readers.cells import Cells, FileInfo
from rollcast.readers.header import Layout, Row
from rollcast.readers.names import folded
from rollcast.readers.wording import listed
from rollcast_core.errors import RollcastError

TITLE_COLUMN = "table title"

_LONGEST_HEADING = 100
# Such lines differ between two exports of one series too.
_NAMES_NO_SERIES = re.compile(r"(?i)\d{1,4}[-/.]\d\d?[-/.]\d\d|\d:\d\d|^\W*(page|seite|total|summe|sum)\b")


def cells_below_header(
    frame: pl.DataFrame, layout: Layout, head: Sequence[Row], first_line: int, file_info: FileInfo, notes: list[str]
) -> Cells:
    """The rows of all tables in `frame`. Their titles become a column, which may turn out to name the series."""
    headers = _repeated_headers(frame, layout)
    if layout.header is None or not headers:
        return Cells.of_table(frame, layout.names, first_line, file_info)
    is_data = np.ones(frame.height, dtype=bool)
    headings = [_lines(head[: layout.header])]
    for header in headers:
        _require_same_columns(frame.row(header), layout, first_line + header)
        start = header - _count_other_rows(frame[max(header - _LONGEST_HEADING, 0) : header].reverse(), layout)
        units = _count_other_rows(frame[header + 1 : header + layout.first_data - layout.header], layout)
        is_data[start : header + 1 + units] = False
        headings.append(_lines(frame[start:header].fill_null("").rows()))
    notes.append(f"the file holds {len(headings):,} tables with the same columns, which are read together")

    names = layout.names
    if titles := _titles(headings) or _numbers_if_rivals(frame.filter(is_data), layout, len(headings)):
        table = np.searchsorted(headers, np.arange(frame.height), side="right")
        frame = frame.with_columns(pl.Series(TITLE_COLUMN, titles).gather(table))
        names = [*names, TITLE_COLUMN]
    # Emptied rows are left out like any others, and the rest keep their line numbers.
    emptied = frame.select(pl.when(pl.Series(is_data) & _has_cells(frame, layout)).then(pl.all()).name.keep())
    return Cells.of_table(emptied, names, first_line, file_info)


def _has_cells(frame: pl.DataFrame, layout: Layout) -> pl.Series:
    return frame.select(pl.any_horizontal(pl.nth(range(len(layout.names))).is_not_null())).to_series()


def _repeated_headers(frame: pl.DataFrame, layout: Layout) -> list[int]:
    named = [column for column, name in enumerate(layout.names) if name]
    if not named:
        return []
    column = layout.anchor if layout.anchor in named else named[0]
    if infer_cell_type(layout.names[column]) is layout.anchor_type:
        return []
    rows: list[int] = (
        frame.to_series(column).str.contains(f"(?i)^{pl.escape_regex(layout.names[column])}$").arg_true().to_list()
    )
    return rows


def _require_same_columns(header: Sequence[str | None], layout: Layout, line: int) -> None:
    found, first = ([folded(name or "") for name in names] for names in (header, layout.names))
    if found == first:
        return
    if sorted(found) == sorted(first):
        raise RollcastError(
            f"a second header, on line {line}, has the columns in another order: put all rows in the same order"
        )
    raise RollcastError(
        f"the file holds several tables, and the one on line {line} has other columns "
        f"({listed([name for name in header if name])}): save each table as a file of its own"
    )


def _count_other_rows(rows: pl.DataFrame, layout: Layout) -> int:
    """How many rows come before the first row of data."""
    for count, row in enumerate(rows.iter_rows()):
        if layout.is_data([cell or "" for cell in row]):
            return count
    return rows.height


def _lines(rows: Sequence[Row]) -> list[str]:
    lines = (" ".join(" ".join(row).split()).strip("#=*-_: ") for row in rows)
    return [line for line in lines if line and not _NAMES_NO_SERIES.search(line)]


def _titles(headings: list[list[str]]) -> list[str] | None:
    """The line of each heading that best tells the tables apart."""
    shared = set(headings[0]).intersection(*headings[1:])
    headings = [[line for line in heading if line not in shared] for heading in headings]
    lines = [[heading[-above] for heading in headings] for above in range(min(map(len, headings)), 0, -1)]
    best = max(lines, key=lambda titles: len(set(titles)), default=[])
    if len(set(best)) < 2:
        return None
    # Lines about the whole file may have shifted the first title.
    own = [line for line in headings[0] if line not in headings[1]]
    return [*(get_close_matches(best[1], own, n=1) or best[:1]), *best[1:]]


def _numbers_if_rivals(data: pl.DataFrame, layout: Layout, tables: int) -> list[str] | None:
    """Tables with no titles are numbered where nothing but their readings tells their rows apart."""
    if layout.anchor_type is not CellType.DATE:
        return None
    labels = [column.name for column in data if infer_column_type(column.drop_nulls().head(20)) is not CellType.NUMBER]
    are_rivals = bool(labels) and data.n_unique() >= 1.5 * data.n_unique(labels)
    return [f"table {number}" for number in range(1, tables + 1)] if are_rivals else None
