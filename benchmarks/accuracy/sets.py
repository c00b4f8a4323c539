"""The data sets: those that guide the design, and those that are held aside."""

from benchmarks.accuracy.data import DataSet
from rollcast_core.file_options import FileOptions


def columns(*names: str, missing: str = "none", known: tuple[str, ...] = ()) -> FileOptions:
    """Each of these columns as a series; with no names, every numeric one."""
    return FileOptions(target=names, wide=True, missing=(missing,), known=known)


def _knowing(source: tuple[str, FileOptions], *known: str) -> tuple[str, FileOptions]:
    file, options = source
    return file, options.model_copy(update={"known": known})


_ETTH1 = "ETTh1.csv.gz", columns()
_CLIENTS = "electricity_10_clients_long.csv.gz", FileOptions(series=("customer_id",), target=("usage",))
_BIKES = "bike_sharing_hourly.csv", columns("casual", "registered")
_WIND = "wind_turbine_scada.csv.gz", columns("LV ActivePower (kW)")
_SAN_FRANCISCO = "traffic_sf_6_sensors.csv.gz", columns()
_I94 = "traffic_i94_volume.csv.gz", columns("traffic_volume")
_VICTORIA = "vic_elec.csv.gz", FileOptions(time=("Time",), target=("Demand",), timezone="Australia/Melbourne")
_WEATHER = columns("p (mbar)", "T (degC)", "rh (%)", "wv (m/s)", "rain (mm)", "OT", missing="-9999")
_COMPETITION = None, FileOptions()

_PRICES = "../field/power_prices_de.csv.gz", columns("price", known=("wind_and_solar_forecast", "load_forecast"))
_BIKES_AND_WEATHER = _knowing(_BIKES, "temp", "hum", "weathersit", "holiday")
_VICTORIA_AND_WEATHER = _knowing(_VICTORIA, "Temperature", "Holiday")
_I94_AND_WEATHER = _knowing(_I94, "temp", "rain_1h", "clouds_all")

M4 = DataSet("M4 hourly", "m4_hourly_long.csv.gz", FileOptions(series=("series_id",), target=("value",)), "1h", 48, 128)

# The columns are the name, the source, the step, the horizon and the peers' windows.
DEVELOPMENT = (
    DataSet("ETTh1", *_ETTH1, "1h", 24, 24),
    DataSet("electricity", *_CLIENTS, "1h", 24, 20),
    DataSet("bikes", *_BIKES, "1h", 24, 20),
    DataSet("Los Angeles speeds", "traffic_la_207_sensors.csv.gz", columns(), "5min", 24, 128),
    DataSet("cluster CPU", "nab/cpu_utilization_asg_misconfiguration.csv", columns(), "5min", 24, 24),
    DataSet("server CPU", "nab/ec2_cpu_utilization_825cc2.csv", columns(), "5min", 24, 48),
    DataSet("requests", "nab/elb_request_count_8c0756.csv", columns(), "5min", 24, 48),
    DataSet("electricity, daily", *_CLIENTS, "1d", 14, 128),
    DataSet("bikes, daily", *_BIKES, "1d", 14, 64),
    DataSet("wind power", *_WIND, "10min", 24, 24),
    DataSet("ETTh1, a week ahead", *_ETTH1, "1h", 168, 21),
    DataSet("electricity, a week ahead", *_CLIENTS, "1h", 168, 20),
    DataSet("power prices, with forecasts", *_PRICES, "1h", 24, 32),
    DataSet("bikes, with weather", *_BIKES_AND_WEATHER, "1h", 24, 16),
    DataSet("M1 monthly", *_COMPETITION, "1mo", 18),
    DataSet("M1 quarterly", *_COMPETITION, "3mo", 8),
)
HELD_ASIDE = (
    DataSet("ETTm2", "ETTm2.csv.gz", columns(), "15min", 96, 24),
    DataSet("Victoria demand", *_VICTORIA, "30min", 48, 24),
    DataSet("San Francisco traffic", *_SAN_FRANCISCO, "1h", 24, 24),
    DataSet("I-94 traffic", *_I94, "1h", 24, 24),
    DataSet("weather", "weather_jena_2020.csv.gz", _WEATHER, "10min", 24, 24),
    M4,
    DataSet("database CPU", "nab/rds_cpu_utilization_cc0c53.csv", columns(), "5min", 24, 48),
    DataSet("network bytes", "nab/ec2_network_in_5abac7.csv", columns(), "5min", 24, 48),
    DataSet("Victoria demand, daily", *_VICTORIA, "1d", 14, 64),
    DataSet("San Francisco traffic, daily", *_SAN_FRANCISCO, "1d", 14, 128),
    DataSet("San Francisco traffic, a week ahead", *_SAN_FRANCISCO, "1h", 168, 24),
    DataSet("I-94 traffic, a week ahead", *_I94, "1h", 168, 24),
    DataSet("Victoria demand, with weather", *_VICTORIA_AND_WEATHER, "30min", 48, 24),
    DataSet("I-94 traffic, with weather", *_I94_AND_WEATHER, "1h", 24, 20),
    DataSet("wind power, with wind speed", *_knowing(_WIND, "Wind Speed (m/s)"), "10min", 24, 24),
    DataSet("Victoria demand, daily, with weather", *_VICTORIA_AND_WEATHER, "1d", 14, 64),
    DataSet("M3 monthly", *_COMPETITION, "1mo", 18),
    DataSet("M3 quarterly", *_COMPETITION, "3mo", 8),
    DataSet("Tourism monthly", *_COMPETITION, "1mo", 24),
    DataSet("Tourism quarterly", *_COMPETITION, "3mo", 8),
)
"""Never used to choose a design or a setting."""

SETS = {data.name: data for data in DEVELOPMENT + HELD_ASIDE}

SPLIT_BY_SERIES = ("electricity", "Los Angeles speeds", "San Francisco traffic", "M4 hourly")
"""The sets that are also trained on with half their series, to score the other half."""
