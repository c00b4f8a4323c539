"""CSV, TSV and other text with a separator between the cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

import polars as pl

from rollcast.readers import limits
from rollcast.readers.cell_types import CellType, infer_cell_type
from rollcast.readers.cells import Cells, FileInfo, trimmed
from rollcast.readers.header import HEAD_ROWS, Layout, Row, find_layout
from rollcast.readers.stacked import cells_below_header
from rollcast_core.errors import RollcastError

_PLAIN_SEPARATORS = ",;\t|"
_BATCH_CELLS = 200_000


def read_delimited(text: TextIO, wanted: Sequence[str], notes: list[str]) -> Cells:
    """Finds the separator and the header, and reads the table. `wanted` are the columns that the options name."""
    head = list(islice(text, HEAD_ROWS))
    separator = _find_separator(head)
    lines: Iterator[str] = chain(head, text)
    if separator == " ":
        # The mark of a commented header would count as a column.
        head, lines = [re.sub(r"^#\s+(?=[^\W\d])", "", line.strip()) for line in head], map(str.strip, lines)
    rows = csv.reader(head, delimiter=separator, skipinitialspace=True)
    try:
        numbered = [(row, rows.line_num) for row in rows]
    except csv.Error as error:
        raise _cannot_split(rows.line_num, error) from None
    head_rows = [row for row, _ in numbered]
    layout = find_layout(head_rows, wanted)
    limits.COLUMNS.check(len(layout.names))
    above = numbered[layout.first_data - 1][1] if layout.first_data else 0
    batches: list[pl.DataFrame] = []
    height = 0
    for batch in _batches(islice(lines, above, None), layout, above + 1, separator):
        height += batch.height
        limits.check_shape(height, batch.width)
        batches.append(trimmed(batch))
    header_line = None if layout.header is None else numbered[layout.header][1]
    file_info = FileInfo("text", text.encoding, separator, header_line=header_line)
    return cells_below_header(pl.concat(batches, rechunk=False), layout, head_rows, above + 1, file_info, notes)


def _find_separator(head: Sequence[str]) -> str:
    """The declared separator, or the one that leaves the most text in cells which read as values."""
    if head and (declared := re.match(r'(?i)"?sep=([^"\r\n])', head[0])):
        return declared[1]

    def readable_characters(separator: str) -> float:
        rows = csv.reader((line[:300] for line in head), delimiter=separator, skipinitialspace=True)
        cells = (cell.strip() for row in rows if len(row) > 1 for cell in row)
        # Spaces also cut timestamps into readable pieces, so they count for little.
        weight = 0.05 if separator == " " else 1
        return weight * sum(len(cell) for cell in cells if infer_cell_type(cell) is not CellType.TEXT)

    return max(_PLAIN_SEPARATORS + " ", key=readable_characters)


def _batches(lines: Iterator[str], layout: Layout, line: int, separator: str) -> Iterator[pl.DataFrame]:
    """polars splits plain lines fast. `csv` takes the rest, since it bears stray quotes and ragged lines."""
    width = len(layout.names)
    size = max(_BATCH_CELLS // width, 200)
    while (batch := list(islice(lines, size))) and (frame := _split_plain(batch, width, separator)) is not None:
        line += len(batch)
        yield frame
    rows = csv.reader(chain(batch, lines), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        # One flat list: keeping a list for each row would have the garbage collector take most of the time.
        cells: list[str] = []
        try:
            for row in islice(rows, size):
                cells += row if len(row) == width else _fitted(row, layout, line + rows.line_num - 1, separator)
        except csv.Error as error:
            raise _cannot_split(line + rows.line_num - 1, error) from None
        if not cells:
            return
        yield pl.DataFrame([pl.Series(str(column), cells[column::width], pl.String) for column in range(width)])


def _split_plain(lines: Sequence[str], width: int, separator: str) -> pl.DataFrame | None:
    block = "".join(lines)
    if separator not in _PLAIN_SEPARATORS or '"' in block or {line.count(separator) for line in lines} != {width - 1}:
        return None
    schema = {str(column): pl.String for column in range(width)}
    return pl.read_csv(block.encode(), has_header=False, separator=separator, schema=schema)


def _cannot_split(line: int, error: csv.Error) -> RollcastError:
    return RollcastError(
        f"cannot split the file into cells at line {line} ({error}): look for an unpaired quotation mark there or above"
    )


def _fitted(row: Row, layout: Layout, line: int, separator: str) -> Row:
    width = len(layout.names)
    overflows = any(cell.strip() for cell in row[width:])
    # Between spaces an empty cell leaves no trace, and those after it slip into the wrong columns.
    slips = separator == " " and len(row) < width
    if (overflows or slips) and layout.is_data(row):
        raise RollcastError(
            f"line {line} has {len(row)} cells where the table has {width} columns: give every column a name "
            f"and a cell, and put quotation marks around cells that hold {separator!r}"
        )
    return [*row[:width], *[""] * (width - len(row))]
