"""Every real data set trains with the default network, on a tiny budget."""

import json

import pytest

from rollcast_training.checkpoint import Checkpoint
from tests import real_data
from tests.model_training.tiny import config_file, rollcast

pytestmark = pytest.mark.slow

SENSORS = "--task", "classify", "--target", "Occupancy", "--feature", "Light", "--feature", "CO2"
OPTIONS = {
    "ETT*": ("--target", "OT"),
    "bike_sharing_hourly.csv": ("--target", "cnt", "--known", "temp", "--holidays", "US-DC"),
    "electricity_10_clients_long.csv.gz": (),
    "electricity_6_clients_wide.csv": ("--wide",),
    "m4_hourly_long.csv.gz": (),
    "nab/*": (),
    "occupancy/*": SENSORS,
    "traffic_i94_volume.csv.gz": ("--target", "traffic_volume", "--feature", "weather_main"),
    "traffic_la_207_sensors.csv.gz": ("--wide",),
    "traffic_sf_6_sensors.csv.gz": ("--wide",),
    "vic_elec.csv.gz": ("--time", "Time", "--target", "Demand", "--known", "Temperature"),
    "weather_jena_2020.csv.gz": ("--target", "OT", "--missing=-9999"),
    "wind_turbine_scada.csv.gz": ("--target", "LV ActivePower (kW)"),
}
TOO_SHORT_FOR_A_NETWORK = {"solarman_daily.xlsx", "campbell_toa5_mast.csv"}


def check_trains(file, options, folder, caplog):
    caplog.clear()
    settings = config_file(folder, "auto", fit={"max_steps": 2, "validations": 1})
    assert rollcast("train", file, *options, "--config", settings, "--out", folder / "run") == 0, file
    is_too_short = "takes 100 training windows" in caplog.text
    assert is_too_short == (file.name in TOO_SHORT_FOR_A_NETWORK), file
    # Two steps of training may well lose to the built-in model.
    has_lost = "so this run is that model" in (folder / "run/report.html").read_text("utf-8")
    assert (Checkpoint.load(folder / "run").trained is None) == (is_too_short or has_lost), file
    test = json.loads((folder / "run/metrics.json").read_text())["test"]
    assert test.get("mae", test.get("accuracy")) >= 0, file


@pytest.mark.parametrize("pattern", OPTIONS)
def test_a_tidy_set_trains(shared_data, pattern, tmp_path, caplog):
    names = real_data.files(pattern)
    assert names
    for name in names:
        check_trains(shared_data / name, OPTIONS[pattern], tmp_path, caplog)


def test_each_file_as_found_trains_or_says_how_much_it_lacks(shared_data, tmp_path, caplog):
    expected = json.loads((shared_data / "as-found/expected.json").read_text("utf-8"))
    for file in (shared_data / name for name in real_data.files("as-found/*")):
        code = ["--missing=-200"] if file.name == "air_quality_uci.csv" else []
        check_trains(file, ["--target", expected[file.name]["target"], *code], tmp_path, caplog)


def test_no_set_is_left_out():
    covered = {name for pattern in (*OPTIONS, "as-found/*") for name in real_data.files(pattern)}
    assert covered == set(real_data.files())
