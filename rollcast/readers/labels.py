"""Columns whose values recur, and what their names and cells say about whether they hold ids."""

from collections.abc import Sequence

import polars as pl

from rollcast.readers import names
from rollcast.readers.cell_types import CellType, infer_cell_type
from rollcast.readers.cells import Cells
from rollcast.readers.values import holds_codes

_FEW_IDS = 20


def label_columns(cells: Cells, spare: Sequence[str], targets: Sequence[str]) -> list[str]:
    """The columns whose values recur and could be ids: anything but a wide range of fractions."""

    def could_be_ids(name: str) -> bool:
        sample = set(cells.sample(name))
        is_whole = all(text.removesuffix(".0").isdecimal() for text in sample)
        return cells.types[name] is not CellType.NUMBER or is_whole or len(sample) <= _FEW_IDS

    most = cells.frame.height / 2
    spare = _without_lone_number(cells, spare, targets)
    return [name for name in spare if could_be_ids(name) and 1 < cells.frame[name].n_unique() <= most]


def _without_lone_number(cells: Cells, spare: Sequence[str], targets: Sequence[str]) -> list[str]:
    """Leaves out the column that is bound to become the target."""
    numbers = [name for name in spare if cells.types[name] is CellType.NUMBER and not names.OWNER.spells(name)]
    target = cells.value_column or (numbers[0] if len(numbers) == 1 else None)
    return [name for name in spare if targets or name != target]


def one_of_each_grouping(cells: Cells, labels: list[str]) -> list[str]:
    """Ranks the columns, likeliest ids first. Of those that group the rows alike, only one is kept."""
    if len(labels) < 2:
        return labels
    ranked = sorted(labels, key=lambda name: (not hints_at_ids(name), cells.types[name] is not CellType.TEXT))
    first_of_grouping: dict[bytes, str] = {}
    for name in ranked:
        # Columns that group alike bring in their new values on the same rows, so few need comparing in full.
        column = cells.frame[name]
        firsts = column.arg_unique()
        rival = first_of_grouping.setdefault(firsts.to_numpy().tobytes(), name)
        if rival != name and hashed(column, cells.frame[rival]).n_unique() == len(firsts):
            labels = [label for label in labels if label != name]
    return [name for name in ranked if name in labels]


def without_implied(cells: Cells, columns: Sequence[str]) -> tuple[str, ...]:
    """Leaves out each column that follows from the others, as a region does from its store."""
    kept = list(columns)
    for name in reversed(columns):
        others = [cells.frame[other] for other in kept if other != name]
        if others and hashed(*others).n_unique() == hashed(*others, cells.frame[name]).n_unique():
            kept.remove(name)
    return tuple(sorted(kept, key=cells.names.index))


def holds_text(cells: Cells, name: str) -> bool:
    """Tells whether a column holds words, or codes such as 007, and not only numbers."""
    return any(infer_cell_type(text) is CellType.TEXT for text in cells.sample(name)) or holds_codes(cells.frame[name])


def hints_at_ids(name: str) -> bool:
    """Tells whether a column's name suggests that it holds series ids."""
    return names.SERIES_ID.occurs_in(name) or names.OWNER.spells(name)


def describes_rows(cells: Cells, name: str) -> bool:
    """Whether a column tells the state of things or the part of the calendar, by its name or by its words."""
    if names.OWNER.spells(name):
        return False
    is_said = names.CONDITION.occurs_in(name) or names.TIME.occurs_in(name) or names.MINUTE.spells(name)
    if is_said and not hints_at_ids(name):
        return True
    words = set(cells.sample(name))
    is_label = cells.types[name] in (CellType.TEXT, CellType.NUMBER)
    return not is_label or 2 * sum(map(names.CONDITION_VALUE.spells, words)) > len(words)


def hashed(*columns: pl.Series) -> pl.Series:
    """One number for each row, which is quicker to count and group by than the cells themselves."""
    return pl.DataFrame({str(number): column for number, column in enumerate(columns)}).hash_rows()
