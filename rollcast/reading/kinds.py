"""What a cell or a column holds, judged by its looks."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache

from rollcast.reading.clock_times import CLOCK, CLOCK_TAIL, RANGE_END
from rollcast.reading.dates import parse_date
from rollcast.reading.missing import NO_NUMBER
from rollcast.reading.numbers import looks_like_number

_PLAIN_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_LONGEST_VALUE = 100


class Kind(StrEnum):
    DATE = "date"
    CLOCK = "time of day"
    NUMBER = "number"
    TEXT = "text"
    EMPTY = "empty"


@lru_cache(maxsize=4096)
def cell_kind(text: str) -> Kind:
    if _PLAIN_NUMBER.fullmatch(text):
        return Kind.NUMBER
    if text.lower() in NO_NUMBER:
        return Kind.EMPTY
    if len(text) > _LONGEST_VALUE:
        return Kind.TEXT
    start = re.sub(RANGE_END, "", text)
    date = re.sub(CLOCK_TAIL, "", start)
    if not looks_like_number(date) or date != start:
        if parse_date(date, "dmy") is not None or parse_date(date, "mdy") is not None:
            return Kind.DATE
        if parse_date(date, "ymd") is not None and not _is_clock(start):
            return Kind.DATE
    if _is_clock(start):
        return Kind.CLOCK
    return Kind.NUMBER if looks_like_number(text) else Kind.TEXT


def _is_clock(text: str) -> bool:
    marked = re.search(r"(?i)\d[:h]\d\d|^\d\d?\.\d\d\.\d\d|\d\s?[ap]\.?m\b", text)
    return bool(marked and re.match(CLOCK, text))


def column_kind(texts: Iterable[str]) -> Kind:
    filled = {text: kind for text in texts if (kind := cell_kind(text)) is not Kind.EMPTY}
    kinds = Counter(filled.values())
    # Some times of day, such as 10.11.00, pass for dates too.
    if kinds[Kind.CLOCK] and all(map(_is_clock, filled)) and len({text[-2:] for text in filled}) == 1:
        return Kind.CLOCK if next(iter(filled)).endswith("00") else kinds.most_common(1)[0][0]
    return max(Kind, key=kinds.__getitem__) if kinds else Kind.EMPTY
