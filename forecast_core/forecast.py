"""One series' forecast."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from forecast_core.arrays import Floats
from forecast_core.spec import LEVELS, MEDIAN
from forecast_core.steps import Step

Method = Literal["model", "baseline"]

BAND_LEVELS = (0.1, 0.5, 0.9)
_BAND = slice(LEVELS.index(0.1), LEVELS.index(0.9) + 1, MEDIAN - LEVELS.index(0.1))


@dataclass(slots=True)
class Forecast:
    method: Method
    step: Step
    origin: int
    """The axis position of `as_of`."""
    imputed: int
    notes: list[str]
    first_lead: int
    horizon: int
    band: Floats
    """[targets, 3, leads], at `BAND_LEVELS`. A classifier has no targets."""
    quantiles: Floats | None = None
    """[targets, Q, leads]. Like the history, it is left out of a cached forecast."""
    history: Floats | None = None
    """The first target's readings by step, up to `as_of`, for scoring earlier forecasts."""
    label: tuple[str, float] | None = None
    """A classifier's class, and its probability."""


def band_of(quantiles: Floats) -> Floats:
    """[..., Q, leads] to [..., 3, leads]"""
    return np.ascontiguousarray(quantiles[..., _BAND, :])


@lru_cache(maxsize=4096)
def timeline(step: Step, zone: str, origin: int, horizon: int) -> NDArray[np.datetime64]:
    """`as_of` and the steps after it, in UTC. Series of a fleet mostly share one."""
    instants = step.from_axis(origin + np.arange(horizon + 1) * step.width, zone).astype("datetime64[us]")
    instants.flags.writeable = False
    return instants
