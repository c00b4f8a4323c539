"""Turns a table whose times run across the header into one with a row for each time."""

from dataclasses import replace

import numpy as np
import polars as pl

from rollcast.readers import names
from rollcast.readers.cell_types import CellType, infer_cell_type
from rollcast.readers.cells import Cells, distinct_names
from rollcast.readers.dates import parse_date
from rollcast.readers.header import NoTableError
from rollcast.readers.missing import NO_NUMBER
from rollcast.readers.numeric_times import is_compact_date_or_epoch, run_of_years, year_in
from rollcast.readers.wording import counted, listed, quoted
from rollcast_core.errors import RollcastError

_FEWEST_TIMES = 3
_FEWEST_PERIODS = 4


def with_times_in_rows(cells: Cells, notes: list[str]) -> Cells:
    """Reads a column for each date, time of day, year, or month or quarter of a year. Other tables pass as they are."""
    across = [name for name in cells.names if infer_cell_type(name) in (CellType.DATE, CellType.CLOCK)]
    if len(across) >= max(_FEWEST_TIMES, len(cells.names) / 2):
        return _unpivot(cells, {name: name for name in across}, None, notes)
    years = {cells.names[column]: str(year) for column, year in run_of_years(cells.names).items()}
    periods = [name for name in cells.names if not name.isdecimal() and _start_in_year(name) is not None]
    # Meters may be numbered like years, and a table that lists its times has none in its header.
    if not (years or len(periods) >= _FEWEST_PERIODS) or _lists_times(cells, {*years, *periods}):
        return cells
    if years:
        period = next((name for name in cells.names if name not in years and _holds_periods(cells, name)), None)
        return cells if _year_column(cells, list(years)) else _unpivot(cells, years, period, notes)
    if year := _year_column(cells, periods):
        _refuse_split_years(periods)
        return _unpivot(cells, {name: name for name in periods}, year, notes)
    return cells


def _start_in_year(period: str) -> int | None:
    """The first day of a month, quarter or week, for comparing it with others."""
    return parse_date(f"2001-{period}", "ymd") if infer_cell_type(period) is not CellType.DATE else None


def _lists_times(cells: Cells, across: set[str]) -> bool:
    def holds_times(name: str) -> bool:
        if cells.types[name] is CellType.DATE:
            return name == cells.names[0] or names.TIME.spells(name)
        first = cells.sample(name)[:1]
        return names.TIME.spells(name) and any(t.isdecimal() and is_compact_date_or_epoch(int(t)) for t in first)

    return any(holds_times(name) for name in cells.names if name not in across)


def _year_column(cells: Cells, across: list[str]) -> str | None:
    for name in cells.names:
        sample = cells.sample(name)
        is_likely = names.TIME.spells(name) or names.YEAR.occurs_in(name) or name == "column 1"
        if is_likely and name not in across and 2 * sum(year_in(text) is not None for text in sample) > len(sample):
            return name
    return None


def _holds_periods(cells: Cells, name: str) -> bool:
    periods = [text for text in cells.sample(name) if _start_in_year(text) is not None]
    is_said = names.MONTH.spells(name) or not any(text[-1].isdecimal() and text[0] not in "Qq" for text in periods)
    return is_said and len(set(periods)) >= _FEWEST_PERIODS and len(periods) > 0.7 * len(cells.sample(name))


def _refuse_split_years(periods: list[str]) -> None:
    steps = np.diff([_start_in_year(period) or 0 for period in periods])
    if np.count_nonzero(steps < 0) == 1:
        raise RollcastError(
            f"the columns run from {quoted(periods[0])} to {quoted(periods[-1])}, so each row spans two calendar "
            "years: give each row one calendar year, or write a date on each row"
        )


def _unpivot(cells: Cells, across: dict[str, str], partner: str | None, notes: list[str]) -> Cells:
    """`across` has the time that each column stands for. `partner` is a column that holds the rest of the date."""
    others = [name for name in cells.names if name not in across and name != partner]
    *_, time, value = columns = distinct_names([*others, "time", "value"])
    source = f"the header and column {quoted(partner)} hold the times" if partner else "the times run across the header"
    notes.append(f"{source}: they are read as the columns {listed([time, value])}")

    cells = _without_total(cells, others, notes)
    # Row by row, so that remarks below the table stay below it.
    height = cells.frame.height
    row, column = np.divmod(np.arange(height * len(across)), len(across))
    values = pl.concat(cells.frame[name] for name in across).gather(column * height + row)
    times = pl.Series(list(across.values())).gather(column)
    if partner:
        rest = cells.frame[partner].gather(row).str.strip_suffix(".0")
        times = times + "-" + rest if next(iter(across.values())).isdecimal() else rest + "-" + times
    frame = pl.DataFrame(
        dict(zip(columns, [*(cells.frame[n].gather(row) for n in others), times, values], strict=True))
    )
    turned = replace(cells, frame=frame, lines=cells.lines.gather(row), value_column=value)
    if infer_cell_type(next(iter(across))) is CellType.CLOCK:
        return turned
    order = _days(times) if partner else pl.Series(column)
    return turned.where(_without_padding(values, order, len(across), notes))


def _without_total(cells: Cells, labels: list[str], notes: list[str]) -> Cells:
    """A last row of totals would become one more series."""
    last = cells.frame.height - 1
    for name in labels:
        if (
            last
            and names.TOTAL.spells(text := cells.frame[last, name] or "")
            and (cells.frame[name] == text).sum() == 1
        ):
            notes.append(f"left out the row of totals, {cells.cite(name, last)}")
            return cells.where(cells.lines != cells.lines[last])
    return cells


def _days(times: pl.Series) -> pl.Series:
    days = {text: parse_date(text, "ymd") for text in times.drop_nulls().unique()}
    return times.replace_strict(days, default=None, return_dtype=pl.Int64)


def _without_padding(values: pl.Series, order: pl.Series, width: int, notes: list[str]) -> pl.Series:
    """Such a table has cells for the times before its first reading and after its last, and rows with no reading."""
    is_filled = ~values.fill_null("").str.to_lowercase().is_in(NO_NUMBER)
    if not is_filled.any():
        raise NoTableError
    has_readings = is_filled.to_numpy().reshape(-1, width).any(axis=1)
    if not has_readings.all():
        notes.append(f"left out {counted(int((~has_readings).sum()), 'row')} with no readings")
    filled = order.filter(is_filled)
    in_span = order.is_between(pl.lit(filled.min()), pl.lit(filled.max())).fill_null(True)
    return in_span & pl.Series(np.repeat(has_readings, width))
