"""Finds the timed records in a JSON document, however an API has wrapped them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

from rollcast.readers import names
from rollcast.readers.cell_types import CellType, infer_cell_type
from rollcast.readers.numeric_times import is_compact_date_or_epoch, year_in
from rollcast.readers.wording import listed, quoted
from rollcast_core.errors import RollcastError

JsonRecord: TypeAlias = Mapping[str, str]

KEY_COLUMN = "series key"

_JUDGED_RECORDS = 5
_SHORTEST_NESTED_SERIES = 5


@dataclass(frozen=True)
class JsonTable:
    """A list of timed records that was found somewhere in a JSON document."""

    path: str
    """The keys that lead to it, joined with dots."""
    records: list[JsonRecord]


def find_records(document: object, sheet: str | None, wanted: Sequence[str], notes: list[str]) -> list[JsonRecord]:
    """Returns the document's timed records. `sheet` and the `wanted` columns choose among several tables."""
    tables = _tables(document, "")
    if not tables:
        # The columns of these are listed once it is clear that none holds times.
        return [flattened(record) for record in (document if isinstance(document, list) else [document])]
    fitting = [table for table in tables if sheet and names.folded(table.path) == names.folded(sheet)]
    if not fitting and not (sheet and len(tables) > 1):
        fitting = [table for table in tables if _has_columns(table, wanted)] or tables
        fitting = [table for table in fitting if len(table.records) > 1] or fitting
    if len(fitting) != 1:
        paths = [table.path for table in fitting or tables]
        raise RollcastError(f"the JSON holds several tables, under {listed(paths)}: choose one with --sheet NAME")
    if fitting[0].path:
        notes.append(f"the rows are taken from {quoted(fitting[0].path)} in the JSON")
    return fitting[0].records


def flattened(record: object, prefix: str = "") -> dict[str, str]:
    """A record's values by their dotted paths. Lists and nulls are left out."""
    if not isinstance(record, dict):
        raise RollcastError('the JSON holds a record that is not an object: write each as {"time": ..., ...}')
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, str):
            cells[prefix + key] = value
        elif isinstance(value, bool):
            cells[prefix + key] = json.dumps(value)
        elif isinstance(value, dict):
            cells |= flattened(value, f"{prefix}{key}.")
    return cells


def is_timed_record(value: object) -> bool:
    """Whether a value is one row of a table, and no wrapper around a series."""
    if not isinstance(value, dict) or not _has_times([flattened(value)]):
        return False
    return all(len(table.records) < _SHORTEST_NESTED_SERIES for table in _tables(value, ""))


def _tables(value: object, path: str, siblings: Sequence[object] = ()) -> list[JsonTable]:
    if isinstance(value, list):
        return _in_array([item for item in value if item is not None], path, siblings)
    if not isinstance(value, dict):
        return []
    if records := _keyed_by_time(value) or _parallel_arrays(value):
        return [JsonTable(path, records)]
    children = {
        key: tables
        for key, child in value.items()
        if (tables := _tables(child, f"{path}.{key}".removeprefix("."), list(value.values())))
    }
    found = [table for tables in children.values() for table in tables]
    # Tables with the same columns, each under a key of its own, are the series of one table.
    if len(found) == len(children) > 1 and len({frozenset(table.records[0]) for table in found}) == 1:
        keyed = zip(children, found, strict=True)
        return [JsonTable(path, [{**record, KEY_COLUMN: key} for key, table in keyed for record in table.records])]
    return found


def _in_array(items: list[Any], path: str, siblings: Sequence[object]) -> list[JsonTable]:
    if items and all(isinstance(item, list) and not _is_nested(item) for item in items):
        records = _rows_as_records(items, siblings)
        return [JsonTable(path, records)] if _has_times(records) else []
    if any(map(is_timed_record, items[:_JUDGED_RECORDS])) and not any(isinstance(item, list) for item in items):
        return [JsonTable(path, [flattened(item) for item in items])]
    # Each item wraps a series or a page, and what it says about that holds for all of its records.
    by_path: dict[str, list[JsonRecord]] = {}
    for item in items:
        for table in _tables(item, path):
            about = flattened(item) if isinstance(item, dict) and not _keyed_by_time(item) else {}
            about = {
                key: text for key, text in about.items() if len(items) > 1 or infer_cell_type(text) is CellType.TEXT
            }
            by_path.setdefault(table.path, []).extend(_with_cells(record, about) for record in table.records)
    return [JsonTable(inner_path, records) for inner_path, records in by_path.items()]


def _with_cells(record: JsonRecord, more: JsonRecord) -> JsonRecord:
    return {**record, **{f"parent.{key}" if key in record else key: text for key, text in more.items()}}


def _rows_as_records(rows: list[list[Any]], siblings: Sequence[object]) -> list[JsonRecord]:
    """Rows such as `[time, value]`, whose names may be in the first row or in an array beside them."""
    width = max(map(len, rows))
    header = [f"column {number}" for number in range(1, width + 1)]
    for candidate in (rows[0], *siblings):
        if isinstance(candidate, list) and len(candidate) == width:
            given = [name.get("name") if isinstance(name, dict) else name for name in candidate]
            if all(isinstance(name, str) and infer_cell_type(name) is CellType.TEXT for name in given):
                header, rows = list(map(str, given)), rows[1:] if candidate is rows[0] else rows
                break
    return [flattened(dict(zip(header, row, strict=False))) for row in rows]


def _keyed_by_time(value: dict[str, Any]) -> list[JsonRecord]:
    if len(value) < 2 or not all(_is_time("time", key) for key in islice(value, _JUDGED_RECORDS)):
        return []
    # Keys that look like times may as well be ids or days, each with a table of its own.
    if _tables(next(iter(value.values())), ""):
        return []
    cells = (flattened(item if isinstance(item, dict) else {"value": item}) for item in value.values())
    return [_with_cells({"time": key}, record) for key, record in zip(value, cells, strict=True)]


def _parallel_arrays(value: dict[str, Any]) -> list[JsonRecord]:
    arrays = dict(_arrays(value, ""))
    timed = [key for key in value if any(_is_time(key, item) for item in arrays.get(key, [])[:_JUDGED_RECORDS])]
    if not timed or len(arrays) < 2:
        return []
    time = max(timed, key=lambda key: (names.TIME.occurs_in(key), len(arrays[key])))
    length = len(arrays[time])
    for key, array in arrays.items():
        if key in value and len(array) != length and length / 2 < len(array) < 2 * length:
            raise RollcastError(
                f"the JSON has {length:,} times in {quoted(time)} and {len(array):,} entries in {quoted(key)}: "
                "give each array one entry for each time, with null for a missing reading"
            )
    columns = {time: arrays[time]} | {key: array for key, array in arrays.items() if len(array) == length}
    rows = zip(*columns.values(), strict=True) if len(columns) > 1 else ()
    return [flattened(dict(zip(columns, row, strict=True))) for row in rows]


def _arrays(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    """The arrays of plain values in an object, at any depth, by their dotted paths."""
    for key, child in value.items():
        inner = child[0] if isinstance(child, list) and len(child) == 1 else child
        if isinstance(inner, dict) and list(islice(inner, 2)) == ["0", "1"]:  # as pandas writes a column
            yield prefix + key, list(inner.values())
        elif isinstance(inner, dict):
            yield from _arrays(inner, f"{prefix}{key}.")
        elif isinstance(child, list) and len(child) > 1 and not _is_nested(child):
            yield prefix + key, child


def _is_nested(items: list[Any]) -> bool:
    return any(isinstance(item, list | dict) for item in items)


def _has_times(records: Sequence[JsonRecord]) -> bool:
    return any(_is_time(key, text) for record in records[:_JUDGED_RECORDS] for key, text in record.items())


def _is_time(key: str, value: object) -> bool:
    if not isinstance(value, str):
        return False
    whole = value.partition(".")[0]
    if infer_cell_type(value) is not CellType.NUMBER or not whole.isdecimal():
        return infer_cell_type(value) is CellType.DATE
    if names.TIME.occurs_in(key) and year_in(whole) is not None:
        return True
    return is_compact_date_or_epoch(float(whole)) and (len(whole) > 7 or names.TIME.occurs_in(key))


def _has_columns(table: JsonTable, wanted: Sequence[str]) -> bool:
    columns = {names.folded(key) for record in table.records[:_JUDGED_RECORDS] for key in record}
    return columns.issuperset(map(names.folded, wanted))
