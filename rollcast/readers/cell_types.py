"""Tells what type of value a cell or a column holds, by its looks."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache

from rollcast.readers.clock_times import CLOCK, CLOCK_TAIL, RANGE_END
from rollcast.readers.dates import parse_date
from rollcast.readers.missing import NO_NUMBER
from rollcast.readers.numbers import looks_like_number

TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_PLAIN_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?")
_LONGEST_VALUE = 100


class CellType(StrEnum):
    """What a cell's text looks like. The values appear in the output of `rollcast inspect`."""

    DATE = "date"
    CLOCK = "time of day"
    NUMBER = "number"
    TRUTH = "true/false"
    TEXT = "text"
    EMPTY = "empty"


@lru_cache(maxsize=4096)
def infer_cell_type(text: str) -> CellType:
    """Returns the type that one cell's text looks like."""
    if _PLAIN_NUMBER.fullmatch(text):
        return CellType.NUMBER
    if text.lower() in NO_NUMBER:
        return CellType.EMPTY
    if text.lower() in TRUTH_VALUES:
        return CellType.TRUTH
    if len(text) > _LONGEST_VALUE:
        return CellType.TEXT
    start = re.sub(RANGE_END, "", text)
    date = re.sub(CLOCK_TAIL, "", start)
    ends_well = date == start or re.match(CLOCK, start.removeprefix(date))
    if ends_well and any(parse_date(date, order) is not None for order in ("dmy", "mdy", "ymd")):
        return CellType.DATE
    if _is_clock(start):
        return CellType.CLOCK
    return CellType.NUMBER if looks_like_number(text) else CellType.TEXT


def _is_clock(text: str) -> bool:
    marked = re.search(r"(?i)\d[:h]\d\d|^\d\d?\.\d\d\.\d\d|\d\s?[ap]\.?m\b", text)
    return bool(marked and re.match(CLOCK, text))


def infer_column_type(texts: Iterable[str]) -> CellType:
    """Returns the commonest type among a column's distinct cells that are not empty."""
    filled = {text: cell_type for text in texts if (cell_type := infer_cell_type(text)) is not CellType.EMPTY}
    counts = Counter[CellType](filled.values())
    # Some times of day, such as 10.11.00, pass for dates too.
    if counts[CellType.CLOCK] > 1 and all(map(_is_clock, filled)):
        return CellType.CLOCK
    return max(CellType, key=counts.__getitem__) if counts else CellType.EMPTY
