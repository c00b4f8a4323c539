import numpy as np
import pytest

from rollcast.readers import read_file
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import HOUR


@pytest.mark.parametrize(
    ("name", "options", "rows", "series", "step"),
    [
        ("ETTh1.csv.gz", {"target": ["OT"]}, 17_420, 1, "1h"),
        ("ETTm2.csv.gz", {"wide": True}, 69_680, 7, "15min"),
        ("electricity_10_clients_long.csv.gz", {}, 262_810, 10, "1h"),
        ("electricity_6_clients_wide.csv", {}, 26_304, 6, "1h"),
        ("traffic_sf_6_sensors.csv.gz", {}, 17_544, 6, "1h"),
        ("traffic_la_207_sensors.csv.gz", {}, 2_016, 207, "5min"),
        ("traffic_i94_volume.csv.gz", {"target": ["traffic_volume"], "known": ["holiday"]}, 48_204, 1, "1h"),
        ("weather_jena_2020.csv.gz", {"target": ["OT"], "missing": ["-9999"]}, 52_696, 1, "10min"),
        ("vic_elec.csv.gz", {"target": ["Demand"], "known": ["Temperature", "Holiday"]}, 52_608, 1, "30min"),
        ("wind_turbine_scada.csv.gz", {"target": ["LV ActivePower (kW)"]}, 50_530, 1, "10min"),
        ("m4_hourly_long.csv.gz", {}, 373_372, 414, "1h"),
        ("bike_sharing_hourly.csv", {"target": ["cnt"]}, 17_379, 1, "1h"),
        ("occupancy/train.csv", {"target": ["Occupancy"], "feature": ["CO2", "Light"]}, 8_143, 1, "1min"),
        ("nab/ec2_network_in_5abac7.csv", {}, 4_730, 1, "5min"),
    ],
)
def test_public_data_sets_read_whole(shared_data, name, options, rows, series, step):
    reading = read_file(shared_data / name, FileOptions(**options))
    reading.require_settled()
    assert (reading.row_summary.rows, len(reading.table.series), str(reading.table.step)) == (rows, series, step)


@pytest.mark.parametrize(
    ("name", "target", "code"),
    [("weather_jena_2020.csv.gz", "OT", "-9999"), ("as-found/air_quality_uci.csv", "NOx(GT)", "-200")],
)
def test_real_missing_value_codes_are_noticed(shared_data, name, target, code):
    with pytest.raises(RollcastError, match=f"--missing={code}"):
        read_file(shared_data / name, FileOptions(target=[target])).require_settled()


def test_hour_ending_grid_load_has_perfect_steps(shared_data):
    path = shared_data / "as-found" / "pjm_aep_2017.csv"
    with pytest.raises(RollcastError, match="--stamp end"):
        read_file(path, FileOptions(timezone="America/New_York"))
    reading = read_file(path, FileOptions(timezone="America/New_York", stamp="end"))
    assert np.diff(reading.table.series["AEP_MW"].target["time"]).tolist() == [HOUR] * 8759
