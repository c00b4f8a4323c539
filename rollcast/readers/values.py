"""Reads a column's cells as numbers, truth values or categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from rollcast.readers.cell_types import TRUTH_VALUES
from rollcast.readers.cells import Cells
from rollcast.readers.missing import NO_CATEGORY, NO_NUMBER, SuspectCode, suspect_codes
from rollcast.readers.numbers import read_numbers
from rollcast.readers.wording import counted, listed, quoted
from rollcast_core.arrays import Floats
from rollcast_core.errors import RollcastError
from rollcast_core.table import LARGEST_NUMBER, category_code


@dataclass(frozen=True)
class ColumnValues:
    """A column's cells as numbers. A category is a code, whose text is in `categories`."""

    numbers: Floats
    """One for each row. NaN is a missing reading."""
    categories: Mapping[float, str] = field(default_factory=dict)
    suspects: Sequence[SuspectCode] = ()


def tolerated(rows: int) -> int:
    """Returns how many faulty cells pass as flaws in the data. More mean that the column has been misunderstood."""
    return max(rows // 20, 1)


def holds_codes(texts: pl.Series) -> bool:
    """Whole numbers with leading zeros, such as 007, name things and do not measure them."""
    return bool(texts.str.contains(r"^0\d+$").any() and not texts.str.contains(r"[.,]").any())


def look_alikes(distinct: pl.Series) -> pl.Series:
    """The texts that differ from another only by a likely slip, such as in letter case."""
    return distinct.filter(distinct.str.normalize("NFKC").str.to_lowercase().str.strip_chars(".").is_duplicated())


def read_values(
    cells: Cells, name: str, missing: Sequence[str], notes: list[str], *, may_be_text: bool, is_label: bool = False
) -> ColumnValues:
    """Reads a column as numbers or, if it `may_be_text`, as categories.

    `missing` are the user's own codes for a missing reading. A classifier's label keeps its words, even yes and no.
    """
    codes = [code.strip().lower() for code in missing if code.strip().lower() != "none"]
    texts = cells.frame[name]
    if may_be_text and holds_codes(texts):
        return _read_categories(texts, codes, notes)
    filled = _without(texts, [*NO_NUMBER, *codes])
    number_notes: list[str] = []
    numbers = read_numbers(filled, cells.file_info.separator, lambda: cells.decimal_mark, number_notes)
    if numbers.count() < filled.count() and not is_label:
        numbers = numbers.fill_null(filled.str.to_lowercase().replace_strict(TRUTH_VALUES, default=None))
    if may_be_text and _is_text(filled, numbers):
        return _read_categories(texts, codes, notes)
    notes += number_notes
    _report_unreadable(cells, name, filled.is_not_null() & numbers.is_null(), notes)
    return _usable_numbers(cells, name, numbers.to_numpy(writable=True), codes, notes)


def suspects_in(cells: Cells, name: str) -> list[SuspectCode]:
    """The likely missing-value codes in a column that is not in use, and whose faults stop nothing."""
    numbers = read_numbers(cells.frame[name], cells.file_info.separator, lambda: cells.decimal_mark, [])
    return suspect_codes(name, numbers.to_numpy())


def _without(texts: pl.Series, words: Sequence[str]) -> pl.Series:
    others = texts.filter(texts.cast(pl.Float64, strict=False).is_null()).drop_nulls().unique()
    found = others.filter(others.str.to_lowercase().is_in(words))
    return texts.set(texts.is_in(found.implode()).fill_null(False), None) if len(found) else texts


def _is_text(filled: pl.Series, numbers: pl.Series) -> bool:
    """A few words among many different numbers are faults of a sensor, however often they come."""
    if 2 * numbers.count() >= filled.count():
        return False
    return numbers.drop_nulls().n_unique() <= 5 * filled.filter(numbers.is_null()).drop_nulls().n_unique()


def _report_unreadable(cells: Cells, name: str, unreadable: pl.Series, notes: list[str]) -> None:
    if not unreadable.any():
        return
    rows = unreadable.arg_true()
    problem = f"{counted(len(rows), 'cell')} with no number, such as {cells.cite(name, rows[0])}"
    if len(rows) > tolerated(len(unreadable)) or len(rows) == cells.frame[name].count():
        raise RollcastError(
            f"column {quoted(name)} has {problem}: pass --missing={quoted(cells.frame[rows[0], name])} "
            "if that means no reading, or name a column of numbers (--task classify takes a text target)"
        )
    notes.append(f"column {quoted(name)} has {problem}: read as missing")


def _usable_numbers(cells: Cells, name: str, numbers: Floats, codes: Sequence[str], notes: list[str]) -> ColumnValues:
    if codes:
        coded = pl.Series(codes).str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls()
        numbers[np.isin(numbers, coded.to_numpy())] = np.nan
    if (huge := np.abs(numbers) > LARGEST_NUMBER).any():
        notes.append(
            f"column {quoted(name)} has {counted(int(huge.sum()), 'number')} infinite or beyond "
            f"{LARGEST_NUMBER:g}, such as {cells.cite(name, int(huge.argmax()))}: read as missing"
        )
        numbers[huge] = np.nan
    return ColumnValues(numbers, suspects=suspect_codes(name, numbers))


def _read_categories(texts: pl.Series, codes: Sequence[str], notes: list[str]) -> ColumnValues:
    spellings = texts.drop_nulls().unique(maintain_order=True)
    spellings = spellings.filter(~spellings.str.to_lowercase().is_in([*NO_CATEGORY, *codes]))
    labels = spellings.str.normalize("NFC")
    label_codes = [category_code(label) for label in labels]
    if len(alike := look_alikes(labels.unique(maintain_order=True))):
        notes.append(f"{listed(alike.to_list())} in column {quoted(texts.name)} count as different categories")
    numbers = texts.replace_strict(spellings, label_codes, default=None, return_dtype=pl.Float64)
    return ColumnValues(numbers.to_numpy(), dict(zip(label_codes, labels, strict=True)))
