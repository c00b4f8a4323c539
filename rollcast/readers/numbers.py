"""Numbers written as text: decimal commas, thousands marks, accountants' signs and units."""

import re
import unicodedata
from collections.abc import Callable
from typing import Literal, TypeAlias

import polars as pl

from rollcast.readers.wording import quoted

DecimalMark: TypeAlias = Literal[".", ","]

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹]|CHF|EUR|USD|GBP)"
_UNIT = rf"^{_CURRENCY}\s?|\s?(?:{_CURRENCY}|[%°]\w?|[A-Za-zμ][A-Za-z/]{{0,5}})$|\s[A-Za-zμ/]{{1,5}}[23]$"
_RESPELLINGS = (
    (r"^[\u2212\u2013]", "-"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.*\d)-$", r"-\1"),
    (rf"^-({_CURRENCY})\s?", r"\1-"),
    (r"^'", ""),
)


def _notation(decimal: str, groups: str) -> str:
    return rf"^[+-]?(?:(?:[1-9]\d{{0,2}}{groups}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?$"


_NOTATIONS: dict[DecimalMark, str] = {
    # India groups by twos above the thousands.
    ".": _notation(".", r"(?:,\d\d)*(?:[, '\u2019]\d{3})+"),
    ",": _notation(",", r"(?:[. '\u2019]\d{3})+"),
}
_ANY_NOTATION = re.compile("|".join(_NOTATIONS.values()))
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def looks_like_number(text: str) -> bool:
    """Tells whether the text is a number in any notation, with or without a unit."""
    if _ANY_NOTATION.match(text):
        return True
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    return bool(_ANY_NOTATION.match(re.sub(_UNIT, "", text)))


def decimal_mark_shown(texts: pl.Series) -> DecimalMark | None:
    """The decimal mark that most of the cells which can be read only one way have."""
    point, comma = (texts.str.contains(notation) for notation in _NOTATIONS.values())
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    return None if points == commas else "." if points > commas else ","


def read_numbers(
    texts: pl.Series, separator: str | None, mark_of_file: Callable[[], DecimalMark | None], notes: list[str]
) -> pl.Series:
    """A column as floats, null where a cell is no number."""
    plain = texts.cast(pl.Float64, strict=False)
    # Where commas separate the cells, or the file has typed numbers, 1.234 is never in the thousands.
    if plain.null_count() == texts.null_count() and separator in (",", None):
        return plain
    texts = _tidied(texts, notes) if plain.null_count() > texts.null_count() else texts
    doubtful = texts.filter(texts.str.contains(_EITHER_WAY))
    mark: DecimalMark = "."
    if len(doubtful):
        mark = decimal_mark_shown(texts) or mark_of_file() or _likelier_mark(texts, doubtful[0], separator, notes)
    numbers = _read_with(texts, mark)
    if numbers.null_count() > texts.null_count():
        numbers = numbers.fill_null(_read_with(texts, "," if mark == "." else "."))
    return numbers.fill_null(plain)


def _read_with(texts: pl.Series, mark: DecimalMark) -> pl.Series:
    marks = {" ": "", "'": "", "\u2019": "", ".": "", ",": "", mark: "."}
    numbers = texts.str.replace_many(marks).cast(pl.Float64, strict=False)
    return pl.select(pl.when(texts.str.contains(_NOTATIONS[mark])).then(numbers)).to_series()


def _tidied(texts: pl.Series, notes: list[str]) -> pl.Series:
    if not texts.str.contains(r"[^0-9.,+-]|-$").any():
        return texts
    texts = texts.str.normalize("NFKC")
    for pattern, replacement in _RESPELLINGS:
        texts = texts.str.replace(pattern, replacement.replace(r"\1", "${1}"))
    numerals = texts.filter(texts.str.contains(r"\d"))
    units = numerals.str.extract(_UNIT, 0).drop_nulls().str.strip_chars()
    # Differing units, as in 900 MB and 1.2 GB, would need converting.
    if units.n_unique() == 1 and 2 * len(units) > len(numerals):
        notes.append(f"the unit {quoted(units[0])} is left off the numbers in column {quoted(texts.name)}")
        return texts.str.replace(_UNIT, "")
    return texts


def _likelier_mark(texts: pl.Series, example: str, separator: str | None, notes: list[str]) -> DecimalMark:
    """For a file in which every mark is followed by three digits."""
    beside_hundreds = texts.str.contains(r"^[+-]?[1-9]\d\d$").any()
    beside_thousands = texts.str.contains(r"^[+-]?\d{4,}$").any()
    written: DecimalMark = "," if "," in example else "."
    if written == "." and separator != ";":
        return "."
    groups_thousands = not beside_thousands and (beside_hundreds or (written == "," and separator != ";"))
    mark: DecimalMark = written if not groups_thousands else "." if written == "," else ","
    notes.append(
        f"{quoted(example)} in column {quoted(texts.name)} is read as "
        f"{_read_with(pl.Series([example]), mark)[0]:g}, though the file does not show its decimal mark: "
        "if that is wrong, save it with decimal points and no thousands marks"
    )
    return mark
