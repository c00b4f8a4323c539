import os

import numpy as np
import pytest

from rollcast_core.bundle.loading import open_bundle
from rollcast_core.forecast.builtin import builtin_network


@pytest.fixture(params=range(int(os.environ.get("SEEDS", "3"))))
def rng(request):
    """`SEEDS=100 pytest` tries more."""
    return np.random.default_rng(request.param)


@pytest.fixture(scope="module", params=["builtin", "baseline", "auto"])
def model(request):
    """For hourly feeds."""
    if request.param == "auto":
        return open_bundle(request.getfixturevalue("small_bundle"))
    return builtin_network if request.param == "builtin" else None
