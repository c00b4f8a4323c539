"""Reads the time columns as they are written, before any time zone applies."""

import re
from dataclasses import dataclass
from typing import Self

import polars as pl

from rollcast.readers import names
from rollcast.readers.cell_types import CellType
from rollcast.readers.cells import Cells
from rollcast.readers.clock_times import CLOCK_TAIL, RANGE_END, read_clocks, split_fraction, start_of_range
from rollcast.readers.dates import read_dates
from rollcast.readers.numeric_times import read_numeric_times
from rollcast.readers.wording import listed, quoted
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import DAY

_SLICE_ROWS = 1_000_000


@dataclass(frozen=True)
class Timestamps:
    """The time of each row, as it is written in the file."""

    wall: pl.Series
    """Microseconds on the file's own clock, null where a time is unreadable."""
    offsets: pl.Series
    """Microseconds ahead of UTC, null where the file does not say."""

    def where(self, keep: pl.Series) -> Self:
        return self if keep.all() else type(self)(self.wall.filter(keep), self.offsets.filter(keep))


def read_stamps(cells: Cells, columns: list[str], options: FileOptions, notes: list[str]) -> Timestamps:
    """Reads one or more time columns, of text or of numbers, into a timestamp for each row."""
    date_columns, clock_columns = _split_roles(cells, columns)
    dates = cells.frame[date_columns[0]] if len(date_columns) == 1 else _joined_date(cells, date_columns)
    if len(date_columns) == 1 and cells.types[dates.name] is CellType.NUMBER:
        stamps = _from_numbers(cells, dates, notes)
    else:
        stamps = _from_text(dates, options, notes, has_clock_column=bool(clock_columns))
    if not clock_columns:
        return stamps
    text = _clock_text(cells, clock_columns, options, notes)
    clocks = _read_each_once(text.to_frame().select(split_fraction(pl.first())), options, notes)
    return Timestamps(stamps.wall // DAY * DAY + clocks.wall, clocks.offsets.fill_null(stamps.offsets))


def _split_roles(cells: Cells, columns: list[str]) -> tuple[list[str], list[str]]:
    """The columns of the date, and those of the time of day."""
    clock = [
        name
        for name in columns
        if cells.types[name] is CellType.CLOCK
        or (cells.types[name] is CellType.NUMBER and (names.HOUR.spells(name) or names.MINUTE.spells(name)))
    ]
    date = [name for name in columns if name not in clock]
    if len(columns) == 1 and cells.types[columns[0]] is not CellType.CLOCK:
        return columns, []
    if len(date) == 2 and not clock and not names.YEAR.spells(date[0]):
        date.sort(key=lambda name: cells.types[name] is not CellType.DATE)
        date, clock = date[:1], date[1:]
    if not date or len(date) > 3 or any(cells.types[name] is CellType.DATE for name in clock):
        raise RollcastError(
            f"cannot make a time of {listed(columns)}: pass --time once for a column of timestamps, "
            "or twice for a date and a time of day"
        )
    return date, clock


def _joined_date(cells: Cells, columns: list[str]) -> pl.Series:
    year, period, *day = (_without_point(cells.frame[name]) for name in columns)
    if names.QUARTER.spells(columns[1]):
        return year + "-Q" + period.str.strip_chars("Qq")
    if names.WEEK.spells(columns[1]):
        return year + "-W" + period.str.strip_chars("Ww")
    return year + "-" + period + "-" + (day[0] if day else "1")


def _without_point(numbers: pl.Series) -> pl.Series:
    return numbers.str.strip_suffix(".0")


def _clock_text(cells: Cells, columns: list[str], options: FileOptions, notes: list[str]) -> pl.Series:
    text = cells.frame[columns[0]]
    if cells.types[columns[0]] is not CellType.NUMBER:
        return start_of_range(text.str.replace(RANGE_END, ""))
    text = _without_point(text)
    hours = text.cast(pl.Float64, strict=False).drop_nulls()
    if len(columns) > 1:
        return text + ":" + _without_point(cells.frame[columns[1]]).str.zfill(2)
    if (hours >= 100).any():
        return text.str.zfill(4)
    if (hours > 24).any() or text.str.contains(r"[.,](\d|\d{3,})$").any():
        raise RollcastError(
            f"column {quoted(columns[0])} does not hold hours from 0 to 24: write the time of day like 14:30"
        )
    if hours.min() == 1 and hours.max() == 24 and options.stamp is None:
        notes.append("the hours run from 1 to 24: if each marks the end of its hour, pass --stamp end")
    return text


def _from_numbers(cells: Cells, texts: pl.Series, notes: list[str]) -> Timestamps:
    reading = read_numeric_times(texts)
    if reading is None:
        raise RollcastError(
            f"column {quoted(texts.name)} holds numbers that are not times, such as {cells.cite(texts.name, 0)}: "
            "name a column of dates, years or epoch times with --time COL"
        )
    wall, notation = reading
    notes.append(f"the numbers in column {quoted(texts.name)} are read as {notation}")
    offset = 0 if notation.startswith("epoch") else None
    return Timestamps(wall, pl.repeat(offset, len(wall), dtype=pl.Int64, eager=True))


def _from_text(texts: pl.Series, options: FileOptions, notes: list[str], *, has_clock_column: bool) -> Timestamps:
    parts = _split_stamps(texts)
    dates, clock = parts["date"], _read_each_once(parts, options, notes)
    distinct = dates.drop_nulls().unique(maintain_order=True).cast(pl.String)
    within_days = has_clock_column or clock.wall.n_unique() > 2
    days = read_dates(distinct.to_list(), texts.name, options.date_order, within_days=within_days, notes=notes)
    midnights = dates.replace_strict(days, default=None, return_dtype=pl.Int64) * DAY
    return Timestamps(midnights + clock.wall, clock.offsets)


def _split_stamps(texts: pl.Series) -> pl.DataFrame:
    """The `date`, `clock` and `fraction` of timestamps. The first two recur, so each is parsed only once."""
    stamp, tail = pl.col("stamp"), pl.col("tail")
    return pl.concat(
        part.select(stamp.str.replace(RANGE_END, ""))
        .with_columns(tail=stamp.str.extract(CLOCK_TAIL, 0))
        .select(
            *split_fraction(tail.fill_null("0:00")),
            date=stamp.str.strip_suffix(tail.fill_null("")).cast(pl.Categorical),
        )
        for part in texts.to_frame("stamp").iter_slices(_SLICE_ROWS)
    )


def _read_each_once(clocks: pl.DataFrame, options: FileOptions, notes: list[str]) -> Timestamps:
    distinct = clocks["clock"].drop_nulls().unique()
    read = read_clocks(distinct.cast(pl.String))
    abbreviations = read.filter(pl.col("offset").is_null())["zone"].drop_nulls().unique().sort()
    if len(abbreviations) and not options.timezone:
        notes.append(f"times marked {listed(abbreviations.to_list())} are read as written: pass their --timezone")
    each = read.select("since_midnight", "offset", clock=distinct)
    rows = clocks.join(each, on="clock", how="left", maintain_order="left")
    return Timestamps(rows["since_midnight"] + rows["fraction"], rows["offset"])


def says_utc(column: str) -> bool:
    """Tells whether a column's name says that its times are in UTC. `UTC+1` does not."""
    return names.UTC.occurs_in(column) and not re.search(r"[+-]\s?\d", column)
