"""Every path follows the `tzdata` package, also where the system and polars have other rules."""

import os
import pickle
import subprocess
import sys
import zoneinfo
from datetime import UTC, datetime, timedelta
from importlib import resources

import numpy as np
import polars as pl
import pytest

from rollcast.client.results import Forecast, Forecasts
from rollcast.readers import read_file
from rollcast.readers.zones import as_local_text, zone_with
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import SECOND, find_zone, to_micros, utc_offsets
from tests.model_training.tiny import rollcast, write_csv

# Their rules changed in 2026.
CHANGED = ["America/Vancouver", "America/Edmonton", "Africa/Casablanca"]
DAYS = [datetime(2026, 12, 1) + timedelta(days=number) for number in range(30)]


def rules(name):
    return resources.files("tzdata").joinpath(f"zoneinfo/{name}")


def midnights(name, days=DAYS):
    with rules(name).open("rb") as file:
        zone = zoneinfo.ZoneInfo.from_file(file)
    return [day.replace(tzinfo=zone) for day in days]


def daily_forecast(zone):
    columns = {"timestamp": [day.astimezone(UTC).isoformat() for day in midnights(zone)], "value": [1.0] * len(DAYS)}
    return Forecast(zone, "baseline", "1", "baseline", DAYS[0], "P1D", 0, [], columns, "level", zone)


@pytest.fixture(autouse=True)
def system_with_other_rules(tmp_path):
    """So that the tests do not depend on the age of this machine's rules."""
    for name in CHANGED:
        (path := tmp_path / "zoneinfo" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rules("Asia/Tokyo").read_bytes())
    zoneinfo.reset_tzpath([tmp_path / "zoneinfo"])
    zoneinfo.ZoneInfo.clear_cache(only_keys=CHANGED)
    yield
    zoneinfo.reset_tzpath()
    zoneinfo.ZoneInfo.clear_cache(only_keys=CHANGED)


@pytest.mark.parametrize("zone", CHANGED)
class TestAZoneWhoseRulesChanged:
    def test_the_core(self, zone):
        days = midnights(zone)
        offsets = utc_offsets(np.array([to_micros(day) for day in days]), zone)
        assert offsets.tolist() == [day.utcoffset().total_seconds() * SECOND for day in days]
        assert DAYS[0].replace(tzinfo=find_zone(zone)).isoformat() == days[0].isoformat()

    def test_local_times_in_a_file(self, zone, tmp_path):
        file = write_csv(tmp_path / "data.csv", time=DAYS, load=range(30))
        series = read_file(file, FileOptions(timezone=zone)).table.series["load"]
        assert series.target["time"].tolist() == [to_micros(day) for day in midnights(zone)]

    def test_the_zone_found_for_a_files_offsets(self, zone):
        days = midnights(zone, [DAYS[0] + timedelta(days=number) for number in range(-500, 30)])
        offsets = np.array([int(day.utcoffset().total_seconds()) * SECOND for day in days])
        found = zone_with(np.array([to_micros(day) for day in days]), offsets)
        assert midnights(found)[0].isoformat() == midnights(zone)[0].isoformat()

    def test_the_days_of_a_parquet_column(self, zone, tmp_path):
        instants = [to_micros(day) for day in midnights(zone)]
        times = pl.Series(instants).cast(pl.Datetime("us", zone))
        pl.DataFrame({"time": times, "load": range(30)}).write_parquet(tmp_path / "data.parquet")
        reading = read_file(tmp_path / "data.parquet", FileOptions())
        assert reading.table.series["load"].target["time"].tolist() == instants
        assert midnights(reading.options.zone)[0].isoformat() == midnights(zone)[0].isoformat()

    def test_the_forecast_command(self, zone, tmp_path, capsys):
        file = write_csv(tmp_path / "data.csv", time=DAYS[:-2], load=range(28))
        assert rollcast("forecast", file, "--timezone", zone, "--horizon", 2) == 0
        written = [line.split(",")[0] for line in capsys.readouterr().out.splitlines()[1:]]
        assert written == [day.isoformat() for day in midnights(zone)[-2:]]

    def test_the_clients_table_also_once_pickled(self, zone):
        table = daily_forecast(zone).to_pandas()
        for times in (table["timestamp"], pickle.loads(pickle.dumps(table))["timestamp"]):
            assert str(times.dt.tz) == zone
            assert times.dt.tz_localize(None).tolist() == DAYS
            assert [time.isoformat() for time in times] == [day.isoformat() for day in midnights(zone)]


def test_the_clients_table_of_several_zones():
    table = Forecasts({zone: daily_forecast(zone) for zone in CHANGED}, {}).to_pandas()
    expected = [day.isoformat() for zone in CHANGED for day in midnights(zone)]
    assert [time.isoformat() for time in table["timestamp"]] == expected


def test_a_table_needs_no_rollcast_to_unpickle_where_the_system_agrees():
    assert b"rollcast" not in pickle.dumps(daily_forecast("Europe/Berlin").to_pandas())


def test_local_text_keeps_fractions_missing_times_and_offsets_that_are_not_whole_hours():
    times = pl.Series([datetime(2025, 1, 1, 12, 0, 0, 250_000), None])
    assert as_local_text(times, "America/St_Johns").to_list() == ["2025-01-01T08:30:00.250-03:30", None]


@pytest.mark.parametrize("name", ["", "Europe", "../zones", "Europe/Atlantis", "__init__.py"])
def test_a_name_that_is_no_zone_is_refused(name):
    with pytest.raises(RollcastError, match="unknown time zone"):
        find_zone(name)


def test_the_callers_own_zones_stay_as_they_were(tmp_path):
    code = """
import datetime, zoneinfo
import rollcast.client, rollcast.readers
from rollcast_core.time.clock import find_zone
find_zone("America/Vancouver")
print(zoneinfo.ZoneInfo("America/Vancouver").tzname(datetime.datetime(2027, 1, 1)))
"""
    environment = os.environ | {"PYTHONTZPATH": str(tmp_path / "zoneinfo")}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "JST\n"
