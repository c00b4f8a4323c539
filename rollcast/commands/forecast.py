import logging
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from itertools import chain

import numpy as np
import polars as pl

from forecast_core.bundle import open_bundle
from forecast_core.errors import RollcastError
from forecast_core.folders import write_atomically
from forecast_core.forecast import Forecast, timeline
from forecast_core.forecast_table import Selection, Table
from forecast_core.forecaster import ModelForecaster
from forecast_core.spec import ModelSpec
from forecast_core.table import Series
from rollcast.file_input import forecaster_for, load, load_for
from rollcast.spreadsheet import as_text

log = logging.getLogger(__name__)

_BATCH_SIZE = 256
_NOTES_SHOWN = 10


def run(args: Namespace) -> None:
    if args.out and args.out.exists() and args.out.samefile(args.file):
        raise RollcastError("--out would overwrite the file being forecast: choose another name")
    if args.plot and args.plot.suffix.lower() != ".png":
        raise RollcastError("--plot writes a PNG: give a name that ends in .png")
    bundle = open_bundle(args.bundle) if args.bundle else None
    if bundle and bundle.manifest.spec.classes and args.plot:
        raise RollcastError("a classifier gives a label, and no band to draw: leave --plot out")
    reading = (
        load_for(args, bundle.manifest.spec, bundle.manifest.file_options, labelled=False) if bundle else load(args)
    )
    options = reading.options
    forecaster = forecaster_for(reading, bundle, args.horizon)

    forecasts = _forecast_all(forecaster, reading.table.series)
    table = _long_table(forecasts, forecaster.spec, args.horizon)
    if not (options.series or options.wide):
        table = table.drop("series_id")
    table.write_csv(args.out or sys.stdout.buffer, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ")
    if args.plot:
        from rollcast.forecast_plot import plot  # matplotlib is slow to load

        write_atomically(args.plot, plot(forecasts, reading.table.series, forecaster.spec, args.horizon))


def _forecast_all(forecaster: ModelForecaster, all_series: Mapping[str, Series]) -> dict[str, Forecast]:
    series = list(all_series.values())
    batches = (series[first : first + _BATCH_SIZE] for first in range(0, len(series), _BATCH_SIZE))
    outcomes = dict(zip(all_series, chain.from_iterable(map(forecaster.forecast, batches)), strict=True))
    forecasts = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Forecast)}
    notes = [
        f"{name}: {note}"
        for name, outcome in outcomes.items()
        for note in (outcome.notes if isinstance(outcome, Forecast) else [f"not forecast: {outcome}"])
    ]
    if not forecasts:
        raise RollcastError(notes[0])
    methods = Counter(forecast.method for forecast in forecasts.values())
    log.info("Forecast %s", " and ".join(f"{count:,} series by the {method}" for method, count in methods.items()))
    for note in notes[:_NOTES_SHOWN]:
        log.info("note: %s", note)
    if len(notes) > _NOTES_SHOWN:
        log.info("... and %d more notes", len(notes) - _NOTES_SHOWN)
    return forecasts


def _long_table(forecasts: dict[str, Forecast], spec: ModelSpec, horizon: str | None) -> pl.DataFrame:
    selections = [Selection(horizon, target=target) for target in range(len(spec.targets) or 1)]
    tables: list[Table] = []
    for name, forecast in forecasts.items():
        steps = timeline(forecast.step, spec.zone, forecast.origin, spec.horizon)
        for selection in selections:
            table = selection.table(forecast, steps)
            keys = {"series_id": name} | ({"target": spec.targets[selection.target]} if spec.targets[1:] else {})
            tables.append({key: [text] * len(table["timestamp"]) for key, text in keys.items()} | table)
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return as_text(pl.DataFrame(columns))
