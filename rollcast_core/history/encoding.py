"""A history as bytes. Numbers are rounded and times are differenced, so a regular feed takes a few bytes a row.

A long run of single points at its end is its tail. That is compressed apart, since most forecasts read nothing else.
"""

import struct
from typing import NamedTuple

import cramjam
import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.history.summaries import Summaries
from rollcast_core.table import CATEGORY_FACTOR, LARGEST_NUMBER, make_points
from rollcast_core.time.clock import SECOND

_HEADER = struct.Struct("<qI")  # the exact time of the newest point, and the number of rows before the tail
_HAS_TAIL = 1 << 31  # a flag in that number
_TAIL_HEADER = struct.Struct("<qII")  # the time of its first point, its points and its bytes
_SHORTEST_TAIL = 32
_FIELD_HEADER = struct.Struct("<qB")  # its first integer, and the bytes that each change takes
_ONE = np.uint64(1)
# Decimal places below the leading digit of a column's usual change.
_DIGITS, _HELD_DIGITS, _ROUGH_DIGITS = 4, 3, 1
_MOST_DECIMALS = 120
_CATEGORY = _MOST_DECIMALS + 1
"""In place of a number of decimals, since a category's code must stay exact."""
_DECIMALS = np.arange(-_MOST_DECIMALS, _CATEGORY)
# Two tables, because a tenth is inexact where ten is not.
_MULTIPLIERS = np.append(10.0 ** np.maximum(-_DECIMALS, 0), CATEGORY_FACTOR)
_DIVISORS = np.append(10.0 ** np.maximum(_DECIMALS, 0), 1)
_UNEVEN_SHARE = 0.01


class Tail(NamedTuple):
    """The single points that a history ends in."""

    times: Ints
    values: Floats
    is_all: bool
    """Whether the history has nothing older."""


def encode_history(summaries: Summaries, newest: int) -> bytes:
    """`newest` is the exact time of the newest point that the rows stand for."""
    if not summaries.rows:
        return b""
    change, first = usual_change(summaries.mean), int(np.flatnonzero(summaries.size > 1).max(initial=-1)) + 1
    if summaries.rows - first < _SHORTEST_TAIL:
        return _HEADER.pack(newest, summaries.rows) + _encode_rows(summaries, change)
    times, writer = summaries.first[first:], _Writer()
    writer.integers(np.diff(times) // SECOND)
    writer.numbers(summaries.final[first:], change, _DIGITS)
    tail, older = writer.finish(), _encode_rows(summaries.take(slice(first)), change) if first else b""
    return _HEADER.pack(newest, first | _HAS_TAIL) + _TAIL_HEADER.pack(times[0], len(times), len(tail)) + tail + older


def _encode_rows(summaries: Summaries, change: float) -> bytes:
    is_run = summaries.size > 1
    runs, spans = summaries.take(is_run), (summaries.last - summaries.first)[is_run]
    has_peak = runs.peak != runs.final
    is_uneven = (
        np.abs(runs.area - _even_area(runs.total, runs.final, runs.size, spans)) > _UNEVEN_SHARE * change * spans
    )
    # A run's last reading matters where it is a counter's, which ends on its peak, or a state's, which holds on.
    is_counter, is_state = 10 * has_peak.sum() < runs.rows, 4 * is_uneven.sum() > runs.rows
    rough = usual_change(runs.final)

    writer = _Writer()
    writer.integers((summaries.first - np.append(0, summaries.last[:-1])) // SECOND)
    writer.integers(summaries.size)
    writer.numbers(summaries.final[~is_run], change, _DIGITS)
    writer.integers(spans // SECOND)
    writer.integers(runs.seen.view(np.int64))
    writer.numbers(runs.total, change * np.maximum(np.sqrt(runs.size), runs.size / 5), _DIGITS)
    writer.numbers(runs.final, rough, _DIGITS if is_counter else _HELD_DIGITS if is_state else _ROUGH_DIGITS)
    writer.integers(has_peak.astype(np.int64))
    writer.numbers(runs.peak[has_peak], rough, _ROUGH_DIGITS)
    writer.integers(is_uneven.astype(np.int64))
    writer.numbers(runs.area[is_uneven] / np.maximum(spans[is_uneven], 1), change, _HELD_DIGITS)
    return writer.finish()


def decode_history(history: bytes) -> Summaries:
    rows = _HEADER.unpack_from(history)[1] if history else 0
    if not (tail := decode_tail(history)):
        return _decode_rows(history[_HEADER.size :], rows)
    singles = Summaries.of(make_points(tail.times, tail.values))
    if tail.is_all:
        return singles
    start = _HEADER.size + _TAIL_HEADER.size + _TAIL_HEADER.unpack_from(history, _HEADER.size)[2]
    return Summaries.joined([_decode_rows(history[start:], rows - _HAS_TAIL), singles])


def decode_tail(history: bytes) -> Tail | None:
    """Returns the history's tail, if it has one, in a small part of the time that the whole takes."""
    rows = _HEADER.unpack_from(history)[1] if history else 0
    if rows < _HAS_TAIL:
        return None
    first, count, size = _TAIL_HEADER.unpack_from(history, _HEADER.size)
    start = _HEADER.size + _TAIL_HEADER.size
    reader = _Reader(history[start : start + size])
    if (gap := reader.constant()) is not None:
        times = np.arange(first, first + count * gap * SECOND, gap * SECOND)
    else:
        times = np.concatenate([[first], reader.integers(count - 1) * SECOND]).cumsum()
    return Tail(times, reader.numbers(count), rows == _HAS_TAIL)


def _decode_rows(compressed: bytes, rows: int) -> Summaries:
    reader = _Reader(compressed)
    pauses, size = reader.integers(rows) * SECOND, reader.integers(rows)
    is_run = size > 1
    at_runs, at_singles = np.flatnonzero(is_run), np.flatnonzero(~is_run)
    runs = len(at_runs)
    singles = reader.numbers(rows - runs)
    spans, seen = reader.integers(runs) * SECOND, reader.integers(runs)
    totals, finals = reader.numbers(runs), reader.numbers(runs)
    peaks, areas = finals.copy(), _even_area(totals, finals, size[is_run], spans)
    has_peak = reader.flags(runs)
    peaks[has_peak] = reader.numbers(int(has_peak.sum()))
    is_uneven = reader.flags(runs)
    areas[is_uneven] = reader.numbers(int(is_uneven.sum())) * spans[is_uneven]

    def by_row(of_runs: Floats, of_singles: Floats | float) -> Floats:
        field = np.empty(rows)
        field[at_runs], field[at_singles] = of_runs, of_singles
        return field

    all_spans, all_seen = np.zeros(rows, np.int64), np.zeros(rows, np.uint64)
    all_spans[at_runs], all_seen[at_runs] = spans, seen.view(np.uint64)
    last, numbers = (pauses + all_spans).cumsum(), np.where(singles > LARGEST_NUMBER, 0, singles)
    values = by_row(totals, numbers), by_row(peaks, numbers), by_row(finals, singles), by_row(areas, 0)
    return Summaries(last - all_spans, last, size, *values, all_seen)


def newest_time(history: bytes) -> int:
    """The exact time of the newest point in a history that is not empty."""
    return int(_HEADER.unpack_from(history)[0])


def usual_change(values: Floats) -> float:
    """The median size of the changes that there are. It is zero for values that hardly change: those stay exact."""
    numbers = values[values <= LARGEST_NUMBER]
    sizes = np.abs(numbers[1:] - numbers[:-1])
    sizes = sizes[sizes > 0]
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if 10 * len(sizes) > len(numbers) else 0.0


def total_tolerance(summaries: Summaries) -> Floats:
    """[rows]: how far the rounding can have moved each total, also by way of the rows that it was made of."""
    scale = np.minimum(usual_change(summaries.mean), 10 * np.maximum(np.abs(summaries.mean), np.abs(summaries.peak)))
    tolerance: Floats = summaries.size * (scale * 10.0**-_DIGITS + 1e-14 * np.abs(summaries.mean))
    return tolerance


def _even_area(totals: Floats, finals: Floats, sizes: Ints, spans: Ints) -> Floats:
    """The area of evenly spaced points, which need not be stored."""
    areas: Floats = (totals - np.where(finals > LARGEST_NUMBER, 0, finals)) / (sizes - 1) * spans
    return areas


class _Writer:
    def __init__(self) -> None:
        self._compressor, self._parts = cramjam.zstd.Compressor(), list[bytes]()

    def integers(self, values: Ints) -> None:
        """Writes their differences a byte place at a time, so that each place gets a code of its own."""
        if not len(values):
            return
        changes = np.zeros(len(values), np.int64)
        np.subtract(values[1:], values[:-1], out=changes[1:])
        folded = (changes << 1 ^ changes >> 63).astype("<u8")  # small for either sign
        places = (int(folded.max()).bit_length() + 7) // 8
        self._compressor.compress(_FIELD_HEADER.pack(values[0], places))
        for place in folded.view(np.uint8).reshape(-1, 8).T[:places]:
            self._compressor.compress(place.tobytes())
            self._parts.append(bytes(self._compressor.flush()))

    def numbers(self, values: Floats, change: Floats | float, digits: int) -> None:
        """Rounds by the usual `change`, so a wave of 10 on top of 1e9 keeps its shape. So do much smaller values."""
        if not len(values):
            return
        sizes = np.abs(values)
        scales = np.maximum(np.minimum(change, 10 * sizes), sizes * 10.0 ** (digits - 14))
        scales[sizes == 0] = scales.max() or 1  # so that a zero breaks no run of equal decimals
        decimals = np.minimum(digits - np.floor(np.log10(scales)), _MOST_DECIMALS).astype(np.int64)
        decimals[values >= CATEGORY_FACTOR * 2**48] = _CATEGORY
        place = decimals + _MOST_DECIMALS
        self.integers(decimals)
        self.integers(np.rint(values / _MULTIPLIERS[place] * _DIVISORS[place]).astype(np.int64))

    def finish(self) -> bytes:
        return b"".join([*self._parts, bytes(self._compressor.finish())])


class _Reader:
    def __init__(self, compressed: bytes) -> None:
        self._data, self._at = bytes(cramjam.zstd.decompress(compressed)) if compressed else b"", 0

    def constant(self) -> int | None:
        """Reads the next integers if they are all the same."""
        start, places = _FIELD_HEADER.unpack_from(self._data, self._at)
        if places:
            return None
        self._at += _FIELD_HEADER.size
        return int(start)

    def integers(self, count: int) -> Ints:
        if not count:
            return np.empty(0, np.int64)
        start, places = _FIELD_HEADER.unpack_from(self._data, self._at)
        first = self._at + _FIELD_HEADER.size
        self._at = first + places * count
        if not places:
            return np.full(count, start)
        joined = bytearray(8 * count)
        for place in range(places):
            joined[place::8] = self._data[first + place * count : first + (place + 1) * count]
        folded = np.frombuffer(joined, "<u8")
        changes: Ints = (folded >> _ONE ^ -(folded & _ONE)).view(np.int64)
        changes[0] = start
        return np.add.accumulate(changes)

    def flags(self, count: int) -> Mask:
        return self.integers(count).astype(bool)

    def numbers(self, count: int) -> Floats:
        decimals = self.constant() if count else None
        place = (self.integers(count) if decimals is None else decimals) + _MOST_DECIMALS
        values: Floats = self.integers(count) * _MULTIPLIERS[place] / _DIVISORS[place]
        return values
