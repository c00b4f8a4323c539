"""How large a file may be. It is read into memory whole."""

from typing import NamedTuple

from rollcast_core.errors import RollcastError


class Limit(NamedTuple):
    """The most that a file may hold of something, and that thing's name in messages."""

    most: int
    things: str

    def check(self, count: int) -> None:
        """Raises `RollcastError` if the count is over the limit."""
        if count > self.most:
            raise RollcastError(
                f"the file has more than {self.most:,} {self.things}, which is the limit: "
                "split it, or leave out what is not needed"
            )


BYTES = Limit(4_000_000_000, "bytes once unpacked")
ROWS = Limit(50_000_000, "rows")
COLUMNS = Limit(50_000, "columns")
CELLS = Limit(300_000_000, "cells")
SERIES = Limit(1_000_000, "series")


def check_shape(rows: int, columns: int) -> None:
    """Raises `RollcastError` if a table has too many rows, columns or cells."""
    ROWS.check(rows)
    COLUMNS.check(columns)
    CELLS.check(rows * columns)
