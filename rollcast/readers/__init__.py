"""Reads files as people save them: bytes to cells, cells to timed rows, rows to series."""

from rollcast.readers.cells import ColumnNotFound
from rollcast.readers.reader import ParsedFile, read_file

__all__ = ["ColumnNotFound", "ParsedFile", "read_file"]
