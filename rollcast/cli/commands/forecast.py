"""`rollcast forecast`: forecasts the series of a file, with no server."""

import logging
import sys
from argparse import Namespace
from collections import Counter
from typing import TypeAlias

import numpy as np
import polars as pl

from rollcast.cli.file_input import builtin_for, forecaster_for, load, load_for
from rollcast.readers.zones import as_local_text
from rollcast_core.bundle.folders import write_atomically
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.errors import RollcastError
from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.forecaster import STAND_IN_NOTE
from rollcast_core.forecast.groups import Forecaster
from rollcast_core.forecast.results import Forecasts, Method, timeline
from rollcast_core.forecast.stored import forecast_as_stored
from rollcast_core.forecast.table import table_columns
from rollcast_core.spec import DEFAULT_BUFFER, ModelSpec
from rollcast_core.table import Series
from rollcast_core.time.steps import Step

log = logging.getLogger(__name__)

_BATCH_SIZE = 256
_NOTES_SHOWN = 10

_Batch: TypeAlias = tuple[list[int], Forecasts]
"""Some forecasts, with the number of each row's series in the file."""


def run(args: Namespace) -> None:
    if args.out and args.out.exists() and args.out.samefile(args.file):
        raise RollcastError("--out would overwrite the file being forecast: choose another name")
    if args.plot and args.plot.suffix.lower() != ".png":
        raise RollcastError("--plot writes a PNG: give a name that ends in .png")
    is_builtin = not args.bundle and args.model != "baseline"
    if args.holidays and not is_builtin:
        raise RollcastError("--holidays is for the built-in model: leave it out, or train with it")
    bundle = open_bundle(args.bundle) if args.bundle else None
    if bundle and bundle.manifest.spec.classes and args.plot:
        raise RollcastError("a classifier gives a label, and no band to draw: leave --plot out")
    parsed = (
        load_for(args, bundle.manifest.spec, bundle.manifest.file_options, labelled=False) if bundle else load(args)
    )
    options = parsed.options
    forecaster: Forecaster = (
        builtin_for(parsed, args.horizon, args.holidays) if is_builtin else forecaster_for(parsed, bundle, args.horizon)
    )

    names, spec = list(parsed.table.series), forecaster.spec
    capacity = max(spec.buffer_points if bundle else 0, DEFAULT_BUFFER)
    batches = _forecast_all(forecaster, names, list(parsed.table.series.values()), capacity)
    table = _long_table(batches, names, forecaster.spec)
    if not (options.id_columns or options.wide):
        table = table.drop("series_id")
    table.write_csv(args.out or sys.stdout.buffer)
    if args.plot:
        from rollcast.cli.forecast_plot import PlottedSeries, plot  # matplotlib is slow to load

        found = {row: (forecasts, at) for rows, forecasts in batches for at, row in enumerate(rows)}
        plotted = [PlottedSeries(names[row], *found[row]) for row in sorted(found)]
        write_atomically(args.plot, plot(plotted, forecaster.spec))


def _forecast_all(forecaster: Forecaster, names: list[str], series: list[Series], capacity: int) -> list[_Batch]:
    batches: list[_Batch] = []
    notes: dict[int, tuple[str, ...]] = {}
    for first in range(0, len(series), _BATCH_SIZE):
        for some, outcome in forecast_as_stored(forecaster, series[first : first + _BATCH_SIZE], capacity):
            rows = [first + row for row in some]
            if isinstance(outcome, Forecasts):
                batches.append((rows, outcome))
                notes.update(zip(rows, outcome.notes, strict=True))
            else:
                notes.update(dict.fromkeys(rows, (f"not forecast: {outcome}",)))
    lines = [f"{name}: {note}" for row, name in enumerate(names) for note in notes[row]]
    if not batches:
        raise RollcastError(lines[0])
    methods = Counter(
        _answered_by(forecaster, method, own_notes)
        for _, forecasts in batches
        for method, own_notes in zip(forecasts.methods, forecasts.notes, strict=True)
    )
    kinds = Counter(kind for _, forecasts in batches for kind in forecasts.kinds)
    log.info(
        "Forecast %s; kind %s",
        " and ".join(f"{count:,} series by the {method}" for method, count in methods.items()),
        ", ".join(f"{kind} ({count:,})" if len(kinds) > 1 else kind for kind, count in kinds.most_common()),
    )
    for line in lines[:_NOTES_SHOWN]:
        log.info("note: %s", line)
    if len(lines) > _NOTES_SHOWN:
        log.info("... and %d more notes", len(lines) - _NOTES_SHOWN)
    return batches


def _answered_by(forecaster: Forecaster, method: Method, notes: tuple[str, ...]) -> str:
    is_builtin = method == "model" if isinstance(forecaster, BuiltinForecaster) else STAND_IN_NOTE in notes
    return "built-in model" if is_builtin else method


def _long_table(batches: list[_Batch], names: list[str], spec: ModelSpec) -> pl.DataFrame:
    tables = []
    for rows, forecasts in batches:
        timestamps = np.array([timeline(forecasts.leads, spec.zone, at)[1:] for at in forecasts.origins.tolist()])
        is_wanted = np.ones(timestamps.shape, dtype=bool)
        for row, closed in forecasts.closed.items():
            is_wanted[row, list(closed)] = False
        for target in range(len(spec.targets) or 1):
            columns = {"timestamp": timestamps} | table_columns(forecasts, target)
            table = pl.DataFrame({name: column[is_wanted] for name, column in columns.items()})
            table = table.with_columns(_as_written(table["timestamp"], forecasts.leads.step, spec.zone))
            if spec.targets[1:]:
                table = table.select(pl.lit(spec.targets[target]).alias("target"), pl.all())
            tables.append(table.insert_column(0, pl.Series("series_id", np.repeat(rows, is_wanted.sum(axis=1)))))
    table = pl.concat(tables).sort("series_id", maintain_order=True)
    return _escape_formulas(table.with_columns(series_id=pl.Series(names).gather(table["series_id"])))


def _as_written(times: pl.Series, step: Step, zone: str) -> pl.Series:
    """Days and months are local: in UTC, Berlin's January would start on 31 December."""
    if step.unit == "micros" or zone == "UTC":
        return times.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    return as_local_text(times, zone)


def _escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula. Plain numbers stay as they are."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^[+-]\d+(\.\d+)?$")
    return table.with_columns(pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text).name.keep())
