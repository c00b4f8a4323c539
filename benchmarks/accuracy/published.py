"""The protocols that papers report: horizon 96 on the ETT sets and Weather, and M4's hourly series."""

from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.accuracy.data import DataSet, Track
from benchmarks.accuracy.served import Served
from benchmarks.accuracy.sets import M4, columns
from rollcast_core.arrays import Floats
from rollcast_core.forecast import scores
from rollcast_core.spec import MEDIAN
from rollcast_core.time.clock import to_datetime
from rollcast_core.time.steps import Step
from rollcast_training.config import FitConfig, SplitConfig, TrainConfig


class Protocol(NamedTuple):
    file: str
    step: str
    rows: tuple[int, int, int]
    """Of training, validation and test."""
    patch_tst: float
    time_bridge: float
    """Their published MSE."""


PROTOCOLS = {
    "ETTh1": Protocol("ETTh1.csv.gz", "1h", (8640, 2880, 2880), 0.385, 0.354),
    "ETTh2": Protocol("ETTh2.csv.gz", "1h", (8640, 2880, 2880), 0.275, 0.268),
    "ETTm1": Protocol("ETTm1.csv.gz", "15min", (34_560, 11_520, 11_520), 0.293, 0.277),
    "ETTm2": Protocol("ETTm2.csv.gz", "15min", (34_560, 11_520, 11_520), 0.164, 0.157),
    "Weather": Protocol("weather_jena_2020.csv.gz", "10min", (36_887, 5270, 10_539), 0.151, 0.143),
}
_HORIZON = 96
_M4_SEASON = 24


def long_horizon(protocol: Protocol, folder: Path) -> tuple[float, float, float]:
    """MSE and MAE of every column and test window, in standard deviations of the training part; and the fit time."""
    validation, test, end = accumulate(protocol.rows)
    tracks = list(_rows_as_steps(folder / protocol.file, Step.parse(protocol.step), end))
    dates = tuple(to_datetime(int(tracks[0].times[row])) for row in (validation, test))
    # A refit would learn from the test part.
    config = TrainConfig(split=SplitConfig.model_validate({"dates": dates}), fit=FitConfig(refit=False))
    served = Served.trained(DataSet(protocol.file, protocol.file, columns(), protocol.step, _HORIZON), tracks, config)
    context = served.forecaster.spec.context

    def errors(track: Track) -> Floats:
        histories = [track.series(first - context, first) for first in range(test, end - _HORIZON + 1)]
        actual = np.lib.stride_tricks.sliding_window_view(track.cells[test:], _HORIZON)
        return np.asarray((actual - served.quantiles(histories)[:, MEDIAN]) / track.cells[:validation].std())

    mse, mae = np.mean([((part**2).mean(), np.abs(part).mean()) for part in map(errors, tracks)], axis=0)
    return mse, mae, served.fit_seconds


def m4_hourly(folder: Path) -> tuple[float, float, float]:
    """The competition's sMAPE and MASE, and the fit time."""
    tracks = M4.load(folder)
    given = [track.before(-M4.horizon) for track in tracks]
    served = Served.trained(M4, given)
    point = served.quantiles([track.series(0, len(track.cells)) for track in given])[:, MEDIAN]
    actual = np.array([track.cells[-M4.horizon :] for track in tracks])
    unit = np.array([[scores.mae(track.cells[_M4_SEASON:], track.cells[:-_M4_SEASON])] for track in given])
    return scores.smape(actual, point), scores.mae(actual / unit, point / unit), served.fit_seconds


def _rows_as_steps(path: Path, step: Step, rows: int) -> Iterator[Track]:
    """The papers take rows as they come: a repeated timestamp, a gap and -9999 are all left in."""
    table = pd.read_csv(path, index_col=0, nrows=rows)
    times = pd.Timestamp(table.index[0]).value // 1000 + np.arange(rows) * step.width
    return (Track(times, cells) for cells in table.to_numpy(np.float64).T)
