import numpy as np
import pytest

from rollcast_core.errors import RollcastError
from rollcast_core.time.calendar_features import holiday_table


@pytest.mark.parametrize("spell", [str, str.lower, str.upper])
@pytest.mark.parametrize(
    ("region", "local_holiday"),
    [
        ("DE-Augsburg", "2025-08-08"),
        ("DE-BY", "2025-01-06"),
        ("DE-Baden-Württemberg", "2025-01-06"),
        ("BR-São Paulo Capital", "2025-01-25"),
    ],
)
def test_a_subdivision_is_found_in_any_letter_case(region, local_holiday, spell):
    day = np.datetime64(local_holiday).astype(int)
    assert holiday_table(spell(region))[day]
    assert not holiday_table(region[:2])[day]


def test_an_unknown_subdivision_is_refused():
    with pytest.raises(RollcastError, match="no holidays for 'DE-Atlantis'"):
        holiday_table("DE-Atlantis")
