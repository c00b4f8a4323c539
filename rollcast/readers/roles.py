"""Decides which column is the target, and which are features or ids."""

import re
from collections import Counter

import polars as pl

from rollcast.readers import names
from rollcast.readers.cell_types import CellType
from rollcast.readers.cells import Cells
from rollcast.readers.values import holds_codes
from rollcast.readers.wording import listed, quoted
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions


class UnclearTargetError(RollcastError):
    """No --target was given, and the file does not make one plain."""


def resolve_names(cells: Cells, options: FileOptions) -> FileOptions:
    """Returns the options with the file's own spelling of each column. No column may have two uses."""
    if options.wide and options.id_columns:
        raise RollcastError("--wide and --series describe different layouts: pass one of them")

    def found(given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(cells.find, given)))

    resolved = options.model_copy(
        update={
            "target": found(options.target),
            "feature": found(options.feature),
            "known": found(options.known),
            "series": found(options.id_columns) or options.series,
        }
    )
    for name, uses in Counter(named_columns(resolved)).items():
        if uses > 1:
            raise RollcastError(
                f"column {quoted(name)} is named twice: give it to one of --target, --series, --feature and --known"
            )
    return resolved


def named_columns(options: FileOptions) -> list[str]:
    """Returns the columns that the options give a use, apart from the time."""
    return [*options.target, *options.feature, *options.known, *options.id_columns]


def spare_columns(cells: Cells, time_columns: list[str], options: FileOptions) -> list[str]:
    """Returns the columns that have no use yet."""
    used = {*time_columns, *named_columns(options)}
    return [name for name in cells.names if name not in used]


def with_target(
    cells: Cells, time_columns: list[str], options: FileOptions, notes: list[str], *, text_target: bool
) -> FileOptions:
    """Returns the options with a target, found in the file if none was given, or raises `UnclearTargetError`."""
    if options.target:
        if both := set(options.target) & set(time_columns):
            raise RollcastError(f"column {quoted(min(both))} holds the time: name another --target or --time")
        return options
    spare = spare_columns(cells, time_columns, options)
    if cells.value_column in spare and not options.wide:
        return options.model_copy(update={"target": (cells.value_column,)})
    types = (CellType.NUMBER, CellType.TRUTH, CellType.TEXT) if text_target else (CellType.NUMBER,)
    targets = [name for name in spare if cells.types[name] in types and not _is_bookkeeping(cells, name)]
    targets = [name for name in targets if not _restates_year(cells, name, time_columns[0])]
    if len(targets) == 1 or (targets and options.wide):
        return options.model_copy(update={"target": tuple(targets)})
    if not targets:
        raise UnclearTargetError(
            f"found no column of numbers to forecast among {listed(cells.names)}: name it with --target COL"
        )
    if not options.id_columns and _are_numbered_alike(targets):
        notes.append("the numbered columns are each taken as a series, as with --wide (--target picks one)")
        return options.model_copy(update={"target": tuple(targets), "wide": True})
    wide = "" if options.id_columns else ", or pass --wide if each is a series of its own"
    raise UnclearTargetError(f"any of {listed(targets)} could be the target: choose with --target COL{wide}")


def _is_bookkeeping(cells: Cells, name: str) -> bool:
    """Whether a column holds ids or row numbers, and so no readings."""
    if "id" in names.words(name) or (names.SERIES_ID.spells(name) and holds_codes(cells.frame[name])):
        return True
    if not (name == "#" or names.ROW_NUMBER.spells(name)) or name == cells.names[-1]:
        return False
    return bool((cells.frame[name].cast(pl.Int64, strict=False).diff().abs() == 1).sum() > cells.frame.height / 2)


def _restates_year(cells: Cells, name: str, time_column: str) -> bool:
    """Whether a column only says the time again, as `year` or `decimal date` does."""
    if not names.TIME.occurs_in(name):
        return False
    year = pl.col(name).str.extract(r"^(\d{4})(?:[.,]\d*)?$")
    return bool(cells.frame.select(pl.col(time_column).str.contains(year, literal=True).sum() > 0.9 * pl.len()).item())


def _are_numbered_alike(columns: list[str]) -> bool:
    """Names such as 0, 1, 2 or MT_001, MT_002, MT_003."""
    stems = {re.sub(r"\d+$", "#", name) for name in columns}
    return len(columns) > 2 and len(stems) == 1 and stems != {"column #"}
