import os

import numpy as np
import pytest

from rollcast_core.bundle.loading import open_bundle


@pytest.fixture(params=range(int(os.environ.get("SEEDS", "3"))))
def rng(request):
    """`SEEDS=100 pytest` tries more."""
    return np.random.default_rng(request.param)


@pytest.fixture(scope="module", params=["baseline", "auto"])
def model(request):
    """For hourly feeds."""
    return open_bundle(request.getfixturevalue("small_bundle")) if request.param == "auto" else None
