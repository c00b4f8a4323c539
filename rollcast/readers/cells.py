"""A file's table as named columns of text, whatever its format was."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Self

import polars as pl

from rollcast.readers.cell_types import CellType, infer_column_type
from rollcast.readers.header import NoTableError
from rollcast.readers.names import folded
from rollcast.readers.numbers import DecimalMark, decimal_mark_shown
from rollcast.readers.wording import listed, quoted
from rollcast_core.errors import RollcastError

_SAMPLED_CELLS = 50_000
_SAMPLED_ROWS = range(20, 400)


class ColumnNotFound(RollcastError):  # noqa: N818
    """An option names a column that the file lacks."""


@dataclass(frozen=True)
class FileInfo:
    """How the table was stored in its file. A field is None if the format has no such thing."""

    format: str
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    header_line: int | None = None


@dataclass(frozen=True)
class Cells:
    """A file's table, with every cell still as text."""

    frame: pl.DataFrame
    """Trimmed text, null where a cell is empty."""
    lines: pl.Series
    """Where each row is in the file, counted from 1."""
    file_info: FileInfo
    value_column: str | None = None
    """The column that the readings were gathered in, where the times ran across the header."""
    encoding_guess: str | None = None
    """A remark for the user, where a legacy code page was guessed."""

    @classmethod
    def of_table(cls, frame: pl.DataFrame, header: Sequence[str], first_line: int, file_info: FileInfo) -> Self:
        """Names the columns of trimmed text, and leaves out empty rows and columns that have no name."""
        columns = [
            column.alias(name)
            for column, name, given in zip(frame, distinct_names(header), header, strict=True)
            if given or column.null_count() < frame.height
        ]
        if not columns or not frame.height:
            raise NoTableError
        lines = pl.int_range(first_line, first_line + frame.height, dtype=pl.UInt32, eager=True)
        cells = cls(pl.DataFrame(columns), lines, file_info)
        return cells.where(cells.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series())

    def where(self, keep: pl.Series) -> Self:
        """Returns the rows for which `keep` is true."""
        return self if keep.all() else replace(self, frame=self.frame.filter(keep), lines=self.lines.filter(keep))

    @cached_property
    def names(self) -> list[str]:
        return self.frame.columns

    def find(self, name: str) -> str:
        """Returns the file's own spelling of a column that an option names, or raises `ColumnNotFound`."""
        if name in self.frame:
            return name
        alike = [candidate for candidate in self.names if folded(candidate) == folded(name)]
        if len(alike) == 1:
            return alike[0]
        close = [candidate for candidate in self.names if folded(candidate).startswith(folded(name))]
        close = close or get_close_matches(name, self.names, n=1)
        hint = f" (did you mean {quoted(close[0])}?)" if close else ""
        raise ColumnNotFound(
            f"there is no column {quoted(name)}{hint}. The columns are {listed(self.names, 60)}. "
            "If those look garbled, name the file's --encoding"
        )

    def cite(self, columns: str | Sequence[str], row: int) -> str:
        """Quotes a row's text in one or more columns, with its place in the file, for a message."""
        texts = [self.frame[row, name] or "" for name in ([columns] if isinstance(columns, str) else columns)]
        return f"{quoted(' '.join(texts))} on {'line' if self.file_info.separator else 'row'} {self.lines[row]}"

    def sample(self, name: str) -> list[str]:
        """Returns up to a few hundred of a column's filled cells, the same ones on each call."""
        size = min(max(_SAMPLED_CELLS // self.frame.width, _SAMPLED_ROWS.start), _SAMPLED_ROWS.stop)
        filled = self.frame[name].drop_nulls()
        return (filled if len(filled) <= size else filled.sample(size, seed=0)).to_list()

    @cached_property
    def types(self) -> dict[str, CellType]:
        """The type of each column, by its name."""
        return {name: self._infer_type(name) for name in self.names}

    def _infer_type(self, name: str) -> CellType:
        cell_type = infer_column_type(self.sample(name))
        if cell_type is CellType.EMPTY:
            return infer_column_type(self.frame[name].drop_nulls().unique(maintain_order=True).head(100))
        return cell_type

    def named(self, *types: CellType) -> list[str]:
        """Returns the names of the columns that have one of these types."""
        return [name for name, cell_type in self.types.items() if cell_type in types]

    @cached_property
    def decimal_mark(self) -> DecimalMark | None:
        """The decimal mark that the file's numbers show, if they show one."""
        numbers = [text for name in self.named(CellType.NUMBER) for text in self.sample(name)]
        return decimal_mark_shown(pl.Series(numbers, dtype=pl.String))


def trimmed(frame: pl.DataFrame) -> pl.DataFrame:
    """Strips spaces and invisible characters from the ends of each cell, and makes empty cells null."""
    text = pl.all().str.strip_chars(" \t\r\n\0\u00a0\u200b\u3000\ufeff")
    return frame.select(pl.when(text != "").then(text).name.keep())


def distinct_names(header: Sequence[str]) -> list[str]:
    """Returns a distinct name for each column. Unnamed and repeated ones get their number."""
    tidy = [" ".join(unicodedata.normalize("NFC", name).split()) for name in header]
    # polars would take these for patterns.
    unfit = {name for name, count in Counter(tidy).items() if count > 1 or re.fullmatch(r"\*|\^.*\$", name)}
    names = [
        f"column {number}" if not name else f"{name} (column {number})" if name in unfit else name
        for number, name in enumerate(tidy, 1)
    ]
    return names if len(set(names)) == len(names) else distinct_names(names)
