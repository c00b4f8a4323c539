"""From a batch of windows as they were read to windows that a model can trust. The stored points never change."""

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.file_options import SeriesKind
from rollcast_core.preprocess import counters
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.gaps import cut_at_silence, fill_from_season
from rollcast_core.preprocess.grid import PATCHED, WILD
from rollcast_core.preprocess.kinds import plain_kind
from rollcast_core.preprocess.wild import find_wild, wild_readings
from rollcast_core.preprocess.window_stats import WindowStats
from rollcast_core.spec import ModelSpec

_NO_ROWS: Ints = np.empty(0, np.int64)


class CleanedWindows:
    """A batch of windows with wild readings set aside, counters turned into increments, and gaps filled.

    A row is one target of one series.
    """

    cells: Floats
    """[rows, context], with no NaN."""
    stats: WindowStats
    steps: Ints
    """[rows]: the length of the history in use."""
    imputed: Ints
    """[rows]: how many of those steps had no reading."""
    patched: Ints
    """[rows]: how many others lacked some of their finer points."""
    set_aside: Ints
    """[rows]: how many readings were wild."""
    kinds: list[SeriesKind]
    counters: Ints
    """The rows that hold increments."""
    last_readings: Floats
    """[counters]: where their registers stand."""

    def __init__(self, frames: Frames, spec: ModelSpec) -> None:
        self._spec, targets = spec, frames.targets.shape[1]
        self._read = read = frames.targets.reshape(-1, spec.context).copy()
        kinds = frames.kinds or [spec.kind or plain_kind(spec.aggregate)] * len(frames.origins)
        self.kinds = list(kinds) if targets == 1 else [kind for kind in kinds for _ in range(targets)]
        self.steps = np.full(len(read), spec.context)
        self.imputed, self.patched, self.set_aside = np.zeros((3, len(read)), dtype=np.int64)
        self.cells = read
        if frames.marks is not None and targets:
            is_wild = frames.marks == WILD
            is_wild &= (~np.isnan(read[::targets]) & ~is_wild).any(axis=1, keepdims=True)  # something must be left
            self.set_aside[::targets] = is_wild.sum(axis=1)
            self.patched[::targets] = (frames.marks == PATCHED).sum(axis=1)
            read[::targets][is_wild] = np.nan
        self._gappy = _NO_ROWS
        if (is_missing := np.isnan(read)).any():
            self._gappy = np.flatnonzero(is_missing.any(axis=1))
            self.steps, imputed = cut_at_silence(read)
            self.imputed, self.cells = np.maximum(imputed - self.set_aside, 0), read.copy()
            fill_from_season(self.cells, spec.seasons)
        self.stats = WindowStats.of(self.cells)

        newest = read[:, -1].copy()
        self._set_wild_aside()
        self.counters, self.last_readings = _NO_ROWS, np.empty(0)
        if spec.kind in (None, "counter"):
            self._read_counters(newest)

    def _set_wild_aside(self) -> None:
        found = find_wild(self._read, self.cells, self.stats, self._gappy, self._spec.seasons)
        for row, columns in found.items():
            if self.kinds[row] == "state":  # a switch's every change is meant, however rare
                columns = wild_readings(self._read[row], self._spec.seasons, beyond_doubt=True)
            self._read[row, columns] = np.nan
            self.set_aside[row] += len(columns)
        if found:
            self._refill(list(found))

    def _read_counters(self, newest: Floats) -> None:
        spec, read, is_known = self._spec, self._read, self._spec.kind == "counter"
        likely = {row for row, kind in enumerate(self.kinds) if kind == "counter"} if "counter" in self.kinds else set()
        possible = (row for row in counters.may_be_counters(self.cells).tolist() if self.kinds[row] == "level")
        if not len(rows := np.array(sorted(likely.union(possible)), dtype=np.int64)):
            return
        is_counter = counters.never_fall(read[rows]) & ~np.isnan(read[rows, -1])
        for at, row in enumerate(rows.tolist()):
            is_counter[at] = is_counter[at] or self._mend_register(row, newest[row], is_known, row in likely)
            self.kinds[row] = "counter" if is_counter[at] else "level"
        if not len(rows := rows[is_counter]):
            return
        if spec.last_step_only:  # one step has no increments to add up, so such a model reads a counter as it is
            self._refill(rows)
        else:
            self._take_increments(rows)

    def _take_increments(self, rows: Ints) -> None:
        seasons, registers = self._spec.seasons, self._read[rows]
        increments = counters.to_increments(registers)
        filled = increments.copy()
        fill_from_season(filled, seasons)
        # A meter that was exchanged, or that catches up, leaps once.
        found = find_wild(increments, filled, WindowStats.of(filled), np.arange(len(rows)), seasons, beyond_doubt=True)
        for at, columns in found.items():
            leaps = columns[increments[at, columns] > 0]
            increments[at, leaps] = np.nan
            self.set_aside[rows[at]] += len(leaps)
            filled[at] = increments[at]
            fill_from_season(filled[at : at + 1], seasons)
        if np.isnan(registers).any():
            counters.fit_gaps_to_rises(filled, registers)
        self._replace(rows, filled)
        self.counters, self.last_readings = rows, counters.present_readings(registers, filled)

    def _mend_register(self, row: int, newest: float, is_known: bool, is_likely: bool) -> bool:
        """False if the row is no counter."""
        readings = self._read[row].copy()
        # To a level a restart looks wild. A counter has its own way to tell one from a dip.
        has_restarted = bool(np.isnan(readings[-1]) and 0 <= newest < self.cells[row, -1] / 2)
        if has_restarted:
            readings[-1] = newest
        register = counters.read_register(readings, self._spec.step, is_known=is_known, is_likely=is_likely)
        if register:
            self._read[row] = register.readings
            self.set_aside[row] += register.dips - has_restarted
        return register is not None

    def _refill(self, rows: list[int] | Ints) -> None:
        filled = self._read[rows]
        fill_from_season(filled, self._spec.seasons)
        self._replace(rows, filled)

    def _replace(self, rows: list[int] | Ints, cells: Floats) -> None:
        if self.cells is self._read:
            self.cells = self._read.copy()
        self.cells[rows] = cells
        self.stats.update(rows, cells)
