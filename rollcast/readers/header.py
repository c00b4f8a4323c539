"""Finds the header among title, metadata and unit rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import TypeAlias

from rollcast.readers import names
from rollcast.readers.cell_types import CellType, infer_cell_type
from rollcast.readers.numeric_times import run_of_years
from rollcast_core.errors import RollcastError

Row: TypeAlias = Sequence[str]

HEAD_ROWS = 300
_JUDGED_COLUMNS = 200
_CONVINCING_RUN = 5
_UNIT = re.compile(
    r"[(\[].*[)\]]|.{0,3}[%°/].{0,4}|[kMGm]?(Wh?|V|A|g|m|l|Pa|Hz|bar|B)|deg\w*|(?i:units?|avg|smp|.*(yyyy|hh:mm).*)"
)


@dataclass(frozen=True)
class Layout:
    """Where a table's header and data are, among the first rows of a file."""

    names: list[str]
    """One for each column, empty where the file has none."""
    header: int | None
    first_data: int
    anchor: int
    """The column that tells data rows from others: the dates, or failing those, numbers."""
    anchor_type: CellType

    def is_data(self, row: Row) -> bool:
        """Tells a row of data from a title, a unit or a remark."""
        return self.anchor < len(row) and infer_cell_type(row[self.anchor].strip()) is self.anchor_type


class NoTableError(RollcastError):
    """The file, or the sheet, holds no rows of data."""

    def __init__(self) -> None:
        super().__init__(
            "found no rows of data in the file: it needs a header, then a time and a value on each row "
            "(if it has them, name its --encoding)"
        )


def find_layout(head: Sequence[Row], wanted: Sequence[str]) -> Layout:
    """The layout of a table from its first rows. `wanted` are the column names that the options give."""
    rows = [[cell.strip() for cell in row] for row in head]
    types = [[infer_cell_type(cell) for cell in row[:_JUDGED_COLUMNS]] for row in rows]
    anchor, anchor_type = _find_anchor(types)
    if (header := _header_of_years(rows, types)) is not None:
        return Layout(rows[header], header, header + 1, max(run_of_years(rows[header])), CellType.NUMBER)
    is_data = [row[anchor : anchor + 1] == [anchor_type] for row in types]
    run = _first_long_run(is_data)
    body = [rows[index] for index in run]
    filled = {column for row in body for column, cell in enumerate(row) if cell}

    # A header repeated further down belongs to a second export pasted below the first.
    candidates = [
        index
        for index, row in enumerate(rows[: run[0]])
        if not is_data[index] and rows.index(row) == index and _names_enough(row, filled - {anchor})
    ]
    if not candidates:
        return Layout([""] * max(map(len, body)), None, is_data.index(True), anchor, anchor_type)
    folded = {names.folded(name) for name in wanted}
    header = max(reversed(candidates), key=lambda index: _likeness(rows[index], filled, anchor, folded))
    first_data = next(
        index for index in range(header + 1, len(rows)) if {CellType.DATE, CellType.NUMBER} & set(types[index])
    )
    unnamed = [""] if anchor > 0 and _has_row_names(rows[header], body) else []
    return Layout(unnamed + rows[header], header, first_data, anchor, anchor_type)


def _header_of_years(rows: Sequence[Row], types: Sequence[Sequence[CellType]]) -> int | None:
    """A header with a column for each year, which looks like a row of numbers."""
    for index, row in enumerate(rows[:-1]):
        if not (years := run_of_years(row)):
            if types[index].count(CellType.NUMBER) > 2:
                return None
            continue
        others = {cell_type for column, cell_type in enumerate(types[index]) if column not in years}
        # Readings can count up like years too, but they have a header above them.
        is_named = any(len({above[c] for c in years if c < len(above)} - {""}) == len(years) for above in rows[:index])
        return None if is_named or others & {CellType.NUMBER, CellType.DATE} else index
    return None


def _find_anchor(types: Sequence[Sequence[CellType]]) -> tuple[int, CellType]:
    def best_column(cell_type: CellType) -> tuple[int, int]:
        counts = Counter(column for row in types for column, found in enumerate(row) if found is cell_type)
        return max(sorted(counts.items()), key=lambda item: item[1], default=(0, 0))

    (date_column, dates), (number_column, numbers) = best_column(CellType.DATE), best_column(CellType.NUMBER)
    if not dates and not numbers:
        raise NoTableError
    # A date or two above a table of numbers is only metadata.
    if dates >= numbers or (dates > 1 and 4 * dates >= numbers):
        return date_column, CellType.DATE
    return number_column, CellType.NUMBER


def _first_long_run(is_data: Sequence[bool]) -> list[int]:
    runs = [list(run) for data, run in groupby(range(len(is_data)), is_data.__getitem__) if data]
    return max(runs, key=lambda run: min(len(run), _CONVINCING_RUN))


def _names_enough(row: Row, columns: set[int]) -> bool:
    named = sum(bool(cell) for column, cell in enumerate(row) if column in columns)
    return any(row) and (2 * named >= len(columns) or sum(map(bool, row)) > 1)


def _likeness(row: Row, filled: set[int], anchor: int, wanted: set[str]) -> float:
    """How much a row looks like the header: distinct names above the data, and none beside it."""
    above = {cell for column, cell in enumerate(row) if cell and column in filled}
    score = sum(1 if infer_cell_type(cell) is CellType.TEXT and not _UNIT.fullmatch(cell) else 0.4 for cell in above)
    score -= 0.1 * sum(bool(cell) for cell in row[max(filled) + 1 :])
    if anchor < len(row) and names.TIME.occurs_in(row[anchor]) and row[anchor] != "TS":
        score += 1 + names.TIME.spells(row[anchor])
    return score + len(filled) * len(wanted & set(map(names.folded, row)))


def _has_row_names(header: Row, body: Sequence[Row]) -> bool:
    """R numbers its rows in a first column that the header leaves out."""
    if not all(len(row) == len(header) + 1 and row[-1] and row[0].isdecimal() for row in body):
        return False
    return all(int(below[0]) > int(above[0]) for above, below in pairwise(body))
