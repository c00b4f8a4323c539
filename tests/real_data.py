"""The real data sets that the tests read. They are other people's work, so the repository holds none of them.

Tests take their names from here and never list the folder, which may hold other files too.
"""

from fnmatch import fnmatchcase
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "shared" / "data"

# By the GitHub repository that publishes them.
ORIGINS = {
    "zhouhaoyi/ETDataset": ["ETTh1.csv.gz", "ETTh2.csv.gz", "ETTm1.csv.gz", "ETTm2.csv.gz"],
    "Azure/azureml-examples": ["electricity_10_clients_long.csv.gz"],
    "Lucasmhw/CONCORD": ["electricity_6_clients_wide.csv", "traffic_sf_6_sensors.csv.gz"],
    "lehaifeng/T-GCN": ["traffic_la_207_sensors.csv.gz"],
    "linkedin/greykite": ["traffic_i94_volume.csv.gz"],
    "Kyushu-U-AI/CME-Mamba": ["weather_jena_2020.csv.gz"],
    "skforecast/skforecast-datasets": ["vic_elec.csv.gz", "m4_hourly_long.csv.gz"],
    "khanfarhan10/wind_analysis": ["wind_turbine_scada.csv.gz"],
    "Anashaneef/capital-bike-share-analysis": ["bike_sharing_hourly.csv"],
    "LuisM78/Occupancy-detection-data": ["occupancy/train.csv", "occupancy/test1.csv", "occupancy/test2.csv"],
    "numenta/NAB": [
        "nab/cpu_utilization_asg_misconfiguration.csv",
        "nab/ec2_cpu_utilization_825cc2.csv",
        "nab/ec2_network_in_5abac7.csv",
        "nab/ec2_request_latency_system_failure.csv",
        "nab/elb_request_count_8c0756.csv",
        "nab/machine_temperature_system_failure.csv",
        "nab/rds_cpu_utilization_cc0c53.csv",
    ],
    "JesusDZ26/PC2-Grupo6": ["as-found/air_quality_uci.csv"],
    "LeonMorris/strommarkt-analyse": ["as-found/smard_load_de.csv"],
    "jpeterwang7/Data-Encryption": ["as-found/household_power.txt"],
    "panambY/Hourly_Energy_Consumption": ["as-found/pjm_aep_2017.csv"],
    "zxynju2017/Stock-Prediction": ["as-found/stock_600519_gbk.csv"],
    "USEPA/compeco": ["as-found/water_sonde_utf16.csv"],
    "eduardoschulz/Interoperability": ["as-found/grafana_cpu_epoch_ms.csv"],
    "patrickvorgers/Home-Assistant-Import-Energy-Data": [
        "as-found/chronograf_pv_meter.csv",
        "as-found/sma_inverter_5min.csv",
        "as-found/solarman_daily.xlsx",
    ],
    "brightwind-dev/brightwind": ["as-found/campbell_toa5_mast.csv"],
    "suchitha2403/Wind-Speed-Prediction": ["as-found/jena_roof_latin1.csv"],
}


def files(pattern="*"):
    """The paths within the folder that match a shell pattern."""
    return [name for names in ORIGINS.values() for name in names if fnmatchcase(name, pattern)]
