"""Formats that name their own columns: Parquet, JSON Lines and JSON arrays."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import BinaryIO, TextIO

import polars as pl

from forecast_core.errors import RollcastError
from rollcast.reading import limits
from rollcast.reading.cells import Cells, Origin, trimmed
from rollcast.reading.header import NoTableError

_BATCH_RECORDS = 20_000
_NO_TEXT = (pl.Binary, pl.Duration)
# Numbers stay as they are written, like those of any other text file.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def read_parquet(stream: BinaryIO) -> Cells:
    try:
        table = pl.scan_parquet(stream)
        schema = table.collect_schema()
        limits.check_shape(table.select(pl.len()).collect().item(), len(schema))
        flat = [name for name, dtype in schema.items() if not dtype.is_nested() and dtype not in _NO_TEXT]
        frame = table.select(pl.selectors.by_name(flat).cast(pl.String)).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise RollcastError(f"the Parquet file is damaged ({error}): export it again") from None
    return Cells.of_table(trimmed(frame), frame.columns, 1, Origin("Parquet"))


def read_json(text: TextIO, *, is_array: bool) -> Cells:
    records = iter(_parse(text.read(), 1)) if is_array else _json_lines(text)
    batches: list[pl.DataFrame] = []
    keys: dict[str, None] = {}
    while batch := [_flattened(record) for record in islice(records, _BATCH_RECORDS)]:
        keys |= {key: None for record in batch for key in record}
        limits.check_shape(len(batches) * _BATCH_RECORDS + len(batch), len(keys))
        batches.append(pl.DataFrame([pl.Series(key, [r.get(key) for r in batch], pl.String) for key in keys]))
    if not keys:
        raise NoTableError
    frame = trimmed(pl.concat(batches, how="diagonal"))
    return Cells.of_table(frame, frame.columns, 1, Origin("JSON" if is_array else "JSON Lines", text.encoding))


def _json_lines(text: TextIO) -> Iterator[object]:
    for number, line in enumerate(text, 1):
        line = line.strip().removesuffix(",")
        if line and not line.startswith(("//", "#", "```")):
            yield from _parse(line, number)


def _parse(text: str, first_line: int) -> Iterable[object]:
    try:
        value = _decode(text)
    except json.JSONDecodeError as error:
        raise RollcastError(
            f"line {first_line + error.lineno - 1} is not valid JSON ({error.msg}): "
            "write one object on each line, or one array of objects"
        ) from None
    except RecursionError:
        raise RollcastError("the JSON is nested too deeply: write one flat object on each line") from None
    return value if isinstance(value, list) else [value]


def _flattened(record: object, prefix: str = "") -> Mapping[str, str]:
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
            cells |= _flattened(value, f"{prefix}{key}.")
    return cells
