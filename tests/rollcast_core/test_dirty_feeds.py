"""A dirtied feed gets the forecast of its clean twin, from the baseline and from a network."""

import numpy as np
import pytest

from rollcast_core.table import make_points
from rollcast_core.time import clock
from rollcast_core.time.clock import DAY, HOUR, MINUTE, SECOND
from tests.feeds import (
    FIRST,
    answer,
    jittered,
    kettle,
    load,
    meter,
    receipts,
    regular,
    thinned,
    with_outage,
    with_value,
)

STEPS = [15 * SECOND, 5 * MINUTE, 15 * MINUTE, HOUR, DAY]


def assert_twins(dirty, clean, within):
    np.testing.assert_array_equal(dirty.times, clean.times)
    np.testing.assert_allclose(dirty.quantiles, clean.quantiles, atol=within, rtol=0)


@pytest.mark.parametrize("absurd", [0, 2500, 65535, 4e8, 3e38, -9999])
@pytest.mark.parametrize("at", [0, 1, 200, 350, -24, -2, -1])
def test_one_absurd_reading_is_set_aside_and_counted(rng, model, absurd, at):
    clean = regular(load(rng))
    dirty = answer(with_value(clean, at, absurd), model)
    assert_twins(dirty, answer(clean, model), within=2)
    assert dirty.notes == "set aside 1 wild reading"


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("count", [30, 100, 500])
def test_that_holds_at_any_step_and_length(rng, step, count):
    clean = regular(load(rng, count, step), step, FIRST - 500 * step)
    dirty = answer(with_value(clean, rng.integers(count), rng.choice([0, 2500, 4e8])))
    np.testing.assert_allclose(dirty.value, answer(clean).value, atol=3 if count == 500 else 10)
    assert dirty.notes == "set aside 1 wild reading"


@pytest.mark.parametrize("absurd", [65535, 4e8])
def test_and_among_the_first_few_points(absurd):
    assert answer(regular([50, 52, absurd, 51])).value == pytest.approx(51, abs=1)


@pytest.mark.parametrize(
    ("at", "absurd"),
    [([-2, -1], 4e8), ([300, 301, 302], 2500), ([50, 333, 411], [4e8, 0, 900]), (np.s_[7::31], 65535)],
)
def test_several_absurd_readings_are_set_aside(rng, model, at, absurd):
    clean = regular(load(rng))
    dirty = answer(with_value(clean, at, absurd), model)
    assert_twins(dirty, answer(clean, model), within=3)
    assert dirty.notes == f"set aside {len(clean[at])} wild readings"


@pytest.mark.parametrize("how", ["mean", "sum", "max"])
def test_an_absurd_reading_among_finer_points_is_set_aside(rng, how):
    clean = regular(load(rng, 96 * 20, 15 * MINUTE), 15 * MINUTE)
    dirty = answer(with_value(clean, rng.integers(len(clean)), 2500), step="1d", aggregate=how)
    np.testing.assert_allclose(dirty.value, answer(clean, step="1d", aggregate=how).value, rtol=0.03)
    assert dirty.notes == "set aside 1 wild reading"


def test_clean_feeds_get_no_note(rng, model):
    for values in (load(rng), meter(rng), rng.poisson(2, 500), 100 + rng.normal(size=500).cumsum()):
        assert answer(regular(values), model).notes == ""


@pytest.mark.parametrize("dirty", [jittered, thinned, with_outage])
@pytest.mark.parametrize("feed", [load, meter])
def test_jitter_and_gaps_change_little(rng, model, feed, dirty):
    clean = regular(feed(rng))
    assert_twins(answer(dirty(clean, rng), model), answer(clean, model), within=2 if feed is load else 0.3)


@pytest.mark.parametrize("age", [4, 12, 30, 200])
def test_a_lasting_jump_is_followed(rng, model, age):
    values = 50 + rng.normal(size=500) + 500 * (np.arange(500) >= 500 - age)
    found = answer(regular(values), model)
    assert "wild" not in found.notes
    assert found.value == pytest.approx(550, abs=5)


def test_a_jump_that_may_be_the_weekend_stays_in_the_band(rng):
    found = answer(regular(50 + rng.normal(size=500) + 500 * (np.arange(500) < 450), 15 * MINUTE))
    assert np.ptp(found.quantiles[:, -1]) > 20


@pytest.mark.parametrize("age", [2, 3, 4])
def test_a_young_jump_is_neither_set_aside_nor_taken_for_a_trend(rng, age):
    height = rng.choice([8, 12, 20, 200])
    found = answer(regular(50 + rng.normal(size=500) + height * (np.arange(500) >= 500 - age)))
    assert "wild" not in found.notes
    assert found.value.max() < 50 + 1.02 * height + 4


def test_spikes_that_recur_stay_in_the_band(rng, model):
    values = rng.poisson(5, 500) + 300.0 * (rng.random(500) < 0.15)
    found = answer(regular(values), model)
    assert found.notes == ""
    assert found.quantiles[-1].mean() > 50


@pytest.mark.parametrize("period", [24, 168])
def test_a_spike_that_comes_on_time_is_forecast(rng, period):
    values = load(rng, 524) + 900 * (np.arange(524) % period == 505 % period)
    found = answer(regular(values[:500]))
    assert found.notes == ""
    assert found.value[5] > 500


class TestCounters:
    @pytest.mark.parametrize("at", [[-1], [-2], [-30], [-2, -1], [100, 250, 480], np.s_[300:312], np.s_[20::45]])
    def test_one_that_reads_zero_for_a_while_goes_on(self, rng, model, at):
        clean = regular(meter(rng))
        dirty = answer(with_value(clean, at, 0), model)
        assert_twins(dirty, answer(clean, model), within=0.6)
        assert dirty.kind == "counter"
        assert dirty.notes.startswith(f"set aside {len(clean[at])} wild reading")

    @pytest.mark.parametrize("absurd", [4e8, 1348, 65535])
    @pytest.mark.parametrize("at", [-1, -2, 123])
    def test_other_absurd_readings_are_set_aside(self, rng, model, at, absurd):
        clean = regular(meter(rng))
        assert_twins(answer(with_value(clean, at, absurd), model), answer(clean, model), within=0.6)

    def test_one_whose_last_digit_flickers_goes_on(self, rng, model):
        values = 2100 + np.cumsum(np.maximum(load(rng) - 50, 0) / 6)
        dirty = answer(regular(values - 0.1 * (rng.random(500) < 0.2)), model)
        np.testing.assert_allclose(dirty.value, answer(regular(values), model).value, atol=1)
        assert dirty.kind == "counter"

    @pytest.mark.parametrize("restarts", [1, 3, 10, 40])
    def test_one_that_restarts_rises_as_before(self, rng, model, restarts):
        clean = meter(rng)
        values = clean.copy()
        for at in np.sort(rng.choice(np.arange(1, 500), restarts, replace=False)):
            values[at:] = clean[at:] - clean[at - 1]
        dirty = answer(regular(values), model)
        np.testing.assert_allclose(dirty.value - values[-1], answer(regular(clean), model).value - clean[-1], atol=1.5)
        assert dirty.kind == "counter"

    def test_a_restart_at_the_newest_reading_is_followed(self, rng, model):
        found = answer(with_value(regular(meter(rng)), -1, 0.7), model)
        assert found.value[-1] == pytest.approx(24.7, abs=1)

    def test_a_half_filled_last_step_is_no_slowdown(self, rng):
        values = meter(rng, 96 * 12, 15 * MINUTE)
        whole, half = (answer(regular(some, 15 * MINUTE), step="1d") for some in (values, values[:-50]))
        np.testing.assert_allclose(half.value, whole.value, atol=8)

    @pytest.mark.parametrize(("step", "period"), [(HOUR, 8), (5 * MINUTE, 96), (MINUTE, 120), (15 * MINUTE, 96)])
    def test_a_folder_that_is_emptied_on_schedule_is_no_counter(self, rng, step, period):
        values = ((np.arange(500 + period) + rng.integers(period)) % period + 0.1 * rng.random(500 + period)) / period
        found = answer(regular(values[:500], step), horizon=str(period))
        assert found.value == pytest.approx(values[500:], abs=0.05)
        assert found.kind == "level"


class TestTrends:
    @pytest.mark.parametrize("age", [1, 2, 9, 30, 250])
    @pytest.mark.parametrize("noise", [0, 0.1])
    @pytest.mark.parametrize("sign", [1, -1])
    def test_the_slope_goes_on_after_a_cleanup(self, rng, model, sign, noise, age):
        line = 1000 + sign * (0.4 * np.arange(524) - 150 * (np.arange(524) >= 501 - age - 1))
        found = answer(regular(line[:500] + rng.normal(0, noise, 500)), model)
        # The first point after a jump cannot be told from a wild reading.
        assert found.value == pytest.approx(line[500:] + sign * 150 * (age == 1), abs=2 if age == 1 else 1)

    @pytest.mark.parametrize("cleanups", [2, 5, 12])
    def test_and_after_many(self, rng, model, cleanups):
        at = np.isin(np.arange(524), rng.choice(np.arange(10, 495), cleanups, replace=False))
        line = 1000 - 0.4 * np.arange(524) + np.cumsum(at * rng.uniform(10, 40, 524))
        assert answer(regular(line[:500] + rng.normal(0, 0.1, 500)), model).value == pytest.approx(line[500:], abs=1)

    @pytest.mark.parametrize("age", [8, 20, 70, 150, 250, 400])
    @pytest.mark.parametrize("before", [0, 0.1, 3])
    def test_a_new_slope_is_followed(self, rng, model, before, age):
        line = 2000 - np.cumsum(np.where(np.arange(524) >= 500 - age, 1, before))
        found = answer(regular(line[:500] + rng.normal(0, 0.1, 500)), model)
        assert found.value == pytest.approx(line[500:], abs=2.4)

    def test_a_daily_cycle_on_a_trend_survives_a_cleanup(self, rng, model):
        line = 1000 - 0.4 * np.arange(524) + 3 * np.sin(2 * np.pi * np.arange(524) / 24) + 150 * (np.arange(524) > 470)
        assert answer(regular(line[:500] + rng.normal(0, 0.1, 500)), model).value == pytest.approx(line[500:], abs=1.5)

    @pytest.mark.parametrize("step", [15 * SECOND, MINUTE, 5 * MINUTE])
    @pytest.mark.parametrize("story", ["cleaned up", "starts to fill"])
    def test_the_disk_alert_is_as_early_as_predict_linear(self, rng, step, story):
        hour = HOUR // step
        ages = np.arange(-9 * hour - 600, 0) / hour  # in hours, up to the moment when it is full
        free = np.where(ages > -9, -ages, 9.0 if story == "starts to fill" else -ages - 8) * 1e9
        free += rng.normal(0, 1e7, len(free))

        def warning(predict):
            ends = range(603, len(free), max(hour // 12, 1))
            return next(-ages[end - 1] for end in ends if predict(free[:end]) < 100e6)

        def predict_linear(values):
            return np.polyval(np.polyfit(np.arange(1 - hour, 1), values[-hour:], 1), 4 * hour)

        ours = warning(lambda values: answer(regular(values[-500:], step), horizon="4h").value[-1])
        assert ours == pytest.approx(4.1, rel=0.1)
        assert ours >= 0.9 * min(warning(predict_linear), 4.1)


def test_a_short_growing_series_is_neither_a_counter_nor_a_slow_seller():
    values = [900, 1200, 1500, 1950, 2350, 2150, 1950, 1850, 2350, 3000, 3300, 3700, 3900, 4100, 4300, 4600, 3900]
    found = answer(regular(values, 7 * DAY))
    assert (found.kind, found.notes) == ("level", "")
    assert found.value[:6] == pytest.approx(3900, rel=0.2)


def test_a_stuck_sensor_is_named(rng, model):
    found = answer(with_value(regular(load(rng)), np.s_[-40:], 47), model)
    assert "has not changed for 40 steps" in found.notes
    assert (found.value == 47).all()


class TestStrays:
    @pytest.mark.parametrize("ahead", [2, 7, 23])
    @pytest.mark.parametrize("value", [5, 50])
    def test_a_point_ahead_of_the_clock_changes_nothing(self, rng, model, ahead, value):
        clean = regular(load(rng), first=clock.now() // HOUR * HOUR - 499 * HOUR)
        dirty = answer(np.append(clean, make_points([clean["time"][-1] + (ahead + 1) * HOUR], [value])), model)
        assert_twins(dirty, answer(clean, model), within=0)
        assert "stamped ahead of the feed" in dirty.notes

    @pytest.mark.parametrize("ahead", [7, 23, 2000])
    def test_nor_does_a_lone_one_at_the_end_of_an_old_file(self, rng, model, ahead):
        clean = regular(load(rng))
        stray = make_points([clean["time"][-1] + ahead * HOUR], [clean["value"][-1] + 0.3])
        assert_twins(answer(np.append(clean, stray), model), answer(clean, model), within=0)

    def test_a_live_feed_that_comes_back_is_followed_at_once(self, rng):
        points = np.delete(regular(load(rng), first=clock.now() // HOUR * HOUR - 499 * HOUR), np.s_[-9:-1])
        found = answer(points)
        assert (found.times[0], found.notes) == (points["time"][-1] + HOUR, "")

    def test_a_clock_that_is_always_ahead_is_followed(self, rng):
        points = regular(load(rng, step=MINUTE), MINUTE, clock.now() // MINUTE * MINUTE + 7 * HOUR - 499 * MINUTE)
        found = answer(np.delete(thinned(points, rng), -2))
        assert (found.times[0], found.notes) == (points["time"][-1] + MINUTE, "")

    def test_also_just_after_a_night_with_no_points(self, rng):
        points = regular(load(rng, 24 * 20 + 2), first=clock.now() // HOUR * HOUR + 7 * HOUR - (24 * 20 + 1) * HOUR)
        points = points[np.arange(len(points)) % 24 < 8]
        assert answer(points).times[0] == points["time"][-1] + HOUR


class TestEvents:
    @pytest.mark.parametrize("a_day", [0.1, 0.4, 3, 25])
    def test_receipts_are_forecast_as_their_daily_sums(self, rng, a_day):
        rows, sums = receipts(rng, 120, a_day)
        found = answer(rows, step="1d", aggregate="sum")
        np.testing.assert_allclose(found.value, answer(sums).value, atol=0.02 * a_day)
        assert (found.kind, found.imputed, found.times[0]) == ("events", 0, sums["time"][-1] + DAY)

    @pytest.mark.parametrize("a_day", [0.1, 0.4, 2])
    def test_days_with_no_row_are_zero(self, rng, a_day):
        _, sums = receipts(rng, 300, a_day)
        found = answer(sums[sums["value"] > 0], step="1d", aggregate="sum")
        assert_twins(found, answer(sums), within=1e-6)
        assert found.kind == "events"

    def test_a_slow_seller_mostly_sells_nothing(self, rng):
        _, sums = receipts(rng, 300, 0.3)
        found = answer(sums[sums["value"] > 0])
        assert (found.kind, found.step) == ("events", "1d")
        assert (found.value == 0).all()
        assert (found.quantiles[-2] >= 1).all()

    def test_a_shop_sells_nothing_at_night(self, rng, model):
        found = answer(receipts(rng, 20, 24)[0], model, kind="events", **{} if model else {"step": "1h"})
        is_open = (found.times % DAY >= 9 * HOUR) & (found.times % DAY < 17 * HOUR)
        assert (found.quantiles[:, ~is_open] == 0).all()
        assert found.value[is_open].mean() == pytest.approx(6, abs=2)

    def test_the_first_day_in_a_full_buffer_is_no_drop(self, rng):
        rows = make_points(FIRST + np.sort(rng.choice(20 * 86400, 2000, replace=False)) * SECOND, 1)
        cut, whole = (rows[rows["time"] > FIRST + days * DAY] for days in (14.8, 15))
        assert_twins(answer(cut, step="1d", aggregate="sum"), answer(whole, step="1d", aggregate="sum"), within=0)

    def test_an_absurd_row_is_not_lent_to_the_unfinished_week(self, rng):
        rows, _ = receipts(rng, 88, 20)
        found = answer(with_value(rows, -100, 4e8), step="1w", aggregate="sum")
        assert (found.value, found.notes) == (pytest.approx(280, rel=0.2), "set aside 1 wild reading")

    def test_today_and_this_month_are_not_over(self, rng):
        times = clock.now() - np.sort(rng.choice(400 * 86400, 80_000, replace=False))[::-1] * SECOND
        days, months = (answer(make_points(times, 1), step=step, kind="events") for step in ("1d", "1mo"))
        assert days.value == pytest.approx(200, rel=0.1)
        assert months.value == pytest.approx(200 * 30.4, rel=0.12)


class TestAmounts:
    @pytest.mark.parametrize("constant", [True, False])
    @pytest.mark.parametrize("dirt", ["outage", "rows left out", "nulls", "jitter"])
    def test_missing_quarter_hours_are_unknown_and_never_zero(self, rng, dirt, constant):
        clean = regular(np.ones(96 * 14) if constant else load(rng, 96 * 14, 15 * MINUTE) / 50, 15 * MINUTE)
        points = {
            "outage": np.delete(clean, np.s_[-150:-110]),
            "rows left out": thinned(clean, rng, 0.1),
            "nulls": with_value(clean, rng.random(len(clean)) < 0.1, np.nan),
            "jitter": jittered(clean, rng),
        }[dirt]
        found = answer(points, step="1d", aggregate="sum")
        assert found.value == pytest.approx(answer(clean, step="1d", aggregate="sum").value, rel=0.01)
        assert (found.kind, found.imputed) == ("amount", {"outage": 1, "jitter": 0}.get(dirt, pytest.approx(14, abs=1)))

    def test_hours_with_no_rows_are_closed(self, rng, model):
        points = regular(load(rng, 24 * 30))
        points = points[(points["time"] % DAY >= 9 * HOUR) & (points["time"] % DAY < 17 * HOUR)]
        amount, level = answer(points, model, kind="amount"), answer(points, model)
        assert (amount.quantiles[:, :16] == 0).all()
        assert level.closed == tuple(range(16))
        for found in (amount, level):
            assert found.value[16:] == pytest.approx(
                points["value"].reshape(30, 8).mean(axis=0), abs=20 if model else 3
            )
        daily = answer(points, step="1d", aggregate="sum")
        assert (daily.value, daily.imputed) == (pytest.approx(points["value"].sum() / 30, rel=0.03), 0)


class TestStates:
    @pytest.mark.parametrize("reports_every", [None, 10 * SECOND, MINUTE])
    def test_a_kettle_is_weighted_by_time(self, rng, reports_every):
        points = kettle(rng, reports_every=reports_every)[-500:]
        found, spans = answer(points, horizon="24h"), np.diff(points["time"])
        assert found.kind == "state"
        assert found.step in ("15min", "1h")
        assert found.value.mean() == pytest.approx(points["value"][:-1] @ spans / spans.sum(), rel=0.25)

    def test_also_by_a_network(self, rng, model):
        assert answer(kettle(rng), model).value.mean() == pytest.approx(21, rel=0.35)

    def test_a_set_point_holds_between_its_changes(self, rng, model):
        times = FIRST + (np.arange(20)[:, None] * DAY + np.array([6, 22]) * HOUR).ravel()
        found = answer(make_points(times + rng.integers(5, size=40) * SECOND, [21, 17] * 20), model, horizon="24h")
        assert (found.kind, found.step) == ("state", "1h")
        assert found.value == pytest.approx([17] * 7 + [21] * 16 + [17], abs=1.5 if model else 0.1)

    def test_an_absurd_report_of_a_polled_switch_is_set_aside(self, rng):
        found = answer(with_value(regular(rng.integers(2, size=500)), -30, 4e8), kind="state")
        assert (found.quantiles.max(), found.notes) == (1, "set aside 1 wild reading")

    def test_an_absurd_report_is_set_aside(self, rng):
        clean = kettle(rng)
        dirty = answer(with_value(clean, 101, 4e8))
        assert dirty.value.mean() == pytest.approx(answer(clean).value.mean(), rel=0.2)


@pytest.mark.filterwarnings("error")
def test_any_feed_gets_a_finite_and_ordered_forecast(rng, model):
    for _ in range(150):
        count, spacing = rng.choice([2, 3, 7, 13, 30, 120, 700]), rng.choice([7 * SECOND, 10 * MINUTE, HOUR, DAY])
        gaps = [np.ones(count), rng.geometric(0.4, count), rng.exponential(1, count), rng.pareto(2, count)]
        times = np.unique(FIRST + (np.cumsum(gaps[rng.integers(4)] + 1e-6) * spacing).astype(np.int64))
        noise = rng.normal(size=len(times))
        shapes = [noise, noise.cumsum(), np.abs(noise).cumsum(), noise > 1, 0 * noise, np.arange(len(times)) % 8]
        values = shapes[rng.integers(6)] * rng.choice([1, -1, 1e-9, 1e9])
        values[rng.integers(1, len(times), rng.choice([0, 1, 4]))] = rng.choice([0, np.nan, 65535, 3e38, -1e100])
        options = {
            "kind": rng.choice([None, None, None, "level", "amount", "counter", "state", "events"]),
            "aggregate": rng.choice([None, None, "sum", "mean", "last", "max"]),
            "timezone": rng.choice(["UTC", "Europe/Berlin"]),
            "step": None if model else rng.choice([None, "1min", "1h", "1d", "1w", "1mo"]),
        }
        quantiles = answer(make_points(times, values), model, **options).quantiles
        assert np.isfinite(quantiles).all(), options
        assert (np.diff(quantiles, axis=0) >= 0).all(), options
