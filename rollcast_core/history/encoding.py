"""A history as bytes. Numbers are rounded and times are differenced, so a regular feed takes a few bytes a row."""

import struct

import cramjam
import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.history.summaries import Summaries
from rollcast_core.table import CATEGORY_FACTOR, LARGEST_NUMBER
from rollcast_core.time.clock import SECOND

_HEADER = struct.Struct("<qI")  # the exact time of the newest point, and the number of rows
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


def encode_history(summaries: Summaries, newest: int) -> bytes:
    """`newest` is the exact time of the newest point that the rows stand for."""
    if not summaries.rows:
        return b""
    is_run, change = summaries.size > 1, usual_change(summaries.mean)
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
    return _HEADER.pack(newest, summaries.rows) + writer.finish()


def decode_history(history: bytes) -> Summaries:
    rows = _HEADER.unpack_from(history)[1] if history else 0
    reader = _Reader(history[_HEADER.size :])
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
        self._compressor.compress(struct.pack("<qB", values[0], places))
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

    def integers(self, count: int) -> Ints:
        if not count:
            return np.empty(0, np.int64)
        start, places = struct.unpack_from("<qB", self._data, self._at)
        planes = np.frombuffer(self._data, np.uint8, places * count, self._at + 9).reshape(places, count)
        self._at += 9 + places * count
        if not places:
            return np.full(count, start)
        folded = planes[0].astype(np.uint64)
        for place in range(1, places):
            folded |= planes[place].astype(np.uint64) << np.uint64(8 * place)
        changes = (folded >> np.uint64(1)).view(np.int64) ^ -(folded & np.uint64(1)).view(np.int64)
        values: Ints = changes.cumsum() + start
        return values

    def flags(self, count: int) -> Mask:
        return self.integers(count).astype(bool)

    def numbers(self, count: int) -> Floats:
        place = self.integers(count) + _MOST_DECIMALS
        values: Floats = self.integers(count) * _MULTIPLIERS[place] / _DIVISORS[place]
        return values
