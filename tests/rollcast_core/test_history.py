"""What a history keeps, and what a forecast reads back, against plain calculations on the raw points."""

import numpy as np
import pandas as pd
import pytest

from rollcast_core.forecast.any_step import AnyStepForecaster
from rollcast_core.forecast.builtin import builtin_network
from rollcast_core.forecast.results import timeline
from rollcast_core.forecast.stored import as_stored
from rollcast_core.history.encoding import decode_history
from rollcast_core.history.folding import fold
from rollcast_core.history.recall import recall
from rollcast_core.history.table import Rules, as_kept, by_step, remembered
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.resampling import StepNumbering
from rollcast_core.series_options import SeriesOptions
from rollcast_core.spec import ModelSpec
from rollcast_core.table import Series, category_code, make_points
from rollcast_core.time.clock import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND, WEEK
from rollcast_core.time.steps import Step
from tests.feeds import jittered, thinned
from tests.series import START

BERLIN = "Europe/Berlin"


def feed(spacing, days, noise=3.0, seed=0):
    """A daily wave that halves at weekends."""
    times = START * SECOND + np.arange(0, int(days * DAY), spacing)
    wave = (100 + 60 * np.sin(2 * np.pi * times / DAY)) * np.where((times // DAY + 3) % 7 >= 5, 0.5, 1)
    return make_points(times, wave + np.random.default_rng(seed).normal(0, noise, len(times)))


def history_of(points, *parts, zone="UTC"):
    """All but the newest 500, folded in at once or in these parts."""
    history = b""
    for part in parts or [points[:-500]]:
        history = fold(history, part, points["time"][-500:], zone).history
    return history


def table(points, history, step, rules, zone="UTC"):
    numbering = StepNumbering.local(Step.parse(step), zone, int(points["time"][-1]))
    return by_step(remembered(points[-500:], history), rules, numbering, (EARLIEST, LATEST))


def plain(points, zone="UTC"):
    return pd.Series(points["value"], pd.to_datetime(points["time"], unit="us", utc=True).tz_convert(zone))


@pytest.mark.parametrize(("spacing", "most_bytes"), [(HOUR, 8100), (15 * SECOND, 20_400)])
def test_a_full_history_reaches_as_far_as_promised_in_little_room(spacing, most_bytes):
    points = feed(spacing, 1150 if spacing == HOUR else 60)
    older = feed(30 * MINUTE, 1100)
    older["time"] -= 1100 * DAY
    history = history_of(points, *([older] if spacing < HOUR else []), points[:-500])
    rows, newest = decode_history(history), points["time"][-1]
    spans = rows.last - rows.first
    assert newest - rows.first[0] >= 3 * 365 * DAY
    assert spans[rows.last > newest - 8 * WEEK].max() < HOUR
    assert spans[rows.last > newest - 2 * DAY].max(initial=0) < 5 * MINUTE
    assert len(history) < most_bytes


@pytest.mark.parametrize("spacing", [MINUTE, 15 * MINUTE, HOUR])
@pytest.mark.parametrize(
    ("rules", "how", "tolerance"),
    [
        (Rules("level"), "mean", 1e-3),
        (Rules("amount"), "sum", 0.1),
        (Rules("counter"), "last", 0.1),
        (Rules("level", "max"), "max", 0.5),
    ],
)
def test_local_days_are_made_by_the_rules_of_the_kind(spacing, rules, how, tolerance):
    points = feed(spacing, 150)
    if how == "last":
        points["value"] = points["value"].cumsum() * spacing / HOUR
    found = table(points, history_of(points, zone=BERLIN), "1d", rules, BERLIN)
    expected = plain(points, BERLIN).resample("1D").agg(how)
    assert plain(found, BERLIN).index.equals(expected.index)
    np.testing.assert_allclose(found["value"], expected, atol=tolerance)


def test_a_state_counts_by_time_and_events_have_their_zeros():
    rng = np.random.default_rng(0)
    times = START * SECOND + rng.exponential(2 * HOUR, 2000).cumsum().astype(np.int64) // MINUTE * MINUTE
    points = make_points(np.unique(times), rng.integers(1, 30, len(np.unique(times))))
    points = points[(points["time"] // DAY) % 11 != 0]
    history = history_of(points)
    by_minute = plain(points).resample("1min").ffill()
    states = table(points, history, "1d", Rules("state"))
    np.testing.assert_allclose(states["value"][:-1], by_minute.resample("1D").mean()[:-1], atol=0.05)
    events = table(points, history, "1d", Rules("events"))
    assert events["value"].tolist() == plain(points).resample("1D").sum().tolist()


@pytest.mark.parametrize("values", [lambda v: 1e9 + v, lambda v: 1e-9 * v, lambda v: np.full(len(v), 1234567890.25)])
def test_any_scale_keeps_its_shape_beside_an_absurd_reading(values):
    points = feed(HOUR, 50)
    points["value"] = values(points["value"])
    sound = points["value"].copy()
    points["value"][100] = 3.4e38
    found = as_kept(remembered(points[-500:], history_of(points)), Rules("level"), "UTC")
    assert found["time"].tolist() == points["time"].tolist()
    assert found["value"][100] == pytest.approx(3.4e38)
    np.testing.assert_allclose(np.delete(found["value"] - sound, 100), 0, atol=np.ptp(sound) * 1e-5)


def test_categories_stay_exact():
    points = feed(MINUTE, 5)
    points["value"] = [category_code(f"mode {number // 50 % 7}") for number in range(len(points))]
    found = table(points, history_of(points), "1h", Rules("level"))
    assert found["value"].tolist() == points["value"][59::60].tolist()


@pytest.mark.parametrize("spacing", [SECOND // 4, 15 * SECOND, 15 * MINUTE, HOUR, DAY])
def test_sending_any_part_again_changes_nothing(spacing):
    rng, points = np.random.default_rng(0), feed(spacing, min(20_000 * spacing / DAY, 900))
    points["time"] += rng.integers(-spacing // 20, spacing // 20, len(points))
    points = points[rng.random(len(points)) > 0.05]
    history = history_of(points, *np.array_split(points[:-500], 7))
    for _ in range(20):
        first, end = np.sort(rng.choice(len(points) - 500, 2, replace=False))
        again = points[first:end][:: rng.choice([1, 1, 3])]
        assert fold(history, again, points["time"][-500:], "UTC").history == history


@pytest.mark.parametrize("spacing", [15 * SECOND, MINUTE, HOUR])
def test_a_backfill_gives_the_same_in_any_order_of_its_parts(spacing):
    points = feed(spacing, 20_000 * spacing / DAY)
    parts = np.array_split(points[:-500], 13)
    expected = decode_history(history_of(points))
    found = decode_history(history_of(points, *(parts[at] for at in np.random.default_rng(0).permutation(13))))
    assert (found.first.tolist(), found.size.tolist()) == (expected.first.tolist(), expected.size.tolist())
    np.testing.assert_allclose(found.mean, expected.mean, atol=0.01)


def test_holes_are_filled_and_a_correction_is_taken_or_counted():
    points = feed(HOUR, 100)
    newer, hole = points["time"][-500:], points[[30, 31, 1500]]
    history = history_of(points, np.delete(points[:-500], [30, 31, 1500]))
    history, too_old = fold(history, hole, newer, "UTC")
    assert (too_old.tolist(), decode_history(history).size.sum()) == ([], len(points) - 500)

    points["value"][[40, 1600]] = 500
    history, too_old = fold(history, points[[40, 1600]], newer, "UTC")
    assert too_old.tolist() == [points["time"][40]]  # one hour of a day's summary
    history, too_old = fold(history, points[24:48], newer, "UTC")
    assert not len(too_old)
    np.testing.assert_allclose(
        table(points, history, "1d", Rules("level"))["value"], plain(points).resample("1D").mean(), atol=1e-3
    )


def test_what_is_older_than_a_full_history_is_counted():
    points = feed(DAY, 1300)
    history, too_old = fold(b"", points[:-500], points["time"][-500:], "UTC")
    assert len(too_old) == 800 - decode_history(history).rows > 0
    assert fold(history, points[:10], points["time"][-500:], "UTC").history == history


@pytest.mark.parametrize(("spacing", "step"), [(15 * SECOND, "1h"), (MINUTE, "1d"), (15 * MINUTE, "1d"), (HOUR, "1w")])
@pytest.mark.parametrize("kind", ["level", "amount", "counter", "events", "state"])
def test_a_window_from_the_history_is_that_of_the_raw_points(spacing, step, kind):
    spec = ModelSpec(step=Step.parse(step), zone=BERLIN, kind=kind, context=100, horizon=1)
    rng, points = np.random.default_rng(0), feed(spacing, 103.6 * spec.step.duration / DAY)
    if kind == "counter":
        points["value"] = points["value"].cumsum()
    points = points[rng.random(len(points)) > (0.5 if kind in ("events", "state") else 0.03)]
    expected = Frames.from_series([Series(points)], spec)
    found = Frames.from_series([recall(as_stored(Series(points), spec, 500), spec)], spec)
    assert found.origins == expected.origins
    unit = np.abs(np.diff(expected.targets)).mean() if kind == "counter" else expected.targets.mean()
    assert np.abs(found.targets - expected.targets).max() < 0.04 * unit
    assert np.abs(found.targets - expected.targets).mean() < 0.01 * unit


@pytest.mark.parametrize("dirt", ["none", "jitter", "gaps"])
def test_the_fast_recall_gives_the_window_that_the_slow_one_does(dirt, monkeypatch):
    spec, rng = ModelSpec(step="1h", context=1344, horizon=1), np.random.default_rng(0)
    points = {"none": lambda points, _: points, "jitter": jittered, "gaps": thinned}[dirt](feed(HOUR, 90), rng)
    stored = as_stored(Series(points), spec, 500)
    with monkeypatch.context() as patch:
        patch.setattr("rollcast_core.history.recall.decode_history", None)
        fast = Frames.from_series([recall(stored, spec)], spec)
    monkeypatch.setattr("rollcast_core.history.recall.decode_tail", lambda _: None)
    np.testing.assert_array_equal(fast.targets, Frames.from_series([recall(stored, spec)], spec).targets)


@pytest.fixture(params=[builtin_network, None], ids=["builtin", "baseline"])
def untrained(request):
    return request.param


def forecast(model, points, **options):
    forecaster = AnyStepForecaster(model, SeriesOptions(**options))
    spec = forecaster.at(forecaster.step or Step.lasting(int(np.median(np.diff(points["time"][-500:]))))).spec
    [(_, found)] = forecaster.forecast([as_stored(Series(points), spec, 500)])
    return found, timeline(found.leads, "UTC", found.origins.item())[1:].view(np.int64)


@pytest.mark.parametrize("spacing", [15 * SECOND, MINUTE, 7 * MINUTE, 11 * MINUTE, 15 * MINUTE])
@pytest.mark.parametrize("hours", [4, 24])
def test_a_model_with_no_training_beats_last_week_with_an_honest_band(untrained, spacing, hours):
    points, errors, inside = feed(spacing, 28, seed=1), [], []
    for days in (18.9, 20.3, 22.6, 25.1):  # into a weekend, out of one, and between
        found, times = forecast(untrained, points[: int(days * DAY // spacing)], horizon=str(hours * HOUR // spacing))
        parts = times[:, None] + np.arange(0, found.leads.step.duration, spacing)
        actual, last_week = (np.interp(at, points["time"], points["value"]).mean(1) for at in (parts, parts - WEEK))
        low, median, high = found.bands[0, 0]
        errors.append([np.abs(actual - median).mean(), np.abs(actual - last_week).mean()])
        inside.append(np.mean((low <= actual) & (actual <= high)))
    ours, theirs = np.mean(errors, axis=0)
    assert ours < theirs
    assert 0.65 < np.mean(inside) < 0.95


def test_the_baseline_does_not_expect_an_outage_of_the_first_week_again():
    points = feed(5 * MINUTE, 13.2)
    outage = (points["time"] - points["time"][0]) // HOUR
    points["value"][(outage >= 6 * 24 + 6) & (outage < 6 * 24 + 16)] -= 1000
    found, _ = forecast(None, points, horizon="48")
    assert found.bands[0, 0, 1].min() > -100


@pytest.mark.parametrize("kind", ["amount", "events", "counter"])
def test_sums_and_counters_follow_the_week_too(untrained, kind):
    points = feed(MINUTE, 21)
    rates = points["value"].copy()
    if kind == "counter":
        points["value"] = rates.cumsum()
    end = int(18.8 * 1440)
    found, _ = forecast(untrained, points[:end], horizon="24h", kind=kind)
    median = found.bands[0, 0, 1]
    total = median[-1] - points["value"][end - 1] if kind == "counter" else median.sum()
    assert total == pytest.approx(rates[end : end + 1440].sum(), rel=0.02)


@pytest.mark.parametrize("options", [{"horizon": "4h"}, {"step": "15min", "kind": "level"}, {"step": "1min"}])
@pytest.mark.parametrize("reading", [3.4e38, -9999, 65535])
def test_an_absurd_reading_in_the_history_spoils_no_forecast(untrained, options, reading):
    points = feed(15 * SECOND, 24)
    clean, _ = forecast(untrained, points, **options)
    points["value"][[-700, -7 * 5760 + 200, -21 * 5760 + 300]] = reading
    np.testing.assert_allclose(forecast(untrained, points, **options)[0].bands, clean.bands, atol=3)


def test_a_burst_of_fast_points_does_not_hide_an_hourly_feed(untrained):
    points, burst = feed(HOUR, 22), feed(SECOND, 0.008)
    burst["time"] += 21 * DAY + SECOND
    burst["value"] = points["value"][21 * 24]
    mixed = np.sort(np.concatenate([points[:-19], burst]), order="time")
    [(_, found)] = AnyStepForecaster(untrained, SeriesOptions(horizon="19")).forecast(
        [Series(mixed[-500:], histories={"": history_of(mixed)})]
    )
    assert str(found.leads.step) == "1h"
    assert np.abs(found.bands[0, 0, 1] - points["value"][-19:]).mean() < 8


@pytest.mark.parametrize("change", ["fills", "jumps"])
def test_a_series_that_has_just_left_its_pattern_is_followed(untrained, change):
    points = feed(15 * SECOND, 22, noise=0.05)
    since = np.arange(len(points)) - (len(points) - 1200)
    points["value"] = points["value"] / 20 + 500 - (since.clip(min=0) / 20 if change == "fills" else 200 * (since > 0))
    found, _ = forecast(untrained, points[:-960], horizon="4h")
    assert np.abs(found.bands[0, 0, 1] - points["value"][-960:]).max() < 6


def test_a_level_has_no_rows_while_it_is_closed_however_short_its_buffer(untrained):
    points = feed(MINUTE, 20.5)
    found, times = forecast(untrained, points[np.isin(points["time"] % DAY // HOUR, range(9, 17))], horizon="24h")
    assert abs(len(found.closed[0]) - 16 * 60) < 10
    assert set(np.delete(times, found.closed[0])[5:-5] % DAY // HOUR) <= set(range(8, 18))
    assert not any("silence" in note for note in found.notes[0])


def test_a_ramp_like_many_before_it_is_no_trend(untrained):
    rng, points = np.random.default_rng(0), feed(10 * MINUTE, 22)
    gusts = np.convolve(rng.normal(size=len(points)), np.hanning(40), "same")
    points["value"] = (400 * gusts).clip(0, 3600)
    points["value"][-600:] = np.arange(-570, 30).clip(min=0) * 100 + rng.normal(50, 10, 600)
    assert forecast(untrained, points[-500:], horizon="48h")[0].bands[0, 0, 1].max() > 10_000
    assert forecast(untrained, points, horizon="48h")[0].bands[0, 0, 1].max() < 4000
