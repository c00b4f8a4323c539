"""A forecast keeps to the floor and the ceiling that a series has, and to no others."""

import numpy as np
import pytest

from tests.feeds import (
    answer,
    load,
    regular,
)


@pytest.mark.parametrize("ceiling", [100, 1, 2350.5])
def test_no_quantile_passes_a_ceiling(rng, model, ceiling):
    values = np.minimum(load(rng) / 60 + rng.normal(0, 0.05, 500), 1) * ceiling
    assert answer(regular(values), model).quantiles.max() == ceiling


def test_a_slow_rise_in_whole_numbers_has_no_ceiling(rng):
    values = np.rint(20 + np.arange(500) / 15 + rng.normal(0, 0.1, 500))
    assert answer(regular(values), horizon="96").value[-1] == pytest.approx(20 + 595 / 15, abs=1.2)


def test_bounds_replace_the_floor_at_zero():
    falling = regular(50 - np.arange(490) / 10)
    assert answer(falling).value.min() == 0
    assert answer(falling, min=-1, max=0.5).value[[0, -1]].tolist() == [0.5, -1]
