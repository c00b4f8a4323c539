"""From the file's own clock to UTC, through clock changes and stamps that mark the end of a step."""

import numpy as np
import polars as pl

from rollcast.readers.cell_types import CellType
from rollcast.readers.cells import Cells
from rollcast.readers.missing import NO_NUMBER
from rollcast.readers.sorted_rows import SortedRows
from rollcast.readers.timestamps import Timestamps
from rollcast_core.arrays import Ints, Mask
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import DAY, HOUR, from_wall, to_wall, utc_offsets, weekday
from rollcast_core.time.steps import Step

_CLOCK_CHANGE_MONTHS = (3, 4, 9, 10, 11)


def to_instants(
    cells: Cells, columns: list[str], stamps: Timestamps, series_numbers: Ints, options: FileOptions
) -> Ints:
    """Returns each row's time in UTC microseconds, or raises `RollcastError` for a time that the clocks skip."""
    wall, zone = stamps.wall.to_numpy(), options.zone
    is_local = stamps.offsets.is_null().to_numpy()
    as_written = wall if is_local.all() else (stamps.wall - stamps.offsets.fill_null(0)).to_numpy()

    def localised(times: Ints) -> Ints:
        if zone == "UTC" or not is_local.any():
            return times
        return np.where(is_local, _localise(times, series_numbers, zone), times)

    def skipped(times: Ints) -> Mask:
        # Daily points keep their day where the clocks skip their hour.
        if zone == "UTC" or not is_local.any() or np.ptp(times % DAY) == 0:
            return np.zeros(len(times), dtype=bool)
        unreal: Mask = is_local & (to_wall(from_wall(times, zone), zone) != times)
        unreal[unreal] = _hold_readings(cells, unreal, [*columns, *options.id_columns])
        return unreal

    unfit = skipped(as_written)
    if options.stamp != "end" and not unfit.any():
        return localised(as_written)
    step = SortedRows.of_rows(series_numbers, as_written).step("UTC")
    starts = _one_step_back(as_written, step, "UTC" if is_local.any() else zone)
    starts_fit = not skipped(starts).any()
    if options.stamp == "end" and starts_fit:
        return localised(starts)
    if options.stamp == "end" and not unfit.any():
        # These ends were read off the clock, whereas an "hour ending" is its start plus one.
        return _one_step_back(localised(as_written), step, zone)
    remedy = (
        "the times fit if each marks the end of its step, so pass --stamp end"
        if starts_fit
        else "check --timezone, and for a clock with no summer time give a fixed zone such as Etc/GMT-1 (UTC+1)"
    )
    example = cells.cite(columns, int(unfit.argmax()))
    raise RollcastError(f"{example} is a time that the clocks of {zone} skip: {remedy}")


def _hold_readings(cells: Cells, rows: Mask, keys: list[str]) -> Mask:
    """Exports with 24 rows for every day leave the skipped hour blank, which does no harm."""
    part = cells.frame.filter(rows)
    readings = [part[name] for name in cells.named(CellType.NUMBER) if name not in keys]
    blanks = [column.fill_null("").str.to_lowercase().is_in(NO_NUMBER) for column in readings]
    return ~np.all(blanks, axis=0) if blanks else np.ones(part.height, dtype=bool)


def _one_step_back(times: Ints, step: Step | None, zone: str) -> Ints:
    return step.from_axis(step.to_axis(times, zone) - step.width, zone) if step else times


def _localise(wall: Ints, series_numbers: Ints, zone: str) -> Ints:
    instants = from_wall(wall, zone)
    later = wall - utc_offsets(wall + DAY, zone)
    twice = np.flatnonzero((later != instants) & (to_wall(later, zone) == wall))
    if len(twice):
        second = twice[_is_second_pass(wall, series_numbers, twice)]
        instants[second] = later[second]
    return instants


def _is_second_pass(wall: Ints, series_numbers: Ints, twice: Ints) -> Mask:
    """Which of the rows in a repeated hour come after the clocks went back, going by the file's order."""
    rows = pl.DataFrame({"owner": series_numbers, "wall": wall})
    time, row = pl.col("wall"), pl.col("row")
    directions = rows.group_by("owner").agg(newest_first=time.diff().sign().sum() < 0)
    repeats = pl.len().over("owner", "wall")
    place = pl.int_range(pl.len()).over("owner", "wall")
    turned_back = (time.diff() < 0).fill_null(False).cum_max().over("owner", (time + 12 * HOUR) // DAY)
    return (
        rows[twice]
        .with_columns(row=pl.int_range(pl.len()))
        .join(directions, on="owner")
        .sort(pl.when("newest_first").then(-row).otherwise(row))
        .with_columns(second=pl.when(repeats > 1).then(2 * place >= repeats).otherwise(turned_back))
        .sort(row)["second"]
        .to_numpy()
    )


def looks_local(sorted_rows: SortedRows, step: Step) -> bool:
    """Whether hours are skipped or doubled mainly when clocks change: early on spring and autumn Sundays."""
    if step.duration > HOUR:
        return False
    gaps = np.diff(sorted_rows.times)
    for odd in (sorted_rows.times[:-1][gaps == step.duration + HOUR], sorted_rows.times[sorted_rows.replaced]):
        month = odd.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64) % 12 + 1
        at_change = (weekday(odd) == 6) & (odd % DAY <= 3 * HOUR) & np.isin(month, _CLOCK_CHANGE_MONTHS)
        if len(odd) and at_change.mean() >= 0.25:
            return True
    return False
