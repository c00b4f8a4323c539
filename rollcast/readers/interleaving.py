"""Judges whether groups of rows are series that run side by side, though their times need not coincide.

A room goes on reporting at its own pace whatever the other rooms do. A status does not: its rows come in
runs, and pause while another status holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import polars as pl

from rollcast_core.time.clock import DAY

_CALENDAR_CYCLES = (DAY, 7 * DAY, 365 * DAY)
_JITTER = 0.2
_STEADY_SHARE = 0.6
_FEWEST_IRREGULAR_ROWS = 20
_FEWEST_JUDGED_ROWS = 5000
_ROWS_PER_GROUP = 50


class SeriesEvidence(Enum):
    """What shows that groups of rows are separate series, if anything does."""

    OWN_CLOCKS = auto()
    """The times alone show several series."""
    OWN_READINGS = auto()
    """The times would suit one series too, but the readings or the order of the rows show several."""
    UNCLEAR = auto()
    ONE_SERIES = auto()


@dataclass(frozen=True)
class RowSample:
    """Some of a file's rows, sorted by `parents` and then by `times`."""

    parents: pl.Series
    """The series that the rows are already known to belong to."""
    times: pl.Series
    places: pl.Series
    """Where the rows are in the file."""
    readings: Sequence[pl.Series]


def weigh_evidence(sample: RowSample, groups: pl.Series) -> SeriesEvidence:
    """Judges whether `groups`, which divide the sample's parents further, are separate series."""
    rows = (
        pl.DataFrame({"parent": sample.parents, "group": groups, "time": sample.times, "place": sample.places})
        .with_columns(reading.alias(f"reading {number}") for number, reading in enumerate(sample.readings))
        .tail(max(_FEWEST_JUDGED_ROWS, _ROWS_PER_GROUP * groups.n_unique()))
        .unique(["group", "time"], maintain_order=True)
        .filter(pl.col("group").n_unique().over("parent") > 1)
        .with_row_index("position")
    )
    gaps = rows.select(pl.col("time").diff().over("parent")).to_series().drop_nulls().to_numpy()
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return SeriesEvidence.ONE_SERIES
    usual_gap = float(np.median(gaps))
    is_even = np.mean(np.abs(gaps - usual_gap) <= 0.1 * usual_gap) >= 0.7
    if step := _own_step(rows):
        turns = rows["group"].n_unique() / rows["parent"].n_unique()
        filled = turns * usual_gap / step if is_even else 0
        # Weekdays, months and opening hours take turns just as regularly as rooms do.
        if turns > 2 and filled > 0.25 and any(abs(step / cycle - 1) < 0.02 for cycle in _CALENDAR_CYCLES):
            return SeriesEvidence.UNCLEAR
        if filled < 0.9:
            return SeriesEvidence.OWN_CLOCKS
        in_blocks = count_runs(rows.sort("place")["group"]) == rows["group"].n_unique()
        return SeriesEvidence.OWN_READINGS if in_blocks or _readings_zigzag(rows) else SeriesEvidence.UNCLEAR
    on_one_grid = np.mean(np.abs(gaps / usual_gap - np.maximum(np.rint(gaps / usual_gap), 1)) <= 0.1) >= 0.7
    runs = count_runs(rows["group"])
    alternates = runs > max(rows.height / 4, 4 * rows["group"].n_unique())
    if on_one_grid or not alternates or rows.height < _FEWEST_IRREGULAR_ROWS:
        return SeriesEvidence.ONE_SERIES
    # A status that is logged on change never comes twice in a row.
    return (
        SeriesEvidence.OWN_READINGS if runs < 0.95 * rows.height and _readings_zigzag(rows) else SeriesEvidence.UNCLEAR
    )


def _own_step(rows: pl.DataFrame) -> float | None:
    """The groups' usual step, if they keep to their steps also while other groups' rows come between."""
    gap, interrupted = pl.col("time").diff(), pl.col("position").diff() > 1
    step = gap.quantile(0.5, "lower")
    on_time = (gap - step).abs() <= _JITTER * step
    # The gap that gave the step is no evidence for it.
    mostly_on_time = on_time.sum() - 1 >= _STEADY_SHARE * (gap.count() - 1)
    groups = (
        rows.group_by("group")
        .agg(
            rows=pl.len(),
            step=step,
            interrupted=interrupted.any(),
            steady=mostly_on_time & (on_time.filter(interrupted).mean() >= _STEADY_SHARE),
        )
        .filter("interrupted", pl.col("rows") > 2)
    )
    steady = groups.filter("steady")
    if steady.height < max(2, 0.75 * groups.height) or steady["rows"].sum() < 0.7 * rows.height:
        return None
    return float(np.median(steady["step"].to_numpy()))


def _readings_zigzag(rows: pl.DataFrame) -> bool:
    """Whether a reading is much closer to the last one of its group than to the last one of all."""
    changes = [pl.col(name).diff().abs() for name in rows.columns if name.startswith("reading")]
    return any(rows.select(2 * one.over("group").mean() < one.over("parent").mean()).item() for one in changes)


def count_runs(groups: pl.Series) -> int:
    """Counts the runs of equal values in the column."""
    return int(groups.ne_missing(groups.shift()).sum())
