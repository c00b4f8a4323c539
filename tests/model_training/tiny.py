"""Networks, tables and files small enough to train in a fraction of a second."""

import csv

import numpy as np
import tomli_w

from rollcast.cli import main
from rollcast_core.file_options import FileOptions
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.steps import Step
from rollcast_training.config import TrainConfig
from rollcast_training.fit.training import new_network, prepare, resolve, train
from tests.series import daily_wave, hourly

NAMED = ("transformer", "lstm-transformer", "transformer-bigru")
VALUE = FileOptions(target=("value",))


class Marker:
    """Unpickling it creates the file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def tiny(model="transformer", **changes):
    fit = {"max_steps": 8, "batch_size": 16, "learning_rate": 5e-3, "validations": 2, "validation_windows": 32}
    shape = {"context": 30, "network": {"width": 16, "layers": 1, "heads": 2, "feed_forward": 16}}
    settings = {"model": model, "horizon": 6, "device": "cpu", "fit": fit, "report": {"windows": 64}}
    return TrainConfig.model_validate(settings | (shape if model in NAMED else {})).with_overrides(changes)


def table_of(values=None, categories=None, **features):
    values = daily_wave(400) if values is None else values
    series = Series(hourly(values), {name: hourly(column) for name, column in features.items()})
    return SeriesTable({"one": series}, Step.parse("1h"), categories or {})


def trained(model="transformer", table=None, options=VALUE, **changes):
    return train(table or table_of(), options, tiny(model, **changes))


def untrained(model="transformer", table=None, options=VALUE, **changes):
    """The network, its parts and its resolved settings."""
    config = resolve(tiny(model, **changes))
    parts = prepare(table or table_of(), options, config)
    return new_network(parts, config).eval(), parts, config


def hours(count, suffix="", start="2025-01-06T00:00:00"):
    return [f"{time}{suffix}" for time in np.datetime64(start) + np.arange(count) * np.timedelta64(1, "h")]


def write_csv(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def wave_file(path, count=400, suffix=""):
    return write_csv(path, time=hours(count, suffix), value=daily_wave(count))


def config_file(folder, model="transformer", **changes):
    path = folder / "settings.toml"
    path.write_text(tomli_w.dumps(tiny(model, **changes).model_dump(exclude_unset=True)))
    return path


def rollcast(*arguments):
    """Runs a command in this process, and returns its exit code."""
    return main(list(map(str, arguments)))
