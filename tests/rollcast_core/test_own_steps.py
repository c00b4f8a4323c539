"""A series that names no step is forecast at the one that its points keep."""

import numpy as np
import pytest

from rollcast_core.table import make_points
from rollcast_core.time.clock import DAY, MINUTE
from tests.feeds import (
    FIRST,
    answer,
    load,
    regular,
)


def test_an_irregular_series_gets_a_round_step(rng):
    times = FIRST + np.cumsum(rng.exponential(11 * MINUTE, 500)).astype(np.int64)
    found = answer(
        make_points(times, 20 + 3 * np.sin(2 * np.pi * times / DAY) + rng.normal(0, 0.1, 500)), horizon="24h"
    )
    assert (found.step, found.closed, found.times[0] % (15 * MINUTE)) == ("15min", (), 0)
    assert found.value == pytest.approx(20 + 3 * np.sin(2 * np.pi * found.times / DAY), abs=0.8)


@pytest.mark.parametrize("days", [(1, 15), (1, 16), (5, 20), (15, 31)])
def test_two_days_a_month_keep_their_calendar(days):
    months = np.arange("2021-01", "2025-01", dtype="datetime64[M]")[:, None]
    dates = np.minimum(months + (np.array(days) - 1).astype("timedelta64[D]"), months + 1 - np.timedelta64(1, "D"))
    times = dates.ravel().astype("datetime64[us]").astype(np.int64)
    found = answer(make_points(times[:-6], 100 + np.arange(90) % 2), horizon="3mo")
    np.testing.assert_array_equal(found.times, times[-6:])
    assert found.value == pytest.approx([100, 101] * 3, abs=0.01)


def test_a_slower_series_is_forecast_as_far_ahead_as_the_others(rng):
    found = answer(regular(load(rng)), step="15min", horizon="24h")
    assert (found.step, len(found.value)) == ("1h", 24)
