"""Splits and training windows: what they may see, and that they are the ones served."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Windows
from rollcast_core.table import Series, SeriesTable, category_code, make_points
from rollcast_core.time.clock import HOUR
from rollcast_core.time.steps import Step
from rollcast_training.data.batches import BatchMaker
from rollcast_training.fit.training import prepare, resolve
from tests.model_training.tiny import VALUE, table_of, tiny
from tests.series import START, daily_wave, hourly

WITH_COVARIATES = FileOptions(target=("value",), feature=("past",), known=("ahead",))


def parts_of(table, options=VALUE, **changes):
    return prepare(table, options, resolve(tiny(**changes)))


def numbered(count=1000):
    """Each value is its own row number, so a window says where it came from."""
    rows = np.arange(count, dtype=float)
    return table_of(rows, past=rows, ahead=rows)


def targets(part):
    future = part.cut(slice(None))[1]
    return set(future[~np.isnan(future)].tolist())


def test_targets_never_cross_the_cuts_at_70_and_85_percent():
    train, validation, test = map(targets, parts_of(numbered()))
    assert max(train) == 699
    assert validation == set(range(700, 850))
    assert test == set(range(850, 1000))


def test_a_later_part_looks_back_into_the_earlier_one():
    frames, _ = parts_of(numbered()).test.cut(slice(1))
    assert frames.targets[0, 0].tolist() == list(range(820, 850))


def test_a_part_shorter_than_the_horizon_hides_what_lies_beyond_it():
    parts = parts_of(numbered(300), horizon=60)
    assert targets(parts.validation) == set(range(210, 255))


def test_series_share_their_cuts_so_none_trains_on_anothers_test_period():
    early, late = hourly(np.arange(1000.0)), hourly(np.arange(600.0, 1000), start=START + 600 * 3600)
    parts = parts_of(SeriesTable({"early": Series(early), "late": Series(late)}, Step.parse("1h")))
    assert max(targets(parts.train)) < min(targets(parts.validation))
    assert max(targets(parts.validation)) < min(targets(parts.test))
    assert set(parts.test.panel.series[parts.test.origins]) == {0, 1}


def test_dates_and_a_stride_set_the_parts():
    dates = datetime(2025, 1, 26), datetime(2025, 2, 5)
    parts = parts_of(numbered(), split={"dates": dates, "stride": 5})
    assert (min(targets(parts.validation)), min(targets(parts.test))) == (20 * 24, 30 * 24)
    assert set(np.diff(parts.train.panel.axis[parts.train.origins])) == {5 * HOUR}


def test_dates_outside_the_data_are_refused():
    with pytest.raises(RollcastError, match="two dates inside it"):
        parts_of(numbered(), split={"dates": (datetime(2020, 1, 1), datetime(2021, 1, 1))})


@pytest.mark.parametrize("scaling", ["standard", "min-max"])
def test_whatever_is_fitted_sees_the_training_part_only(scaling):
    def spec_with(later):
        values, kinds = daily_wave(1000), np.full(1000, category_code("old"))
        values[700:] *= later
        kinds[700:] = category_code("new" if later > 1 else "old")
        table = table_of(
            values, {"ahead": {category_code(text): text for text in ("old", "new")}}, past=values, ahead=kinds
        )
        return parts_of(table, WITH_COVARIATES, features={"scaling": scaling}).train.panel.spec

    spec = spec_with(1)
    assert spec == spec_with(1000)
    level, scale = {"standard": (50, 7.07), "min-max": (39.3, 21.4)}[scaling]
    assert (spec.fitted_scales[0].level, spec.fitted_scales[0].scale) == pytest.approx((level, scale), abs=0.6)


def test_windows_are_views_of_one_copy_of_the_data():
    panel = parts_of(numbered(5000), context=500).train.panel
    assert np.shares_memory(panel.views, panel.cells)
    assert panel.views.shape == (5000, 1, 506)
    assert panel.cells.size < 5000 + 506


def test_cutting_and_altering_a_batch_leaves_the_data_as_it_was():
    part = parts_of(numbered(), WITH_COVARIATES).train
    before = part.panel.cells.copy()
    frames, _ = part.cut(slice(10))
    frames.targets[:] = frames.covariates[:] = -1
    np.testing.assert_array_equal(part.panel.cells, before)


def test_no_window_sees_past_its_origin_but_for_what_is_known_ahead():
    values = daily_wave(1000)
    values[495:499] = np.nan  # interpolation must not reach for a later point either

    def inputs(**later):
        columns = {
            name: np.where(np.arange(1000) > 500, later.get(name, values), values)
            for name in ("value", "past", "ahead")
        }
        columns["past"][490:501] = np.nan
        panel = parts_of(table_of(columns.pop("value"), **columns), WITH_COVARIATES).train.panel
        frames, _ = panel.cut(np.flatnonzero(panel.axis == (START + 500 * 3600) * 10**6))
        return Windows(frames, spec).inputs

    spec = parts_of(table_of(values, past=values, ahead=values), WITH_COVARIATES).train.panel.spec
    for ordinary, changed in zip(inputs(), inputs(value=9e9, past=9e9), strict=True):
        np.testing.assert_array_equal(ordinary, changed)
    assert (inputs().covariates != inputs(ahead=9e9).covariates).any()


def test_no_window_reaches_into_another_series():
    series = {name: Series(hourly(np.full(300, level))) for name, level in (("low", 1.0), ("high", 2.0))}
    frames, future = parts_of(SeriesTable(series, Step.parse("1h"))).train.cut(slice(None))
    spans = np.concatenate([frames.targets, future], axis=2)
    np.testing.assert_array_equal(np.nanmin(spans, axis=2), np.nanmax(spans, axis=2))


def test_missing_targets_are_never_learned():
    values = daily_wave(400)
    values[100:103] = np.nan
    part = parts_of(table_of(values)).train
    row = np.flatnonzero(part.panel.axis[part.origins] == (START + 98 * 3600) * 10**6)
    assert (BatchMaker(part, "cpu").batch(row).weights[0, 0] > 0).tolist() == [True, False, False, False, True, True]


@pytest.mark.parametrize(
    ("minutes", "jitter_seconds", "changes"),
    [
        (60, 0, {}),
        (60, 5, {}),
        (60, 0, {"timezone": "Europe/Berlin"}),
        (15, 0, {"step": "1h", "aggregate": "sum"}),
        (60, 0, {"target": ("value", "second")}),
    ],
)
def test_training_windows_equal_those_cut_from_the_raw_points_in_service(minutes, jitter_seconds, changes):
    rng, count = np.random.default_rng(0), 600 * 60 // minutes
    seconds = START + 70 * 86400 + 60 * minutes * np.arange(count)  # across the spring clock change
    seconds += rng.integers(-jitter_seconds, jitter_seconds + 1, count)

    def column():
        kept = rng.random(count) > (0.1 if minutes == 60 else 0)
        return make_points(seconds * 10**6, rng.normal(50, 10, count))[kept]

    options = WITH_COVARIATES.model_copy(update=changes)
    series = Series(column(), {name: column() for name in ("past", "ahead", *options.target[1:])})
    table = SeriesTable({"one": series}, Step.parse(f"{minutes}min"))
    part = parts_of(table, options, holidays="DE").train
    spec, (frames, _) = part.panel.spec, part.cut(slice(None, None, 3))

    def known_at(origin):
        now = origin + HOUR - 30 * minutes * 10**6
        past = {name: points[points["time"] < now] for name, points in series.features.items() if name != "ahead"}
        return Series(series.target[series.target["time"] < now], series.features | past)

    served = Frames.from_series([known_at(origin) for origin in frames.origins], spec)
    np.testing.assert_array_equal(served.origins, frames.origins)
    for in_service, in_training in zip(Windows(served, spec).inputs, Windows(frames, spec).inputs, strict=True):
        np.testing.assert_allclose(in_service, in_training, atol=1e-6)


@pytest.mark.parametrize("stray", ["1970-01-01", "2099-01-01"])
def test_a_stray_timestamp_allocates_no_giant_grid(stray):
    points = hourly(daily_wave(1000), step=1)
    points = np.sort(np.append(points, make_points([np.datetime64(stray, "us").astype(np.int64)], [50.0])))
    parts = parts_of(replace(table_of(), series={"one": Series(points)}, step=Step.parse("1s")))
    assert parts.train.panel.cells.size < 1200
    assert [len(part) for part in parts] == pytest.approx([680, 145, 145], abs=6)


def test_data_past_the_size_limit_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr("rollcast_training.data.panel.MAX_CELLS", 500)
    with pytest.raises(RollcastError, match="more than 500 cells: use a longer --step"):
        parts_of(numbered())
