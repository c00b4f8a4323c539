"""Reads users' files into a table of series."""

from rollcast.reading.reader import ColumnNotFound, Reading, read_file

__all__ = ["ColumnNotFound", "Reading", "read_file"]
