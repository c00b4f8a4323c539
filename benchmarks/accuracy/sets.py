"""The data sets, each laid on its grid."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollcast.readers import read_file
from rollcast_core.arrays import Floats, Ints
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.grid import Grid
from rollcast_core.preprocess.resampling import StepNumbering
from rollcast_core.table import Points, Series, make_points
from rollcast_core.time.steps import Step


class Track(NamedTuple):
    """One series, a cell for each step, with NaN where nothing was read."""

    times: Ints
    cells: Floats

    def series(self, start: int, end: int) -> Series:
        times, cells = self.times[max(start, 0) : end], self.cells[max(start, 0) : end]
        return Series(make_points(times, cells)[~np.isnan(cells)])


@dataclass(frozen=True)
class DataSet:
    name: str
    file: str
    options: FileOptions
    step: str
    horizon: int

    def load(self, folder: Path) -> list[Track]:
        """Finer points are averaged."""
        table = read_file(folder / self.file, self.options).table
        step, zone = Step.parse(self.step), self.options.zone
        tracks = []
        for name in sorted(table.series):
            points = table.series[name].target
            points = points if step == table.step else _averaged(points, step, zone)
            origin, steps, values, *_ = Grid(step, zone, kind="level").snap(points)
            cells = np.full(1 - steps[0], np.nan)
            cells[steps - steps[0]] = values
            tracks.append(Track(step.from_axis(origin + np.arange(steps[0], 1) * step.width, zone), cells))
        return tracks


def _averaged(points: Points, step: Step, zone: str) -> Points:
    """Plain means, so that the actuals owe nothing to the preparation that is being scored."""
    numbering = StepNumbering.local(step, zone, points["time"][-1])
    # The last step is completed from the one before it.
    later = make_points(points["time"] + step.duration, points["value"])
    later = later[later["time"] > points["time"][-1]]
    points = np.append(points, later[numbering.numbers(later["time"]) == numbering.numbers(points["time"][-1:])])
    numbers, places, counts = np.unique(numbering.numbers(points["time"]), return_inverse=True, return_counts=True)
    return make_points(numbering.starts(numbers), np.bincount(places, points["value"]) / counts)


def columns(*names: str, missing: str = "none") -> FileOptions:
    """Each of these columns as a series; with no names, every numeric one."""
    return FileOptions(target=names, wide=True, missing=(missing,))


_CLIENTS = "electricity_10_clients_long.csv.gz", FileOptions(series=("customer_id",), target=("usage",))
_BIKES = "bike_sharing_hourly.csv", columns("casual", "registered")
_SAN_FRANCISCO = "traffic_sf_6_sensors.csv.gz", columns()
_VICTORIA = "vic_elec.csv.gz", FileOptions(time=("Time",), target=("Demand",), timezone="Australia/Melbourne")
_WEATHER = columns("p (mbar)", "T (degC)", "rh (%)", "wv (m/s)", "rain (mm)", "OT", missing="-9999")

M4 = DataSet("M4 hourly", "m4_hourly_long.csv.gz", FileOptions(series=("series_id",), target=("value",)), "1h", 48)

DEVELOPMENT = (
    DataSet("ETTh1", "ETTh1.csv.gz", columns(), "1h", 24),
    DataSet("electricity", *_CLIENTS, "1h", 24),
    DataSet("bikes", *_BIKES, "1h", 24),
    DataSet("Los Angeles speeds", "traffic_la_207_sensors.csv.gz", columns(), "5min", 24),
    DataSet("cluster CPU", "nab/cpu_utilization_asg_misconfiguration.csv", columns(), "5min", 24),
    DataSet("server CPU", "nab/ec2_cpu_utilization_825cc2.csv", columns(), "5min", 24),
    DataSet("requests", "nab/elb_request_count_8c0756.csv", columns(), "5min", 24),
    DataSet("electricity, daily", *_CLIENTS, "1d", 14),
    DataSet("bikes, daily", *_BIKES, "1d", 14),
    DataSet("wind power", "wind_turbine_scada.csv.gz", columns("LV ActivePower (kW)"), "10min", 24),
)
HELD_ASIDE = (
    DataSet("ETTm2", "ETTm2.csv.gz", columns(), "15min", 96),
    DataSet("Victoria demand", *_VICTORIA, "30min", 48),
    DataSet("San Francisco traffic", *_SAN_FRANCISCO, "1h", 24),
    DataSet("I-94 traffic", "traffic_i94_volume.csv.gz", columns("traffic_volume"), "1h", 24),
    DataSet("weather", "weather_jena_2020.csv.gz", _WEATHER, "10min", 24),
    M4,
    DataSet("database CPU", "nab/rds_cpu_utilization_cc0c53.csv", columns(), "5min", 24),
    DataSet("network bytes", "nab/ec2_network_in_5abac7.csv", columns(), "5min", 24),
    DataSet("Victoria demand, daily", *_VICTORIA, "1d", 14),
    DataSet("San Francisco traffic, daily", *_SAN_FRANCISCO, "1d", 14),
)
"""Never used to choose a design or a setting."""

SPLIT_BY_SERIES = ("electricity", "Los Angeles speeds", "San Francisco traffic", "M4 hourly")
"""The sets that are also trained on with half their series, to score the other half."""
