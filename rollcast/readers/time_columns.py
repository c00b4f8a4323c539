"""Finds the column, or the columns, that hold the time."""

from statistics import median

import polars as pl

from rollcast.readers import names
from rollcast.readers.cell_types import CellType
from rollcast.readers.cells import Cells
from rollcast.readers.clock_times import CLOCK_TAIL
from rollcast.readers.numeric_times import is_compact_date_or_epoch, is_year_or_serial
from rollcast.readers.wording import listed, quoted
from rollcast_core.errors import RollcastError


def find_time_columns(cells: Cells, notes: list[str]) -> list[str]:
    """Returns the column of timestamps, or the columns that make up a date and a time of day."""
    dated = cells.named(CellType.DATE)
    numeric = [name for name in cells.named(CellType.NUMBER) if _is_numeric_time(cells, name)]
    parts = _date_parts(cells)
    # A constant date, such as that of the export, gives way to times that move.
    if any(cells.frame[name].n_unique() > 1 for name in dated) or not (numeric or parts):
        candidates = dated + [name for name in numeric if dated and names.TIME.spells(name)]
    elif parts and not any(is_compact_date_or_epoch(_typical(cells, name)) for name in numeric):
        return parts + _time_of_day(cells, parts, notes)
    else:
        candidates = dated + numeric
    if not candidates:
        raise RollcastError(
            f"found no column of dates among {listed(cells.names)}: name it with --time COL, "
            "and write its times like 2024-03-01 14:30"
        )
    date = _choose(cells, candidates, notes)
    return [date, *_time_of_day(cells, [date], notes)]


def _is_numeric_time(cells: Cells, name: str) -> bool:
    has_dates = bool(cells.named(CellType.DATE))
    is_named = names.TIME.occurs_in(name)
    if not is_named and (name != cells.names[0] or has_dates):
        return False
    typical = _typical(cells, name)
    return is_compact_date_or_epoch(typical) or (is_named and not has_dates and is_year_or_serial(typical))


def _typical(cells: Cells, name: str) -> float:
    numbers = pl.Series(cells.sample(name)).str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls()
    return float(median(numbers)) if len(numbers) else 0


def _date_parts(cells: Cells) -> list[str]:
    """The columns of a date that is split into year, month and day, or into year and week or quarter."""

    def spelt(*vocabularies: names.Vocabulary) -> list[str]:
        return [name for vocabulary in vocabularies for name in cells.names if vocabulary.spells(name)][:1]

    year, month, day = spelt(names.YEAR), spelt(names.MONTH), spelt(names.DAY)
    within_year = month + day if month and day else spelt(names.WEEK, names.MONTH, names.QUARTER)
    return year + within_year if year and within_year else []


def _time_of_day(cells: Cells, date: list[str], notes: list[str]) -> list[str]:
    """The columns that add a time of day to a bare date. A column such as `sunrise` does not."""
    clocks = cells.named(CellType.CLOCK)
    hours = [name for name in cells.named(CellType.NUMBER) if names.HOUR.spells(name) and name not in date]
    if not (clocks or hours) or _has_time_of_day(cells, date[0]):
        return []
    repeats = cells.frame.select(pl.selectors.by_name(date)).n_unique() < 0.75 * cells.frame.height

    def signs(name: str) -> int:
        adjacent = abs(cells.names.index(name) - cells.names.index(date[-1])) == 1
        named = any(words.occurs_in(name) for words in (names.TIME, names.START, names.END))
        return repeats + adjacent + named

    if clocks := [name for name in clocks if signs(name) >= 2]:
        return [_choose(cells, clocks, notes)]
    if hours and repeats:
        return hours[:1] + [name for name in cells.names if names.MINUTE.spells(name)][:1]
    return []


def _has_time_of_day(cells: Cells, name: str) -> bool:
    sample = pl.Series(cells.sample(name), dtype=pl.String)
    if cells.types[name] is CellType.NUMBER:
        return bool(sample.str.contains(r"^\d{9}|[.,]0*[1-9]").any())
    return sample.str.extract(CLOCK_TAIL, 0).drop_nulls().n_unique() > 1


def _choose(cells: Cells, candidates: list[str], notes: list[str]) -> str:
    if len(candidates) == 1:
        return candidates[0]
    variety = {name: cells.frame[name].n_unique() for name in candidates}
    finest = [name for name in candidates if variety[name] >= 0.9 * max(variety.values())]
    dated = [name for name in finest if cells.types[name] is not CellType.NUMBER]
    for narrowed in (
        dated,
        [name for name in finest if names.START.occurs_in(name)],
        [name for name in finest if not names.END.occurs_in(name)],
        [name for name in finest if any(_ends(cells, other, name) for other in finest if other != name)],
        [name for name in finest if names.UTC.occurs_in(name)],
    ):
        finest = [name for name in finest if name in narrowed] or finest
    if not all(cells.frame[name].equals(cells.frame[finest[0]]) for name in finest):
        raise RollcastError(f"the columns {listed(finest)} all hold times: choose one with --time COL")
    others = [name for name in candidates if name != finest[0]]
    notes.append(f"the time is taken from {quoted(finest[0])}, not {listed(others)} (--time overrides this)")
    return finest[0]


def _ends(cells: Cells, end: str, start: str) -> bool:
    """Whether `end` comes after `start` in the header, and mostly holds a neighbouring row's `start`."""
    starts, ends = cells.frame[start], cells.frame[end]
    chained = any((starts.shift(way) == ends).sum() > len(starts) / 2 for way in (-1, 1))
    return chained and cells.names.index(start) < cells.names.index(end)
