"""Reads spreadsheets."""

import fnmatch
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import fastexcel
import polars as pl

from rollcast.readers import limits
from rollcast.readers.cell_types import CellType
from rollcast.readers.cells import Cells, FileInfo, trimmed
from rollcast.readers.header import HEAD_ROWS, NoTableError, find_layout
from rollcast.readers.names import folded
from rollcast.readers.stacked import cells_below_header
from rollcast.readers.wording import listed, quoted
from rollcast_core.errors import RollcastError

# A cell that holds only a time of day lies on day zero of the workbook's calendar.
_DAY_ZERO = r"^(?:1899-12-3[01]|1904-01-01) (\d\d:)"
_END_OF_DAY_ZERO = "1900-01-01 00:00:00"
_FAR_CORNER = re.compile(r'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def read_workbook(content: bytes, sheet: str | None, wanted: Sequence[str], notes: list[str]) -> Cells:
    """Reads the named sheet, or else the one sheet that holds data."""
    try:
        if content.startswith(b"PK"):
            _check_size(content)
        book = fastexcel.read_excel(content)
        name = _find_sheet(book, sheet) if sheet else _sheet_with_data(book, wanted, notes)
        frame = _as_text(book, name)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise RollcastError(
            "the file is not a readable workbook: if it is a zip archive, unpack it; "
            "if it is damaged or has a password, save it again as plain XLSX or CSV"
        ) from None
    head = frame.head(HEAD_ROWS).fill_null("").rows()
    layout = find_layout(head, wanted)
    file_info = FileInfo("workbook", sheet=name, header_line=None if layout.header is None else layout.header + 1)
    return cells_below_header(frame[layout.first_data :], layout, head, layout.first_data + 1, file_info, notes)


def _check_size(content: bytes) -> None:
    """fastexcel lays out a sheet's whole extent, and aborts the process if that does not fit in memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.BYTES.check(sum(member.file_size for member in archive.infolist()))
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                corner = _FAR_CORNER.search(sheet.read(4096).decode(errors="replace"))
            if corner and _column_number(corner[1]) * int(corner[2]) > limits.CELLS.most:
                raise RollcastError(
                    f"a sheet reaches as far as cell {corner[1]}{corner[2]}, past the limit of "
                    f"{limits.CELLS.most:,} cells: delete the rows and columns beyond the data"
                )


def _column_number(letters: str) -> int:
    return reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, letters, 0)


def _find_sheet(book: fastexcel.ExcelReader, sheet: str) -> str:
    for name in book.sheet_names:
        if folded(name) == folded(sheet):
            return name
    raise RollcastError(f"there is no sheet {quoted(sheet)}: pass --sheet with one of {listed(book.sheet_names)}")


def _sheet_with_data(book: fastexcel.ExcelReader, wanted: Sequence[str], notes: list[str]) -> str:
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    merits: dict[str, tuple[bool, bool, bool, bool]] = {}
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, n_rows=HEAD_ROWS, dtypes="string")
        head = sheet.to_polars().fill_null("").rows()
        with suppress(NoTableError):
            layout = find_layout(head, wanted)
            merits[name] = (
                set(map(folded, wanted)) <= set(map(folded, layout.names)),
                sum(map(layout.is_data, head)) > 2,
                layout.anchor_type is CellType.DATE,
                sheet.visible == "visible",
            )
    if not merits:
        raise NoTableError
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1:
        raise RollcastError(f"the sheets {listed(best)} all hold data: choose one with --sheet NAME")
    notes.append(f"sheet {quoted(best[0])} is the one that holds the data (--sheet overrides this)")
    return best[0]


def _as_text(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    limits.check_shape(sheet.height, sheet.width)
    if not sheet.width:
        raise NoTableError
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return trimmed(pl.select(map(_cell_text, sheet.to_polars(), numbers)))


def _cell_text(text: pl.Series, number: pl.Series) -> pl.Expr:
    # As text, fastexcel rounds numbers to nine decimals.
    rounded = text.cast(pl.Float64, strict=False) != number
    clock = text.replace(_END_OF_DAY_ZERO, "24:00:00").str.replace(_DAY_ZERO, "$1")
    shown = clock if text.str.contains(_DAY_ZERO).sum() > 1 else text
    return pl.when(rounded).then(number.cast(pl.String)).otherwise(shown).alias(text.name)
