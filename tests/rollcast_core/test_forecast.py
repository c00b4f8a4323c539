import numpy as np
import pytest

from rollcast_core.forecast.results import without_noise


@pytest.mark.parametrize("level", [0, -3, 1e9, 1e-30, 1e100])
@pytest.mark.parametrize("spread", [0, 1e-40, 1e-9, 1, 37, 1e12])
def test_rounding_keeps_order_and_six_digits_of_the_span_at_any_scale(level, spread):
    quantiles = level + spread * np.sort(np.random.default_rng(0).normal(size=(5, 2, 7, 24)), axis=2)
    rounded, span = without_noise(quantiles), np.ptp(quantiles, axis=(2, 3), keepdims=True)
    assert (np.abs(rounded - quantiles) <= 1e-6 * span).all()
    assert (np.diff(rounded, axis=2) >= 0).all()


def test_rounding_gives_short_numbers_whatever_the_other_rows_hold():
    row = np.linspace(-1e-9, 41.500000834, 7)[:, None]
    rounded = without_noise(np.array([row, 1e9 * row]))
    assert list(map(repr, rounded[0, [0, 1, 6], 0].tolist())) == ["0.0", "6.91667", "41.5"]
