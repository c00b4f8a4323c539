"""Tells which series each row of a long table belongs to."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from forecast_core.arrays import Ints
from forecast_core.errors import RollcastError
from forecast_core.table import MAX_ID_BYTES
from rollcast.reading import limits, names
from rollcast.reading.cells import Cells
from rollcast.reading.kinds import Kind, cell_kind
from rollcast.reading.values import holds_codes, tolerated
from rollcast.reading.wording import listed, quoted

_ROWS_PER_TIME_OF_A_LONG_TABLE = 1.5
_FEW_IDS = 20


def number_series(column: pl.Series) -> tuple[list[str], Ints]:
    """The ids in order of appearance, and each row's place among them."""
    spellings = column.unique(maintain_order=True)
    limits.SERIES.check(len(spellings))
    normal = spellings.str.normalize("NFC")
    ids = normal.unique(maintain_order=True)
    if (too_long := ids.filter(ids.str.len_bytes() > MAX_ID_BYTES)).len():
        raise RollcastError(
            f"the id {quoted(too_long[0])} is longer than {MAX_ID_BYTES} bytes: shorten it, or check --series"
        )
    numbers = normal.cast(pl.Enum(ids)).to_physical().to_numpy().astype(np.int64)
    return ids.to_list(), numbers[column.cast(pl.Enum(spellings)).to_physical().to_numpy()]


def find_series_column(cells: Cells, times: pl.Series, spare: Sequence[str], notes: list[str]) -> str | None:
    """The column of ids, if the file makes one plain. `spare` are the columns with no other use."""
    labels = _label_columns(cells, spare)
    if not labels:
        return None
    repeats = len(times) - times.n_unique()
    found = [name for name in labels if _separates_series(cells, name, times, repeats)]
    if not found:
        return None
    counts = {cells.frame[name].n_unique() for name in found}
    if len(found) > 1 and counts != {cells.frame.select(pl.selectors.by_name(found)).n_unique()}:
        raise RollcastError(
            f"the file holds several series, and any of {listed(found)} could name them: choose with --series COL"
        )
    # These columns all group the rows alike, as an id and a name do.
    best = max(found, key=lambda name: (names.SERIES_ID.occurs_in(name), cells.kinds[name] is Kind.TEXT))
    notes.append(f"column {quoted(best)} is taken to name the series (--series overrides this)")
    return best


def refuse_merged_series(cells: Cells, repeats: int, keys: Sequence[pl.Series], spare: Sequence[str]) -> None:
    """Stops where most times are repeated in rows that other columns tell apart."""
    distinct = cells.frame.height - repeats
    if cells.frame.height < _ROWS_PER_TIME_OF_A_LONG_TABLE * distinct:
        return
    labels = _label_columns(cells, spare)
    if _count_distinct(*keys, *(cells.frame[name] for name in labels)) - distinct > repeats / 2:
        raise RollcastError(
            f"{repeats:,} of {cells.frame.height:,} rows repeat a time and differ in {listed(labels)}: "
            "name the column of ids with --series COL (join the columns first if it takes several), "
            "or name both a date and a time of day with --time"
        )


def _label_columns(cells: Cells, spare: Sequence[str]) -> list[str]:
    """The columns whose values recur and could be ids: anything but a wide range of fractions."""

    def could_be_ids(name: str) -> bool:
        sample = set(cells.sample(name))
        is_whole = all(text.removesuffix(".0").isdecimal() for text in sample)
        return cells.kinds[name] is not Kind.NUMBER or is_whole or len(sample) <= _FEW_IDS

    most = cells.frame.height / 2
    return [name for name in spare if could_be_ids(name) and 1 < cells.frame[name].n_unique() <= most]


def _separates_series(cells: Cells, name: str, times: pl.Series, repeats: int) -> bool:
    column = cells.frame[name]
    is_text = any(cell_kind(text) is Kind.TEXT for text in cells.sample(name)) or holds_codes(column)
    # Numbers that tell rows apart may as well be hours, slots or depths, unless their name says otherwise.
    if not (is_text or names.SERIES_ID.occurs_in(name)) or column.null_count() > tolerated(len(column)):
        return False
    is_named = names.SERIES_ID.spells(name) and (is_text or "id" in names.words(name))
    is_long = len(times) >= _ROWS_PER_TIME_OF_A_LONG_TABLE * (len(times) - repeats)
    if is_named and not is_long:
        # Devices that each keep their own clock share no timestamps.
        return True
    if not repeats or len(times) - _count_distinct(column, times) > repeats / 4:
        return False
    ids = column.n_unique()
    in_blocks = column.ne_missing(column.shift()).sum() <= ids
    side_by_side = is_long and ids <= 2 * times.unique_counts().to_numpy().max()
    return is_named or side_by_side or (in_blocks and repeats > len(times) / 20)


def _count_distinct(*columns: pl.Series) -> int:
    frame = pl.DataFrame({str(number): column for number, column in enumerate(columns)})
    return frame.hash_rows().n_unique()
