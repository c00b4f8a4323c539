"""Gives each row of a long table the id of its series."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rollcast.readers import limits
from rollcast.readers.cells import Cells
from rollcast.readers.values import look_alikes
from rollcast.readers.wording import listed, quoted
from rollcast_core.arrays import Ints
from rollcast_core.errors import RollcastError
from rollcast_core.table import MAX_ID_BYTES

_NO_BREAK_SPACE = "[\u00a0\u2007\u202f]"
_INVISIBLE = "[\u00ad\u200b\u2060\ufeff]"


def number_series(cells: Cells, columns: Sequence[str], notes: list[str]) -> tuple[list[str], Ints]:
    """The ids in order of appearance, and each row's place among them. Several columns are joined with `/`."""
    parts = pl.DataFrame([_one_spelling(cells.frame[name].fill_null(""), notes) for name in columns])
    joined = parts.select(pl.concat_str(pl.all(), separator="/")).to_series() if parts.width > 1 else parts.to_series()
    ids = joined.unique(maintain_order=True)
    limits.SERIES.check(len(ids))
    if parts.width > 1:
        _refuse_shared_ids(parts)
    if (too_long := ids.filter(ids.str.len_bytes() > MAX_ID_BYTES)).len():
        raise RollcastError(
            f"the id {quoted(too_long[0])} is longer than {MAX_ID_BYTES} bytes: shorten it, or check --series"
        )
    if len(alike := look_alikes(ids)):
        notes.append(f"the ids {listed(alike.to_list())} look alike, but are separate series")
    return ids.to_list(), joined.cast(pl.Enum(ids)).to_physical().to_numpy().astype(np.int64)


def _one_spelling(column: pl.Series, notes: list[str]) -> pl.Series:
    """Ids that look the same in a spreadsheet are the same. They take the shortest of their spellings."""
    written = column.unique(maintain_order=True)
    limits.SERIES.check(len(written))
    visible = written.str.normalize("NFC").str.replace_all(_INVISIBLE, "").str.replace_all(_NO_BREAK_SPACE, " ")
    spelling = pl.col("id")
    shortest = spelling.get(spelling.str.len_bytes().arg_min()).over(spelling.str.replace_all(r"\s+", " "))
    ids = visible.to_frame("id").select(shortest).to_series()
    if ids.equals(written):
        return column
    if len(merged := ids.filter(ids.is_duplicated()).unique(maintain_order=True)):
        notes.append(
            f"spellings of {listed(merged.to_list())} in column {quoted(column.name)} that differ only in "
            "spacing or invisible characters are read as one id"
        )
    return column.replace_strict(written, ids)


def _refuse_shared_ids(parts: pl.DataFrame) -> None:
    seen: dict[str, tuple[str, ...]] = {}
    for row in parts.unique(maintain_order=True).iter_rows():
        series_id = "/".join(row)
        if (other := seen.setdefault(series_id, row)) != row:
            raise RollcastError(
                f"({listed(other)}) and ({listed(row)}) in the columns {listed(parts.columns)} both make the id "
                f"{quoted(series_id)}: rename one of them, or give the --series columns in another order"
            )
