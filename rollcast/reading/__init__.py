"""Reads files as people save them: bytes to cells, cells to timed rows, rows to series."""

from rollcast.reading.cells import ColumnNotFound
from rollcast.reading.reader import Reading, read_file

__all__ = ["ColumnNotFound", "Reading", "read_file"]
