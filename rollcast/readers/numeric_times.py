"""Times written as numbers: years, decimal years, 20240301, spreadsheet serials and epochs."""

import re
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from rollcast_core.time.clock import DAY, SECOND

_YEARS = (1700, 2250)
_SERIALS = (10_000, 80_000)
_SERIAL_OF_1970 = 25_569
_EARLIEST_EPOCH = 1e8
_COMPACT_FORMAT = "%Y%m%d%H%M%S"
_COMPACT_PADDING = "00000101000000"
_YEAR_LABEL = re.compile(r"(?:[XYF]|YR|FY)? ?(\d{4})(?:\.0)?(?: ?[(\[].*[)\]]|\*+)?")
_LONGEST_YEAR_STEP = 10


def year_in(text: str) -> int | None:
    """The year that a label such as `2020`, `Y2020` or `2020 [YR2020]` stands for."""
    label = _YEAR_LABEL.fullmatch(text)
    return int(label[1]) if label and _YEARS[0] <= int(label[1]) < _YEARS[1] else None


def run_of_years(row: Sequence[str]) -> dict[int, int]:
    """The years in a row by their columns, if there are three or more that follow one another."""
    years = {column: year for column, text in enumerate(row) if (year := year_in(text)) is not None}
    steps = [later - earlier for earlier, later in pairwise(years.values())]
    if len(steps) < 2 or min(steps) <= 0 <= max(steps) or min(map(abs, steps)) > _LONGEST_YEAR_STEP:
        return {}
    return years


def is_year_or_serial(number: float) -> bool:
    """Tells whether a number could be a year or a spreadsheet's date. Many ordinary readings could too."""
    return _YEARS[0] <= number < _YEARS[1] or _SERIALS[0] <= number < _SERIALS[1]


def is_compact_date_or_epoch(number: float) -> bool:
    """Tells whether a number could be a date such as 20240301, or an epoch time in any unit."""
    is_compact = any(1900 <= number / 100**pairs < 2100 for pairs in range(1, 6))
    return is_compact or any(3e8 <= number / 1000**power < 4.2e9 for power in range(4))


def read_numeric_times(texts: pl.Series) -> tuple[pl.Series, str] | None:
    """Microseconds since 1970 and the name of the notation, if the numbers fit one."""
    numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_nan(None)
    typical = numbers.quantile(0.5, "lower")
    if not isinstance(typical, float) or not 0 < typical < 1e20:
        return None
    if (compact := _read_compact(numbers, typical)) is not None:
        return compact, "digits of a date"
    if _YEARS[0] <= typical < _YEARS[1]:
        months = _read_decimal_years(numbers)
        return None if months is None else (months, "decimal years")
    if _SERIALS[0] <= typical < _SERIALS[1]:
        seconds = ((numbers - _SERIAL_OF_1970) * (DAY // SECOND)).round()
        return (seconds * SECOND).cast(pl.Int64, strict=False), "spreadsheet serial dates"
    if typical < _EARLIEST_EPOCH:
        return None
    power = sum(typical >= 1000**power * _EARLIEST_EPOCH for power in range(1, 4))
    if (is_short := numbers.is_between(1e7, _EARLIEST_EPOCH)).any():
        # Among epochs, 20240101 is a slip and no instant in 1970.
        dates = numbers.cast(pl.Int64, strict=False).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        numbers = numbers.set((is_short & dates.is_not_null()).fill_null(False), None)
    micros = numbers * (SECOND / 1000**power)
    unit = ("seconds", "milliseconds", "microseconds", "nanoseconds")[power]
    return micros.round().cast(pl.Int64, strict=False), f"epoch {unit}"


def _read_decimal_years(years: pl.Series) -> pl.Series | None:
    """Months, where all numbers mark the start of one or all mark its middle."""
    for phase in (0, 0.5):
        exact = years * 12 - phase
        if ((exact - exact.round()).abs() < 0.1).all():
            months = exact.round().cast(pl.Int64, strict=False)
            firsts = (months // 12).cast(pl.String) + "-" + (months % 12 + 1).cast(pl.String) + "-1"
            return firsts.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False).cast(pl.Int64)
    return None


def _read_compact(numbers: pl.Series, typical: float) -> pl.Series | None:
    """From 2024 to 20240301143000. Hardly any run of epochs spells valid dates throughout."""
    digits = str(int(typical))
    earliest = _YEARS[0] if len(digits) <= 8 else 1900
    if len(digits) % 2 or len(digits) > 14 or not earliest <= int(digits[:4]) < _YEARS[1]:
        return None
    whole = pl.select(pl.when(numbers % 1 == 0).then(numbers)).to_series().cast(pl.Int64, strict=False)
    padded = whole.cast(pl.String) + _COMPACT_PADDING[len(digits) :]
    micros = padded.str.to_datetime(_COMPACT_FORMAT, time_unit="us", strict=False).cast(pl.Int64)
    return micros if micros.count() >= 0.9 * numbers.count() else None
