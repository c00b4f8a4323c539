"""Dates written as text, and the order of day and month in them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Literal, TypeAlias

import numpy as np

from rollcast.readers.wording import quoted
from rollcast_core.errors import RollcastError
from rollcast_core.time.clock import DAY
from rollcast_core.time.step_inference import infer_step

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
Days: TypeAlias = Mapping[str, int]
"""The readable dates of a column, as days since 1970."""

_ORDER_NAMES: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_ORDER_IN_NAME: dict[DateOrder, str] = {"dmy": r"(?<!y\W)dd\Wmm\Wyy", "mdy": r"mm\Wdd\Wyy"}
_MONTH_NAMES = (
    "jan january januar jän janv janvier ene enero gen gennaio januari",
    "feb february februar févr février febrero febbraio februari fev",
    "mar march mär mrz märz mars marzo mrt maart",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio mei",
    "jun june juni juin junio giu giugno",
    "jul july juli juil juillet julio lug luglio",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set settembre",
    "oct october okt oktober octobre octubre ott ottobre out",
    "nov november novembre noviembre",
    "dec december dez dezember déc décembre dic diciembre dicembre",
)
_MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_FILLER = re.compile(
    r"\b(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b|\b(at|of|de)\b|(?<=\d)(st|nd|rd|th)\b"
    r"|^(mo|di|mi|do|fr|sa|so)\b|[年月日년월일]"
)
_FIRST_YEAR_OF_LAST_CENTURY = 45
_EPOCH = date(1970, 1, 1).toordinal()


def parse_date(text: str, order: DateOrder) -> int | None:
    """Days since 1970. A week, month, quarter or year stands for its first day."""
    plain = _FILLER.sub(" ", unicodedata.normalize("NFKC", text).lower())
    if not re.fullmatch(r"[\s,.]*\w[\w\s/.,'-]{3,40}", plain):
        return None
    tokens = re.findall(r"[0-9]+|[^\W0-9_]+", plain)
    numbers = [token for token in tokens if token.isdecimal()]
    try:
        found = _to_date(numbers, [token for token in tokens if not token.isdecimal()], order)
    except (ValueError, OverflowError):
        return None
    return found.toordinal() - _EPOCH if found else None


def _to_date(numbers: list[str], words: list[str], order: DateOrder) -> date | None:
    by_length = sorted(numbers, key=len)
    match words, [len(number) for number in by_length]:
        case [], [8]:
            return date.fromisoformat(numbers[0])
        case [], [1 | 2, 1 | 2, 2 | 4]:
            fields = dict(zip("ymd" if len(numbers[0]) == 4 else order, numbers, strict=True))
            return date(_year(fields["y"]), int(fields["m"]), int(fields["d"]))
        case [] | ["m"], [1 | 2, 4]:
            return date(int(by_length[1]), int(by_length[0]), 1)
        case ["q"], [1, 2 | 4]:
            return date(_year(by_length[1]), 3 * int(by_length[0]) - 2, 1)
        case ["w"], [1 | 2, 4]:
            return date.fromisocalendar(int(by_length[1]), int(by_length[0]), 1)
        case [name], [2 | 4] if name in _MONTHS:
            return date(_year(numbers[0]), _MONTHS[name], 1)
        case [name], [1 | 2, 2 | 4] if name in _MONTHS:
            return date(_year(by_length[1]), _MONTHS[name], int(by_length[0]))
    return None


def _year(digits: str) -> int:
    if len(digits) == 4:
        return int(digits)
    if len(digits) != 2:
        raise ValueError(digits)
    return int(digits) + (1900 if int(digits) >= _FIRST_YEAR_OF_LAST_CENTURY else 2000)


def read_dates(
    texts: Sequence[str], column: str, given: DateOrder | None, *, within_days: bool, notes: list[str]
) -> Days:
    """Reads a column's distinct dates in one order. `within_days` says that days hold several times."""
    readings = {
        order: {text: day for text in texts if (day := parse_date(text, order)) is not None} for order in _ORDER_NAMES
    }
    if given:
        _refuse_other_order(readings, given, column)
        return readings[given]
    # Most dates with two-digit years can be read year first, but then they scatter over decades.
    rival = max(readings["dmy"], readings["mdy"], key=len)
    if len(readings["ymd"]) <= len(rival) and _span(readings["ymd"]) >= _span(rival):
        del readings["ymd"]
    most = max(map(len, readings.values()))
    possible = [order for order, days in readings.items() if len(days) == most]
    if all(readings[order] == readings[possible[0]] for order in possible):
        _refuse_other_order(readings, possible[0], column)
        if len(possible) == 1:
            notes.append(f"dates are read {_ORDER_NAMES[possible[0]]}: no other order fits them all")
        return readings[possible[0]]

    named = [order for order, hint in _ORDER_IN_NAME.items() if re.search(hint, column.lower())]
    gap_free = [order for order in possible if _is_gap_free(readings[order], within_days)]
    for orders, reason in ((named, "the column's name says so"), (gap_free, "only that leaves no gaps")):
        if len(orders) == 1 and orders[0] in possible:
            notes.append(f"dates are read {_ORDER_NAMES[orders[0]]}: {reason} (--date-order overrides this)")
            return readings[orders[0]]
    example = next(text for text in texts if len({readings[order].get(text) for order in possible}) > 1)
    raise RollcastError(
        f"dates such as {quoted(example)} in column {quoted(column)} can be read in more than one order: "
        "pass --date-order dmy (day first) or --date-order mdy (month first)"
    )


def _refuse_other_order(readings: Mapping[DateOrder, Days], order: DateOrder, column: str) -> None:
    other: DateOrder = "mdy" if order == "dmy" else "dmy"
    if order != "ymd" and (misfits := readings[other].keys() - readings[order].keys()):
        raise RollcastError(
            f"the date {quoted(min(misfits))} in column {quoted(column)} cannot be {_ORDER_NAMES[order]}: "
            f"write all dates in one order, and pass --date-order {other} if that is {_ORDER_NAMES[other]}"
        )


def _span(days: Days) -> int:
    return max(days.values(), default=0) - min(days.values(), default=0)


def _is_gap_free(days: Days, within_days: bool) -> bool:
    midnights = np.unique(list(days.values())) * DAY
    step = infer_step(midnights, "UTC")
    if step is None or (within_days and step.duration != DAY):
        return False
    return bool((np.diff(step.to_axis(midnights, "UTC")) == step.width).all())
