"""Sales, meters and switches in files, as a new user forecasts them."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from rollcast_core.bundle.loading import open_bundle
from rollcast_core.table import Series
from rollcast_core.time.clock import DAY, HOUR, MINUTE
from tests import feeds
from tests.model_training.tiny import config_file, rollcast

BY_DAY = ("--step", "1d", "--aggregate", "sum")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def saved(tmp_path):
    def save(table, name="data.csv"):
        table.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


@pytest.fixture
def forecast(saved, capsys):
    def run(table, *options):
        capsys.readouterr()
        assert rollcast("forecast", saved(table), *options) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    return run


def table_of(points, **columns):
    return pd.DataFrame({"time": points["time"].astype("datetime64[us]"), **columns, "y": points["value"]})


def ledger(rng, days=90):
    """Three items, dated by day, one row for each unit sold; and the same summed beforehand with its zeros."""
    dates = pd.date_range("2025-01-01", periods=days)
    units = {item: rng.poisson(rate, days) for item, rate in (("tea", 8), ("jam", 1.2), ("rum", 0.3))}
    units["rum"][-9:], units["tea"][-1] = 0, 1
    summed = pd.concat(pd.DataFrame({"date": dates, "item": item, "units": sold}) for item, sold in units.items())
    rows = summed.reset_index(drop=True).pipe(lambda table: table.loc[table.index.repeat(table["units"])])
    return rows.assign(units=1), summed


def by_item(table):
    return table.sort_values(["series_id", "timestamp"]).reset_index(drop=True)


@pytest.mark.parametrize("options", [BY_DAY, (), ("--count",), ("--kind", "events", "--target", "units")])
@pytest.mark.parametrize("shuffled", [False, True])
def test_till_rows_get_the_forecast_of_their_sums(forecast, rng, options, shuffled):
    rows, summed = ledger(rng)
    found = forecast(rows.sample(frac=1, random_state=0) if shuffled else rows, *options)
    pd.testing.assert_frame_equal(by_item(found), by_item(forecast(summed)))
    assert set(found.groupby("series_id")["timestamp"].min()) == {"2025-04-01T00:00:00Z"}


def test_so_do_rows_with_times_of_day_and_receipt_numbers(forecast, rng):
    rows, summed = ledger(rng)
    rows["date"] += pd.to_timedelta(rng.integers(9 * 60, 11 * 60, len(rows)), "min")
    found = forecast(rows.assign(paid=rng.choice(["cash", "card"], len(rows))), "--series", "item", *BY_DAY)
    pd.testing.assert_frame_equal(by_item(found), by_item(forecast(summed)))


@pytest.mark.parametrize("options", [("--count",), ("--kind", "events")])
def test_a_list_of_times_can_be_counted(forecast, options):
    times = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=30).repeat(10)})
    assert (forecast(times, *options)[["value", "p10", "p90"]] == 10).all(axis=None)


def test_a_ledger_that_may_hold_corrections_asks(saved, capsys):
    rows = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=30).repeat(3), "y": [20, 30, 50] * 30})
    assert rollcast("forecast", saved(rows)) == 2
    assert "--kind events" in capsys.readouterr().err


def test_an_export_pasted_twice_is_not_doubled(forecast):
    days = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=70), "kwh": 9.5})
    assert set(forecast(pd.concat([days, days]), "--step", "1w", "--aggregate", "sum")["value"]) == {66.5}


@pytest.mark.parametrize("empty", [0.1, 0.45])
def test_empty_cells_in_an_amount_are_not_zeros(forecast, rng, empty):
    points = feeds.regular(np.where(rng.random(96 * 20) < empty, np.nan, 1), 15 * MINUTE)
    assert set(forecast(table_of(points), *BY_DAY)["value"]) == {96}


@pytest.mark.parametrize("absurd", [65535, -9999, 4e8, 3.4028235e38])
def test_one_error_code_stops_nothing(forecast, rng, absurd, caplog):
    clean = feeds.regular(feeds.load(rng))
    found = forecast(table_of(feeds.with_value(clean, 350, absurd)))
    assert "set aside 1 wild reading" in caplog.text
    assert found["value"].to_numpy() == pytest.approx(forecast(table_of(clean))["value"], abs=1)


def test_inspect_names_the_kind(saved, capsys, rng):
    tables = {
        "level": (table_of(feeds.regular(feeds.load(rng))), (), "1h"),
        "amount": (table_of(feeds.regular(feeds.load(rng))), BY_DAY, "1h"),
        "counter": (table_of(feeds.regular(feeds.meter(rng))), (), "1h"),
        "state": (table_of(feeds.kettle(rng)), (), "1h"),
        "events": (ledger(rng)[0], (), "1d"),
    }
    for kind, (table, options, step) in tables.items():
        assert rollcast("inspect", saved(table), "--json", *options) == 0
        report = json.loads(capsys.readouterr().out)
        assert (report["kind"], report["step"]) == (kind, step)


def test_a_coarser_step_needs_an_option_only_where_two_kinds_fit(forecast, saved, capsys, rng):
    hourly = table_of(feeds.regular(np.full(480, 2.0)))
    assert rollcast("forecast", saved(hourly), "--step", "1d") == 2
    assert "--kind level (the mean) or amount (the sum)" in capsys.readouterr().err
    assert [forecast(hourly, "--step", "1d", "--kind", kind)["value"][0] for kind in ("level", "amount")] == [2, 48]
    assert forecast(table_of(feeds.kettle(rng)), "--step", "1d")["value"].mean() == pytest.approx(21, rel=0.25)


@pytest.mark.parametrize("horizon", ["24h", "96"])
def test_a_slower_series_in_a_file_is_forecast_as_far_ahead(forecast, rng, horizon):
    steps = {"fast": 15 * MINUTE, "slow": HOUR}
    table = pd.concat(
        table_of(feeds.regular(feeds.load(rng, 5 * DAY // step, step), step), meter=name)
        for name, step in steps.items()
    )
    assert forecast(table, "--horizon", horizon)["series_id"].value_counts().to_dict() == {"fast": 96, "slow": 24}


@pytest.mark.parametrize("stamps", ["local", "with offsets"])
@pytest.mark.parametrize("frequency", ["D", "MS"])
def test_days_and_months_carry_their_own_date(forecast, stamps, frequency):
    times = pd.date_range(end="2024-12-31", periods=100, freq=frequency, tz="Europe/Berlin")
    table = pd.DataFrame({"time": times.tz_localize(None) if stamps == "local" else times, "y": 5})
    found = forecast(table, *("--timezone", "Europe/Berlin") * (stamps == "local"))
    assert found["timestamp"][0] == "2025-01-01T00:00:00+01:00"
    assert found["timestamp"].str.contains("T00:00:00").all()


@pytest.fixture
def train(saved, tmp_path):
    def run(table, *options, model="auto"):
        config = config_file(tmp_path, model, fit={"max_steps": 200, "batch_size": 64}, report={"windows": 500})
        assert (
            rollcast("train", saved(table, "train.csv"), "--config", config, "--out", tmp_path / "run", *options) == 0
        )
        assert rollcast("export", tmp_path / "run", "--out", tmp_path / "bundle") == 0
        return tmp_path / "bundle", json.loads((tmp_path / "run" / "metrics.json").read_text())

    return run


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", "transformer"])
def test_wild_readings_spoil_neither_training_nor_its_report(train, forecast, rng, model):
    values = feeds.load(rng, 2024)
    dirty = table_of(feeds.with_value(feeds.regular(values[:2000]), [400, 1500, 1950], 4e8))
    bundle, metrics = train(dirty, "--horizon", "24", model=model)
    assert metrics["test"]["mae"] < 3
    assert forecast(dirty, "--bundle", bundle)["value"].to_numpy() == pytest.approx(values[2000:], abs=8)


@pytest.mark.slow
def test_a_model_trained_on_till_rows_keeps_their_kind(train, forecast, rng):
    rows, _ = ledger(rng, 400)
    bundle, _ = train(rows, "--count", "--series", "item")
    means = forecast(rows, "--bundle", bundle).groupby("series_id")["value"].mean()
    assert means.to_dict() == {
        "tea": pytest.approx(8, abs=1),
        "jam": pytest.approx(1, abs=0.4),
        "rum": pytest.approx(0, abs=0.2),
    }
    assert open_bundle(bundle).manifest.spec.kind == "events"


@pytest.mark.slow
def test_meters_at_several_steps_are_scored_as_they_are_served(train, saved, capsys, rng):
    meters = {
        f"{minutes}min": feeds.regular(feeds.load(rng, 30 * 24 * 60 // minutes, minutes * MINUTE), minutes * MINUTE)
        for minutes in (15, 30, 60)
    }
    table = pd.concat(table_of(points, meter=name) for name, points in meters.items())
    bundle, metrics = train(table, "--horizon", "24h")
    assert metrics["test"]["by_series"]["60min"]["model"] < 2

    hourly, first = meters["60min"], feeds.FIRST + 27 * DAY
    since = str(np.datetime64(first + HOUR, "us"))
    capsys.readouterr()
    assert rollcast("evaluate", saved(table), "--bundle", bundle, "--since", since, "--json") == 0
    scored = json.loads(capsys.readouterr().out)["model"]["by_series"]["60min"]["model"]
    served, errors = open_bundle(bundle).forecaster, []
    for end in range(hourly["time"].searchsorted(first + HOUR) + 1, len(hourly) - 23):
        [(_, one)] = served.forecast([Series(hourly[:end])])
        errors.append(np.abs(one.bands[0, 0, 1] - hourly["value"][end : end + 24]))
    assert scored == pytest.approx(np.mean(errors), rel=1e-5)
