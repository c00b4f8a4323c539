"""The regression inside each window, seen through `Windows` with a network that only knows the seasonal mean."""

import numpy as np
import pytest

from rollcast_core.forecast.notes import feature_notes
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import LEVELS, MEDIAN, Covariate, ModelSpec
from rollcast_core.table import category_code
from rollcast_core.time.calendar_features import is_holiday
from rollcast_core.time.clock import DAY, HOUR, to_wall

CONTEXT, HORIZON = 504, 24
STEPS = CONTEXT + HORIZON
DAILY = np.sin(np.arange(STEPS) * np.pi / 12)
BAND = np.linspace(-0.1, 0.1, len(LEVELS))[:, None]


def wander(rng, memory=0.9):
    return np.convolve(rng.normal(size=STEPS), memory ** np.arange(STEPS))[:STEPS]


def past_only(feature, ahead=0):
    return np.where(np.arange(STEPS) < CONTEXT + ahead, feature, np.nan)


def prepare(targets, features, origin=0, **changes):
    """Takes [B, targets, STEPS] and [B, features, STEPS], or one row of each."""
    targets, features = np.array(targets, dtype=float, ndmin=3), np.array(features, dtype=float, ndmin=3)
    spec = ModelSpec(
        step="1h",
        context=CONTEXT,
        horizon=HORIZON,
        regression=True,
        targets=("value", "other")[: targets.shape[1]],
        covariates=tuple(Covariate(name=f"x{at}", known_ahead=True) for at in range(features.shape[1])),
    ).replacing(**changes)
    return Frames(
        np.full(len(targets), origin), targets[..., :CONTEXT], features, [spec.kind or "level"] * len(targets)
    ), spec


def forecast(targets, features, **changes):
    """[B, targets, Q, HORIZON]"""
    frames, spec = prepare(targets, features, **changes)
    windows, season = Windows(frames, spec), spec.seasons[0]
    history = windows.inputs.history
    usual = history.reshape(*history.shape[:2], -1, season).mean(axis=2)[..., np.arange(HORIZON) % season]
    return windows.restore(usual[:, :, None] + BAND)


def error(target, features, **changes):
    return np.abs(forecast(target, features, **changes)[0, 0, MEDIAN] - target[CONTEXT:]).mean()


def share_left(target, features, **changes):
    """The error, as a share of that without the regression."""
    return error(target, features, **changes) / error(target, features, **changes, regression=False)


@pytest.mark.parametrize("copies", [1, 3])
def test_a_feature_that_drives_the_target_is_followed(rng, copies):
    feature = wander(rng)
    assert share_left(100 + 10 * DAILY + 3 * feature, [1e6 + 1e-3 * feature] * copies) < 0.02


def test_a_u_shaped_effect_is_followed(rng):
    temperature = wander(rng)
    assert share_left(np.abs(temperature - np.median(temperature)) - 5, temperature) < 0.1


def test_an_effect_that_builds_up_is_followed(rng):
    heating = wander(rng, 0.7)
    assert share_left(np.convolve(heating, 0.75 ** np.arange(STEPS))[:STEPS], heating) < 0.4


def test_an_effect_that_multiplies_scales_the_band_too(rng):
    promotion = rng.random(STEPS) < 0.2
    promotion[CONTEXT:] = np.arange(HORIZON) % 2
    sales = 100 * 3.0**promotion * np.exp(0.1 * rng.normal(size=STEPS))
    quantiles = forecast(sales, promotion)[0, 0]
    assert quantiles[MEDIAN, 1::2].mean() == pytest.approx(300, rel=0.15)
    widths = quantiles[-1] - quantiles[0]
    assert widths[1::2].mean() > 2 * widths[::2].mean()


def test_each_category_has_its_own_effect(rng):
    kind = rng.integers(5, size=STEPS)
    codes = np.array([category_code(name) for name in "abcde"])
    assert share_left(np.array([0.0, 5, -3, 9, 1])[kind] + DAILY, codes[kind]) < 0.05


def test_a_rare_event_is_no_wild_reading(rng):
    event = np.isin(np.arange(STEPS), [100, 333, CONTEXT + 5])
    target, names = 20 + rng.normal(size=STEPS) + 200 * event, np.where(event, category_code("match"), np.nan)
    assert Windows(*prepare(target, names, regression=False)).set_aside.sum() == 2
    assert Windows(*prepare(target, names)).set_aside.sum() == 0
    assert forecast(target, names)[0, 0, MEDIAN, 5] == pytest.approx(220, rel=0.1)


def test_holidays_are_a_feature(rng):
    days = np.datetime64("2023-12-20").astype(int) + np.arange(1 - CONTEXT, HORIZON + 1)
    target = 100 - 40 * is_holiday(days * DAY, "DE") + rng.normal(size=STEPS)
    settings = {"step": "1d", "holidays": "DE", "origin": days[CONTEXT - 1] * DAY}
    assert share_left(target, np.empty((0, STEPS)), **settings) < 0.3


def test_a_holiday_takes_the_shape_of_a_sunday(rng):
    day, hour = np.divmod(np.arange(STEPS), 24)
    is_off, weekday, sunday = np.isin(day, [9, 21]), np.isin(hour, [8, 17]), np.isin(hour, [13, 14, 15])
    target = 10 * np.where(is_off | (day % 7 == 5), sunday, weekday) + 0.3 * rng.normal(size=STEPS)
    median = forecast(target, is_off)[0, 0, MEDIAN]
    assert median[14] > median[8] + 5


def test_useless_features_leave_the_forecast_nearly_alone(rng):
    targets = [[50 + 10 * DAILY + wander(rng)] for _ in range(8)]
    useless = [
        [wander(rng, 1), wander(rng) + 9 * DAILY, rng.normal(size=STEPS), np.arange(STEPS), np.ones(STEPS)]
        for _ in targets
    ]
    moved = forecast(targets, useless) - forecast(targets, useless, regression=False)
    assert np.abs(moved).mean() < 0.05 * wander(rng).std()


def test_spikes_gaps_and_wild_features_do_not_spoil_the_fit(rng):
    feature = wander(rng)
    target = 3 * feature + 0.1 * rng.normal(size=STEPS)
    target[rng.integers(CONTEXT, size=4)] += 12
    target[200:230], feature[[50, 300]], feature[400:403] = np.nan, -9999, np.nan
    assert share_left(target, feature) < 0.15


def test_a_feature_is_followed_only_a_little_beyond_its_range(rng):
    feature = rng.uniform(-1, 1, STEPS)
    target = feature.copy()
    feature[CONTEXT:] = 20
    assert forecast(target, feature)[0, 0, MEDIAN] == pytest.approx(2, abs=0.3)


def test_a_past_feature_helps_for_as_long_as_it_leads(rng):
    feature = rng.normal(size=STEPS)
    for lead in (3, 10):
        target = np.roll(feature, lead)
        misses = forecast(target, past_only(feature))[0, 0, MEDIAN] - target[CONTEXT:]
        assert np.abs(misses[:lead]).max() < 0.25


def test_a_past_copy_of_the_target_changes_nothing(rng):
    target = 10 * DAILY + wander(rng)
    copies = [past_only(target), past_only(np.roll(target, 2))]
    np.testing.assert_array_equal(forecast(target, copies), forecast(target, copies, regression=False))


def test_the_band_widens_where_the_feature_runs_out(rng):
    feature = wander(rng)
    quantiles = forecast(feature + 0.1 * rng.normal(size=STEPS), past_only(feature, ahead=12))[0, 0]
    widths = quantiles[-1] - quantiles[0]
    assert widths[-1] > 2 * feature.std() > 4 * widths[:12].max()


def test_a_closed_shop_sells_nothing_whatever_the_weather(rng):
    weather, is_open = wander(rng), DAILY > 0.1
    sales = is_open * (100 + 5 * weather)
    assert not forecast(sales, weather)[0, 0][:, ~is_open[CONTEXT:]].any()
    assert share_left(sales, weather) < 0.1


def test_a_counter_is_explained_by_its_increments(rng):
    load = wander(rng)
    assert share_left(np.cumsum(50 + 3 * load), load, kind="counter") < 0.1


def test_a_short_history_is_enough(rng):
    feature = rng.normal(size=STEPS)
    target = np.where(np.arange(STEPS) < CONTEXT - 40, np.nan, 5 * feature)
    assert share_left(target, feature) < 0.15


@pytest.mark.parametrize("origin", ["2024-03-30T18", "2024-04-08T00", "2024-10-26T18", "2024-11-03T00"])
def test_a_clock_change_leaves_no_mark(rng, origin):
    origin = int(np.datetime64(origin, "us").astype(int))
    wall = to_wall(origin + HOUR * np.arange(1 - CONTEXT, HORIZON + 1), "Europe/Berlin")
    feature = rng.normal(size=STEPS)
    target = 20 * (wall % DAY // HOUR == 8) + 3 * feature
    assert share_left(target, feature, zone="Europe/Berlin", origin=origin) < 0.03


@pytest.mark.parametrize("last_step_only", [False, True])
def test_scaled_future_is_the_inverse_of_restore(rng, last_step_only):
    feature = wander(rng)
    targets = np.array([[3 * feature + rng.normal(size=STEPS), np.exp(feature / 5 + rng.normal(size=STEPS) / 9)]])
    windows = Windows(*prepare(targets, feature, last_step_only=last_step_only))
    future = targets[..., -1 if last_step_only else CONTEXT :]
    output = windows.scaled_future(future)[:, :, None].repeat(len(LEVELS), axis=2)
    np.testing.assert_allclose(windows.restore(output)[:, :, MEDIAN], future, atol=1e-4)
    assert np.abs(output).max() < 6


def test_a_row_does_not_depend_on_its_batch(rng):
    one, two = wander(rng), wander(rng)
    text = np.where(two > 0, category_code("on"), category_code("off"))
    features = [[one, two], [one, text], [past_only(one), two], [np.ones(STEPS), two * np.nan], [two, one], [two, one]]
    targets = [[one + two + rng.normal(size=STEPS), np.exp(two / 5)] for _ in features]
    targets[-1][0][:400] = np.nan
    alone = [forecast([target], [feature])[0] for target, feature in zip(targets, features, strict=True)]
    np.testing.assert_allclose(forecast(targets, features), alone, atol=1e-3)


@pytest.mark.parametrize("readings", [1, 12, 13, 30, 100, CONTEXT])
def test_odd_windows_give_finite_forecasts(rng, readings):
    lone = np.arange(STEPS) == CONTEXT - 1
    sparse = np.where(np.arange(STEPS) % 2, wander(rng), np.nan)
    odd = [np.zeros(STEPS), lone, sparse, 1e90 * wander(rng), 1e-90 * wander(rng), rng.poisson(0.1, STEPS), DAILY]
    targets = np.array([[target] for target in odd for _ in odd])
    targets[..., : CONTEXT - readings] = np.nan
    features = [[feature, past_only(feature), feature * np.nan] for _ in odd for feature in odd]
    assert np.isfinite(forecast(targets, features)).all()


def test_only_what_is_amiss_gets_a_note(rng):
    feature, text = wander(rng), np.full(STEPS, category_code("sunny"))
    stray = np.where(np.arange(STEPS) == 9, text, feature)
    frames, spec = prepare(feature, [past_only(feature), text, past_only(feature, ahead=20), stray])
    assert [note for _, note in feature_notes([], frames, spec)] == [
        "feature 'x2' is missing for the last 4 of 24 steps ahead",
        "feature 'x3' holds text where a number belongs",
    ]
    trained = spec.replacing(covariates=tuple(one.replacing(mean=1.0) for one in spec.covariates))
    assert len(list(feature_notes([], frames, trained))) == 4
