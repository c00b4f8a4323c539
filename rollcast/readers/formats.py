"""Opens a file and hands it to the reader of its format, which is told by content and not by name."""

import gzip
import io
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

import chardet

from rollcast.readers import limits
from rollcast.readers.cells import Cells
from rollcast.readers.code_pages import describe_guess, mentioning
from rollcast.readers.crosstab import with_times_in_rows
from rollcast.readers.delimited import read_delimited
from rollcast.readers.records import read_json, read_parquet
from rollcast.readers.roles import named_columns
from rollcast.readers.workbook import read_workbook
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions

# With a longer list chardet takes Western European files for Thai or Cyrillic ones.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030")
_BLOCK_BYTES = 1 << 22
_JSON_START = re.compile(r'\s*((//|#|```).*\n\s*)*((\[\s*)*\{\s*"|\[\s*\[)')


def read_cells(path: Path, options: FileOptions, notes: list[str]) -> Cells:
    """A file's table, with its times running down the rows."""
    cells = _read_table(path, options, notes)
    with mentioning(cells.encoding_guess):
        return with_times_in_rows(cells, notes)


def _read_table(path: Path, options: FileOptions, notes: list[str]) -> Cells:
    wanted = [*options.time, *named_columns(options)]
    try:
        with path.open("rb") as file:
            stream = _unpacked(file)
            signature = _peek(stream, 4)
            if not signature:
                raise RollcastError(f"{path} is empty: export it again")
            if signature == b"PAR1":
                return read_parquet(io.BytesIO(stream.read()))
            if signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                return read_workbook(stream.read(), options.sheet, wanted, notes)
            return _read_text(stream, options, wanted, notes)
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise RollcastError(f"{path} is a damaged or incomplete gzip file: copy or export it again") from None
    except OSError as error:
        raise RollcastError(f"cannot read {path} ({error.strerror}): give the path of a data file") from None


def _unpacked(file: BinaryIO) -> BinaryIO:
    """The file's content, once it is known to be within the limits."""
    if not file.seekable():
        file = io.BytesIO(file.read())
    limits.BYTES.check(file.seek(0, io.SEEK_END))
    file.seek(0)
    stream = cast(BinaryIO, gzip.GzipFile(fileobj=file)) if _peek(file, 2) == b"\x1f\x8b" else file
    size = lines = 0
    while block := stream.read(_BLOCK_BYTES):
        size, lines = size + len(block), lines + block.count(b"\n")
        limits.BYTES.check(size)
        limits.ROWS.check(lines - 1)
    stream.seek(0)
    return stream


def _peek(stream: BinaryIO, size: int) -> bytes:
    start = stream.read(size)
    stream.seek(0)
    return start


def _read_text(stream: BinaryIO, options: FileOptions, wanted: list[str], notes: list[str]) -> Cells:
    if options.encoding:
        return _read_decoded(stream, options.encoding, options.sheet, wanted, notes)
    head = _peek(stream, _BLOCK_BYTES)
    encoding = chardet.detect(head, max_bytes=len(head), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise RollcastError(
            "the file is not CSV, text, XLSX, Parquet or JSON: save it as one of those, "
            "or name its --encoding if it is text"
        )
    with mentioning(describe_guess(encoding, head)):
        cells = _read_decoded(stream, encoding, options.sheet, wanted, notes)
    if guess := describe_guess(encoding, head, cells):
        notes.append(guess)
    return replace(cells, encoding_guess=guess)


def _read_decoded(stream: BinaryIO, encoding: str, sheet: str | None, wanted: list[str], notes: list[str]) -> Cells:
    try:
        text = io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise RollcastError(f"unknown --encoding {encoding!r}: use a name such as utf-8 or cp1252") from None
    try:
        with text:
            start = text.read(4096)
            text.seek(0)
            # `--encoding utf-8` leaves a byte order mark in the text.
            if start.startswith("\ufeff"):
                start = start.removeprefix(text.read(1))
            if _JSON_START.match(start):
                return read_json(text, sheet, wanted, notes)
            return read_delimited(text, wanted, notes)
    except UnicodeError:
        raise RollcastError(f"the file is not {encoding} text throughout: name its --encoding, such as utf-8") from None
