"""Fills the NaN cells of [rows, steps] windows, in place, from points inside each window only."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rollcast_core.arrays import Floats, Ints

CARRIED_STEPS = 3
_CYCLE_WITHOUT_SEASON = 4
"""Any short shift shows a trend."""


def longest_bridged_gap(context: int) -> int:
    """Returns the most steps that are filled in a row. After a longer gap, the history starts afresh."""
    return max(context // 3, CARRIED_STEPS)


@dataclass(frozen=True)
class _Gaps:
    """Runs of missing cells."""

    row: Ints
    first: Ints
    size: Ints

    @classmethod
    def find(cls, cells: Floats) -> Self:
        rows, length = cells.shape
        missing = np.zeros((rows, length + 2), dtype=bool)
        np.isnan(cells, out=missing[:, 1:-1])
        edges = np.flatnonzero(missing[:, 1:] != missing[:, :-1])
        row, first = np.divmod(edges[::2], length + 1)
        return cls(row, first, edges[1::2] - edges[::2])

    def cells(self) -> tuple[Ints, Ints]:
        """For each missing cell, the number of its gap and its place in that."""
        gap = np.repeat(np.arange(len(self.size)), self.size)
        return gap, np.arange(len(gap)) - (np.cumsum(self.size) - self.size)[gap]


def cut_at_silence(cells: Floats) -> tuple[Ints, Ints]:
    """Blanks what came before a silence. Returns each row's steps of history and how many of those are missing."""
    rows, length = cells.shape
    gaps = _Gaps.find(cells)
    end = gaps.first + gaps.size
    start = np.zeros(rows, dtype=np.int64)
    opens = (gaps.first == 0) | ((gaps.size > longest_bridged_gap(length)) & (end < length))
    np.maximum.at(start, gaps.row[opens], end[opens])
    for row in gaps.row[opens & (gaps.first > 0)]:
        cells[row, : start[row]] = np.nan
    inside = gaps.first >= start[gaps.row]
    return length - start, np.bincount(gaps.row[inside], gaps.size[inside], rows).astype(np.int64)


def fill_gaps(cells: Floats, seasons: tuple[int, ...]) -> None:
    """Carries a value over a short gap, interpolates a longer one, and repeats a season over an open end."""
    gaps = _Gaps.find(cells)
    length = cells.shape[1]
    is_open = (gaps.first == 0) | (gaps.first + gaps.size == length)
    _bridge(cells, _Gaps(gaps.row[~is_open], gaps.first[~is_open], gaps.size[~is_open]))
    known = length - np.bincount(gaps.row[is_open], gaps.size[is_open], len(cells))
    open_ends = (field[is_open].tolist() for field in (gaps.row, gaps.first, gaps.size))
    for row, first, size in zip(*open_ends, strict=True):
        fitting = [season for season in seasons if season <= known[row] and size > CARRIED_STEPS] or [1]
        if size == length:
            cells[row] = 0.0
        elif first == 0:
            _repeat_last(cells[row, ::-1], size, max(fitting))
        else:
            _repeat_last(cells[row], size, fitting[0])


def _bridge(cells: Floats, gaps: _Gaps) -> None:
    before, after = cells[gaps.row, gaps.first - 1], cells[gaps.row, gaps.first + gaps.size]
    slope = np.where(gaps.size > CARRIED_STEPS, (after - before) / (gaps.size + 1), 0.0)
    gap, depth = gaps.cells()
    cells[gaps.row[gap], gaps.first[gap] + depth] = before[gap] + slope[gap] * (depth + 1)


def _repeat_last(cells: Floats, size: int, season: int) -> None:
    cells[-size:] = cells[-size - season : -size].take(np.arange(size), mode="wrap")


def fill_from_season(cells: Floats, seasons: tuple[int, ...]) -> None:
    """As `fill_gaps`, but between its neighbours a gap takes the shape that nearby cycles have there."""
    gaps, length = _Gaps.find(cells), cells.shape[1]
    fill_gaps(cells, seasons)
    is_padding = gaps.first == 0
    starts = np.zeros(len(cells), dtype=np.int64)
    starts[gaps.row[is_padding]] = gaps.size[is_padding]
    gaps = _Gaps(gaps.row[~is_padding], gaps.first[~is_padding], gaps.size[~is_padding])
    if not len(gaps.row):
        return
    gap, depth = gaps.cells()
    row, before, size = gaps.row[gap], gaps.first[gap] - 1, gaps.size[gap]
    at = before + depth + 1
    # An open end has no later neighbour, so it is tied to the earlier one alone.
    is_open = before + size + 1 == length
    after, share = np.where(is_open, at, before + size + 1), np.where(is_open, 0, (depth + 1) / (size + 1))

    def line(shift: Ints | int) -> Floats:
        left: Floats = cells[row, before + shift]
        right: Floats = cells[row, np.add(after, shift)]
        return left + share * (right - left)

    # A short gap goes by a season that the window holds several times, and a longer one by the main season.
    main = seasons[0] if seasons else _CYCLE_WITHOUT_SEASON
    frequent = next((season for season in seasons if 3 * season < length), main)
    season = np.where(size < frequent, frequent, main)
    # A gap of several cycles takes its shape from beyond its own ends, by whole weeks if the window has room for that.
    longest = max((cycle for cycle in seasons if 4 * cycle < length), default=main)
    season = np.where((size > season) & ~is_open & bool(seasons), (size // longest + 1) * longest, season)
    shifts = _nearest_cycles(before - starts[row], length - 1 - after, season)
    filled = line(0) + np.sort(np.where(shifts != 0, cells[row, at + shifts] - line(shifts), 0), axis=0)[1]
    # A shape must not take a series where it has never been, such as below zero, unless a trend is taking it there.
    lowest, highest = cells.min(axis=1)[row], cells.max(axis=1)[row]
    if is_open.any():
        older = cells[:, : max(length * 9 // 10, 1)]
        lowest = np.where(is_open & (lowest < older.min(axis=1)[row]), np.where(lowest < 0, -np.inf, 0), lowest)
        highest = np.where(is_open & (highest > older.max(axis=1)[row]), np.inf, highest)
    cells[row, at] = filled.clip(lowest, highest)


def _nearest_cycles(room_before: Ints, room_after: Ints, season: Ints) -> Ints:
    """[3, cells]: shifts to three cycles that the window holds. Zero stands for one that it lacks."""
    earlier, later = room_before // season, room_after // season
    back = np.minimum(earlier, np.maximum(3 - later, 2))
    # A lone cycle counts three times, or the median would ignore it.
    choice = np.where(earlier + later == 1, 1, np.arange(1, 4)[:, None])
    cycles = np.where(choice <= back, -choice, np.where(choice - back <= later, choice - back, 0))
    shifts: Ints = cycles * season
    return shifts
