"""Finds the column, or the columns, that name the series of a long table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, takewhile
from typing import Self, TypeAlias

import polars as pl

from rollcast.readers import names
from rollcast.readers.cell_types import CellType
from rollcast.readers.cells import Cells
from rollcast.readers.interleaving import RowSample, SeriesEvidence, count_runs, weigh_evidence
from rollcast.readers.labels import (
    describes_rows,
    hashed,
    hints_at_ids,
    holds_text,
    label_columns,
    one_of_each_grouping,
    without_implied,
)
from rollcast.readers.numbers import read_numbers
from rollcast.readers.values import tolerated
from rollcast.readers.wording import listed, quoted
from rollcast_core.errors import RollcastError

Key: TypeAlias = tuple[str, ...]
"""Columns whose cells together name a series."""

_ROWS_PER_TIME_OF_A_LONG_TABLE = 1.5
_MOST_COMBINED = 6
_MOST_COMBINED_BY_CLOCK = 3
_MOST_JUDGED = 30
_SAMPLED_ROWS = 50_000
_SAMPLED_READINGS = 3


@dataclass(frozen=True)
class _Table:
    """Timed rows, divided into series by the `key` that has been found so far."""

    cells: Cells
    times: pl.Series
    key: Key = ()

    def columns(self, more: Sequence[str] = ()) -> list[pl.Series]:
        return [self.cells.frame[name] for name in (*self.key, *more)]

    def count_series(self, more: Sequence[str]) -> int:
        return hashed(*self.columns(more)).n_unique()

    def count_repeats(self, more: Sequence[str] = ()) -> int:
        return len(self.times) - hashed(self.times, *self.columns(more)).n_unique()

    @cached_property
    def repeats(self) -> int:
        return self.count_repeats()

    @property
    def is_long(self) -> bool:
        return len(self.times) >= _ROWS_PER_TIME_OF_A_LONG_TABLE * (len(self.times) - self.repeats)

    @cached_property
    def most_at_once(self) -> int:
        return int(self.times.unique_counts().to_numpy().max())

    def crowded(self) -> Self:
        """The rows of the series that still have several rows at most of their times."""
        rows = pl.DataFrame({"series": hashed(*self.columns()), "time": self.times})
        times = pl.col("time").n_unique()
        keep = rows.select(((pl.len() >= _ROWS_PER_TIME_OF_A_LONG_TABLE * times) & (times > 2)).over("series"))
        return replace(self, cells=self.cells.where(keep.to_series()), times=self.times.filter(keep.to_series()))


def find_series_columns(
    cells: Cells, times: pl.Series, spare: Sequence[str], targets: Sequence[str], notes: list[str]
) -> Key:
    """The columns of ids, if the file makes them plain. `spare` are the columns with no other use."""
    labels = label_columns(cells, spare, targets)
    labels = one_of_each_grouping(cells, [n for n in labels if cells.frame[n].null_count() <= tolerated(len(times))])
    table = _Table(cells, times)
    doubts: list[str] = []
    while more := _next_columns(table, [name for name in labels if name not in table.key], targets, doubts):
        table = replace(table, key=table.key + more)
    key = without_implied(cells, table.key)
    if key:
        subject = f"column {quoted(key[0])} is" if len(key) == 1 else f"the columns {listed(key)} are"
        notes.append(f"{subject} taken to name the series (--series overrides this, and --series none makes one)")
    if doubts := [name for name in doubts if name not in table.key]:
        notes.append(f"column {quoted(doubts[0])} is not taken to name series: if it does, pass it to --series")
    return key


def refuse_merged_series(
    cells: Cells, repeats: int, keys: Sequence[pl.Series], spare: Sequence[str], targets: Sequence[str]
) -> None:
    """Stops where most times are repeated in rows that other columns tell apart."""
    distinct = cells.frame.height - repeats
    if cells.frame.height < _ROWS_PER_TIME_OF_A_LONG_TABLE * distinct:
        return
    labels = label_columns(cells, spare, targets)
    if hashed(*keys, *(cells.frame[name] for name in labels)).n_unique() - distinct > repeats / 2:
        raise RollcastError(
            f"{repeats:,} of {cells.frame.height:,} rows repeat a time and differ in {listed(labels)}: "
            "name each column of ids with --series COL, or name both a date and a time of day with --time, "
            "or pass --kind events and a --target if such rows add up"
        )


def _next_columns(table: _Table, labels: list[str], targets: Sequence[str], doubts: list[str]) -> Key:
    """The columns that divide the series found so far, by the strongest evidence that there is."""
    if not labels:
        return ()
    # Numbers that tell rows apart may as well be hours, slots or depths, unless their name says otherwise.
    ids = [name for name in labels if holds_text(table.cells, name) or hints_at_ids(name)]
    if key := _by_repeated_times(table, ids):
        return key
    named = () if table.key else without_implied(table.cells, [name for name in ids if _is_named(table, name)])
    if len(named) == 1:
        return named
    if key := _by_own_clocks(table, labels, ids, targets, doubts):
        return key
    things = [name for name in ids if not describes_rows(table.cells, name)]
    if table.key:
        return _by_succession(table, labels, things)
    if named and table.count_series(named) > 2 * table.most_at_once:
        raise RollcastError(
            f"the file holds several series, and any of {listed(named)} could name them: "
            "choose with --series COL, once for each column that is part of the id"
        )
    return named or _by_ledger_item(table, things)


def _by_repeated_times(table: _Table, ids: list[str]) -> Key:
    """The columns that tell the rows of each time apart, and make the fewest series."""
    if ids and table.key and table.repeats:
        table = table.crowded()
    if not ids or not table.repeats or (len(ids) > 1 and table.count_repeats(ids) > table.repeats / 4):
        return ()
    found: dict[Key, int] = {}
    for key in _combinations(ids):
        # No further column can make fewer series than there are rows at one time.
        if any(len(shorter) < len(key) and count <= table.most_at_once for shorter, count in found.items()):
            break
        if not any(set(shorter) < set(key) for shorter in found) and _tells_rows_apart(table, key):
            found[key] = table.count_series(key)
    return min(found, key=lambda key: (not all(map(names.OWNER.spells, key)), found[key]), default=())


def _tells_rows_apart(table: _Table, key: Key) -> bool:
    # Enough columns tell any rows apart by chance, so several must do it almost without fail.
    is_lone = len(key) == 1 and not table.key
    if table.count_repeats(key) > table.repeats / (4 if is_lone else 20):
        return False
    series = table.count_series(key)
    if table.is_long and series <= 2 * table.most_at_once:
        return True
    if not is_lone:
        return False
    column = table.cells.frame[key[0]]
    in_blocks = count_runs(column) <= series
    return _is_named(table, key[0]) or (in_blocks and table.repeats > len(column) / 20)


def _by_own_clocks(table: _Table, labels: list[str], ids: list[str], targets: Sequence[str], doubts: list[str]) -> Key:
    """The fewest columns whose series run side by side, each at its own times. Near misses join the `doubts`."""
    cells, sample = table.cells, _sample(table, targets)
    part = cells.frame[sample.places]
    has_shared_times = part.height >= _ROWS_PER_TIME_OF_A_LONG_TABLE * hashed(sample.parents, sample.times).n_unique()

    def evidence(key: Key) -> SeriesEvidence:
        groups = hashed(sample.parents, *(part[name] for name in key))
        if has_shared_times and hashed(groups, sample.times).n_unique() < 0.95 * part.height:
            return SeriesEvidence.ONE_SERIES
        return weigh_evidence(sample, groups)

    things = [name for name in ids[:_MOST_JUDGED] if not describes_rows(cells, name)]
    for key in takewhile(lambda key: len(key) <= _MOST_COMBINED_BY_CLOCK, _combinations(things)):
        if (found := evidence(key)) in (SeriesEvidence.OWN_CLOCKS, SeriesEvidence.OWN_READINGS):
            return key
        if found is SeriesEvidence.UNCLEAR and len(key) == 1:
            doubts.append(key[0])
    # A bare number needs the strongest evidence. Even that leaves a status in doubt, as it may follow a timer.
    for name in [name for name in labels if name not in things and not has_shared_times][:_MOST_COMBINED]:
        if evidence((name,)) is SeriesEvidence.OWN_CLOCKS:
            if not describes_rows(cells, name):
                return (name,)
            doubts.append(name)
    return ()


def _sample(table: _Table, targets: Sequence[str]) -> RowSample:
    """The newest rows of some of the series found so far."""
    cells = table.cells
    parents = hashed(*table.columns()) if table.key else pl.zeros(len(table.times), pl.UInt64, eager=True)
    rows = pl.DataFrame({"parent": parents, "time": table.times}).with_row_index("place")
    rows = rows.top_k(_SAMPLED_ROWS, by=["parent", "time"]).sort("parent", "time", "place")
    numbers = [name for name in targets or cells.named(CellType.NUMBER) if targets or not hints_at_ids(name)]
    readings = [
        read_numbers(cells.frame[name].gather(rows["place"]), cells.file_info.separator, lambda: cells.decimal_mark, [])
        for name in numbers[-_SAMPLED_READINGS:]
    ]
    return RowSample(rows["parent"], rows["time"], rows["place"], readings)


def _by_succession(table: _Table, labels: list[str], things: list[str]) -> Key:
    """Further columns of the id, whose series follow one another in time and so cannot be told by their times."""
    series = table.count_series(())
    # A database export may number its series, and that number shows which columns make one.
    for number in (name for name in labels if table.cells.types[name] is CellType.NUMBER and name not in things):
        blocks = count_runs(table.cells.frame[number])
        if blocks > series and blocks == table.cells.frame[number].n_unique() == table.count_series([number]):
            tags = tuple(name for name in things if table.count_series([number, name]) == blocks)
            if table.count_series(tags) == blocks:
                return tags
    if any(map(names.OWNER.spells, table.key)):
        return ()
    # A name that belongs to one series only is no part of its id: the series has been renamed.
    shared = [name for name in things if table.count_series([name]) > table.cells.frame[name].n_unique()]
    return tuple(name for name in shared if _is_named(table, name))[:1]


def _by_ledger_item(table: _Table, things: list[str]) -> Key:
    """A ledger has several rows for an item at one time. Its items are plain if no other column could hold them."""
    if not table.is_long:
        return ()
    lasting = without_implied(table.cells, [name for name in things if _recurs(table, name)])
    is_plain = len(lasting) == 1 and holds_text(table.cells, lasting[0])
    return lasting if is_plain and table.count_repeats(lasting) < table.repeats else ()


def _combinations(columns: Sequence[str]) -> Iterator[Key]:
    yield from ((name,) for name in columns)
    for size in range(2, _MOST_COMBINED + 1):
        yield from combinations(columns[:_MOST_COMBINED], size)


def _is_named(table: _Table, name: str) -> bool:
    """Whether a column's name alone says that it holds the ids."""
    is_id = names.OWNER.spells(name) and (holds_text(table.cells, name) or "id" in names.words(name))
    return is_id and _recurs(table, name)


def _recurs(table: _Table, name: str) -> bool:
    """Whether a column's values come back at other times, as an item does and a receipt does not."""
    return len(table.times) - table.count_repeats([name]) >= 2 * table.count_series([name])
