"""Formats that name their own columns: Parquet, JSON and JSON Lines."""

import io
import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import BinaryIO, TextIO

import polars as pl

from rollcast.readers import limits
from rollcast.readers.cells import Cells, FileInfo, trimmed
from rollcast.readers.header import NoTableError
from rollcast.readers.json_tables import JsonRecord, find_records, flattened, is_timed_record
from rollcast.readers.zones import as_local_text
from rollcast_core.errors import RollcastError
from rollcast_core.time.clock import zone_names

_BATCH_RECORDS = 20_000
_REMARK = re.compile(r"\s*(//|#|```)")
_NO_TEXT = (pl.Binary, pl.Duration)
# Numbers stay as they are written, like those of any other text file.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def read_parquet(stream: BinaryIO) -> Cells:
    """Reads the columns of a Parquet file as text. Nested, binary and duration columns are left out."""
    try:
        table = pl.scan_parquet(stream)
        schema = table.collect_schema()
        limits.check_shape(table.select(pl.len()).collect().item(), len(schema))
        flat = [name for name, dtype in schema.items() if not dtype.is_nested() and dtype not in _NO_TEXT]
        frame = pl.DataFrame([_as_text(column) for column in table.select(pl.selectors.by_name(flat)).collect()])
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise RollcastError(f"the Parquet file is damaged ({error}): export it again") from None
    return Cells.of_table(trimmed(frame), frame.columns, 1, FileInfo("Parquet"))


def _as_text(column: pl.Series) -> pl.Series:
    zone = column.dtype.time_zone if isinstance(column.dtype, pl.Datetime) else None
    return as_local_text(column, zone) if zone and zone in zone_names() else column.cast(pl.String)


def read_json(text: TextIO, sheet: str | None, wanted: Sequence[str], notes: list[str]) -> Cells:
    """Reads a JSON document or JSON Lines. `sheet` and the `wanted` columns choose among several tables."""
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip() and not _REMARK.match(line))
    head = list(islice(lines, 2))
    is_lines = len(head) > 1 and _is_whole_object(head[0][1])
    try:
        if not is_lines:
            document = _parse(_joined(chain(head, lines)), 1)
            return _to_cells(find_records(document, sheet, wanted, notes), FileInfo("JSON", text.encoding))
        values = (_parse(line.strip().removesuffix(","), number) for number, line in chain(head, lines))
        first = next(values)
        records: Iterable[JsonRecord]
        if is_timed_record(first):
            records = map(flattened, chain([first], values))
        else:
            records = find_records([first, *values], sheet, wanted, notes)
        return _to_cells(records, FileInfo("JSON Lines", text.encoding))
    except RecursionError:
        raise RollcastError("the JSON is nested too deeply: write one flat object on each line") from None


def _to_cells(records: Iterable[JsonRecord], file_info: FileInfo) -> Cells:
    remaining = iter(records)
    batches: list[pl.DataFrame] = []
    keys: dict[str, None] = {}
    while batch := list(islice(remaining, _BATCH_RECORDS)):
        keys |= {key: None for record in batch for key in record}
        limits.check_shape(len(batches) * _BATCH_RECORDS + len(batch), len(keys))
        batches.append(pl.DataFrame([pl.Series(key, [r.get(key) for r in batch], pl.String) for key in keys]))
    if not keys:
        raise NoTableError
    frame = trimmed(pl.concat(batches, how="diagonal"))
    return Cells.of_table(frame, frame.columns, 1, file_info)


def _is_whole_object(line: str) -> bool:
    return line.lstrip().startswith("{") and line.rstrip().removesuffix(",").endswith("}")


def _joined(lines: Iterable[tuple[int, str]]) -> str:
    """Numbered lines as one text, with empty lines for those left out, so that an error names the right line."""
    text, previous = io.StringIO(), 0
    for number, line in lines:
        text.write("\n" * (number - previous - 1) + line)
        previous = number
    return text.getvalue()


def _parse(text: str, first_line: int) -> object:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        raise RollcastError(
            f"line {first_line + error.lineno - 1} is not valid JSON ({error.msg}): "
            "write one JSON document, or one object on each line"
        ) from None
