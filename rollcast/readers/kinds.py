"""What a cell or a column holds, judged by its looks."""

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


class Kind(StrEnum):
    DATE = "date"
    CLOCK = "time of day"
    NUMBER = "number"
    TRUTH = "true/false"
    TEXT = "text"
    EMPTY = "empty"


@lru_cache(maxsize=4096)
def cell_kind(text: str) -> Kind:
    if _PLAIN_NUMBER.fullmatch(text):
        return Kind.NUMBER
    if text.lower() in NO_NUMBER:
        return Kind.EMPTY
    if text.lower() in TRUTH_VALUES:
        return Kind.TRUTH
    if len(text) > _LONGEST_VALUE:
        return Kind.TEXT
    start = re.sub(RANGE_END, "", text)
    date = re.sub(CLOCK_TAIL, "", start)
    ends_well = date == start or re.match(CLOCK, start.removeprefix(date))
    if ends_well and any(parse_date(date, order) is not None for order in ("dmy", "mdy", "ymd")):
        return Kind.DATE
    if _is_clock(start):
        return Kind.CLOCK
    return Kind.NUMBER if looks_like_number(text) else Kind.TEXT


def _is_clock(text: str) -> bool:
    marked = re.search(r"(?i)\d[:h]\d\d|^\d\d?\.\d\d\.\d\d|\d\s?[ap]\.?m\b", text)
    return bool(marked and re.match(CLOCK, text))


def column_kind(texts: Iterable[str]) -> Kind:
    filled = {text: kind for text in texts if (kind := cell_kind(text)) is not Kind.EMPTY}
    counts = Counter[Kind](filled.values())
    # Some times of day, such as 10.11.00, pass for dates too.
    if counts[Kind.CLOCK] > 1 and all(map(_is_clock, filled)):
        return Kind.CLOCK
    return max(Kind, key=counts.__getitem__) if counts else Kind.EMPTY
