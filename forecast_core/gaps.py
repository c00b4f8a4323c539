"""Fills the NaN cells of [rows, steps] windows, in place, from points inside each window only."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecast_core.arrays import Floats, Ints

CARRIED_STEPS = 3


def longest_bridged_gap(context: int) -> int:
    """A longer gap is a silence: the history starts after it."""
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
    gap = np.repeat(np.arange(len(gaps.size)), gaps.size)
    depth = np.arange(len(gap)) - (np.cumsum(gaps.size) - gaps.size)[gap]
    cells[gaps.row[gap], gaps.first[gap] + depth] = before[gap] + slope[gap] * (depth + 1)


def _repeat_last(cells: Floats, size: int, season: int) -> None:
    cells[-size:] = cells[-size - season : -size].take(np.arange(size), mode="wrap")
