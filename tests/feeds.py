"""Generated feeds of each kind, the ways in which they get dirty, and one call that forecasts them."""

from dataclasses import dataclass

import numpy as np

from rollcast_core.bundle.loading import Bundle
from rollcast_core.forecast.any_step import AnyStepForecaster
from rollcast_core.forecast.builtin import builtin_network
from rollcast_core.forecast.results import timeline
from rollcast_core.series_options import SeriesOptions
from rollcast_core.table import Series, make_points
from rollcast_core.time.clock import DAY, HOUR, MINUTE, SECOND
from tests.series import START

FIRST = START * SECOND


@dataclass(frozen=True)
class Answer:
    times: np.ndarray
    quantiles: np.ndarray
    kind: str
    step: str
    imputed: int
    notes: str
    closed: tuple

    @property
    def value(self):
        return self.quantiles[3]


def answer(points, model=builtin_network, **options):
    """By the built-in model, by an open bundle, or by the baseline for None."""
    options = SeriesOptions(**options)
    forecaster = model.under(options) if isinstance(model, Bundle) else AnyStepForecaster(model, options)
    [(_, one)] = forecaster.forecast([Series(points)])
    times = timeline(one.leads, options.timezone or "UTC", one.origins.item())[1:].astype(np.int64)
    facts = one.kinds[0], str(one.leads.step), one.imputed.item(), "; ".join(one.notes[0]), one.closed.get(0, ())
    return Answer(times, one.quantiles[0, 0], *facts)


def regular(values, step=HOUR, first=FIRST):
    return make_points(first + step * np.arange(len(values)), values)


def load(rng, count=500, step=HOUR):
    """About 30 to 70, with a daily cycle, or a weekly one for daily points."""
    period = DAY // step if step < DAY else 7
    return 50 + 18 * np.sin(2 * np.pi * (np.arange(count) / period + rng.random())) + rng.normal(0, 1.5, count)


def meter(rng, count=500, step=HOUR):
    return 13_000 + np.cumsum(load(rng, count, step)) / 50


def kettle(rng, days=20, reports_every=None):
    """2 kW for 3 minutes, five times a day: 21 W on average."""
    rows = []
    for slot in np.sort(rng.choice(days * 144, 5 * days, replace=False)):
        start = FIRST + slot * 10 * MINUTE + rng.integers(300) * SECOND
        rows += [(start + at, rng.normal(2000, 10)) for at in range(0, 3 * MINUTE, reports_every or DAY)]
        rows.append((start + 3 * MINUTE, 0))
    return make_points(*zip(*rows, strict=True))


def receipts(rng, days=60, a_day=4.0):
    """Sales from 9 to 17, one row each, and the daily sums that they make. The first and last days have one."""
    counts = rng.poisson(a_day, days)
    counts[[0, -1]] = counts[[0, -1]].clip(min=1)
    day = np.repeat(np.arange(days), counts)
    times = FIRST + day * DAY + 9 * HOUR + rng.choice(8 * 3600, len(day), replace=False) * SECOND
    units = rng.integers(1, 4, len(day))
    return np.sort(make_points(times, units), order="time"), regular(np.bincount(day, units), DAY)


def jittered(points, rng):
    spacing = np.diff(points["time"]).min()
    return make_points(points["time"] + rng.integers(-spacing // 40, spacing // 40, len(points)), points["value"])


def thinned(points, rng, share=0.05):
    """Rows left out, but for the first and the last."""
    is_kept = rng.random(len(points)) >= share
    is_kept[[0, -1]] = True
    return points[is_kept]


def with_outage(points, rng, length=10):
    first = rng.integers(30, len(points) - length - 2)
    return np.delete(points, np.s_[first : first + length])


def with_value(points, at, value):
    points = points.copy()
    points["value"][at] = value
    return points
