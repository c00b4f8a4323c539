"""CSV, TSV and other text with a separator between the cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

import polars as pl

from forecast_core.errors import RollcastError
from rollcast.reading import limits
from rollcast.reading.cells import Cells, Origin, trimmed
from rollcast.reading.header import HEAD_ROWS, Layout, Row, find_layout
from rollcast.reading.kinds import Kind, cell_kind

_SEPARATORS = ",;\t| "
_BATCH_CELLS = 200_000


def read_delimited(text: TextIO, wanted: Sequence[str]) -> Cells:
    """Splits with `csv`, not polars, which gives up at a stray quote and cannot point to a ragged line."""
    head = list(islice(text, HEAD_ROWS))
    separator = _find_separator(head)
    lines: Iterator[str] = chain(head, text)
    if separator == " ":
        head, lines = [line.strip() for line in head], map(str.strip, lines)
    head_rows = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    first_line = 1
    try:
        numbered = [(row, head_rows.line_num) for row in head_rows]
        layout = find_layout([row for row, _ in numbered], wanted)
        limits.COLUMNS.check(len(layout.names))
        first_line += numbered[layout.first_data - 1][1] if layout.first_data else 0
        for _ in range(first_line - 1):
            next(lines)
        frame = pl.concat(_batches(rows, layout, first_line, separator), rechunk=False)
    except csv.Error as error:
        raise RollcastError(
            f"cannot split the file into cells near line {first_line - 1 + rows.line_num or head_rows.line_num} "
            f"({error}): look for an unpaired quotation mark there or above"
        ) from None
    header_line = None if layout.header is None else numbered[layout.header][1]
    origin = Origin("text", text.encoding, separator, header_line=header_line)
    return Cells.of_table(frame, layout.names, first_line, origin)


def _find_separator(head: Sequence[str]) -> str:
    """The declared separator, or the one that leaves the most text in cells which read as values."""
    if head and (declared := re.match(r'(?i)"?sep=([^"\r\n])', head[0])):
        return declared[1]

    def readable_characters(separator: str) -> float:
        rows = csv.reader((line[:300] for line in head), delimiter=separator, skipinitialspace=True)
        cells = (cell.strip() for row in rows if len(row) > 1 for cell in row)
        # Spaces also cut timestamps into readable pieces, so they count for little.
        weight = 0.05 if separator == " " else 1
        return weight * sum(len(cell) for cell in cells if cell_kind(cell) is not Kind.TEXT)

    return max(_SEPARATORS, key=readable_characters)


def _batches(rows: Iterator[Row], layout: Layout, first_line: int, separator: str) -> Iterator[pl.DataFrame]:
    width, height = len(layout.names), 0
    while True:
        # One flat list: keeping a list for each row would have the garbage collector take most of the time.
        cells: list[str] = []
        for row in islice(rows, max(_BATCH_CELLS // width, 200)):
            cells += row if len(row) == width else _fitted(row, layout, first_line + height, separator)
            height += 1
        if not cells:
            return
        limits.check_shape(height, width)
        yield trimmed(pl.DataFrame([pl.Series(str(n), cells[n::width], pl.String) for n in range(width)]))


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
