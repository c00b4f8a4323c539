"""Forecasts, a batch at a time."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rollcast_core.arrays import Floats, Ints
from rollcast_core.file_options import SeriesKind
from rollcast_core.spec import LEVELS, MEDIAN
from rollcast_core.time.steps import Step

Method = Literal["model", "baseline"]
Timeline: TypeAlias = NDArray[np.datetime64]

_BAND = slice(LEVELS.index(0.1), LEVELS.index(0.9) + 1, MEDIAN - LEVELS.index(0.1))
_SPANS = 10.0 ** np.arange(-16, 7)
# They keep seven digits of a span, as a network's float32 does. The first, for no span, changes no number.
_FACTORS = np.array([2.0**600, *(10**decimals for decimals in range(22, -1, -1))], np.float64)


class Leads(NamedTuple):
    """The steps ahead that a forecast covers."""

    step: Step
    first: int
    last: int


@dataclass(slots=True)
class Forecasts:
    """Of series that share their leads, with a row for each."""

    leads: Leads
    origins: Ints
    """The axis positions of `as_of`."""
    imputed: Ints
    methods: list[Method]
    kinds: list[SeriesKind]
    notes: list[tuple[str, ...]]
    quantiles: Floats
    """[B, targets, Q, leads]. A classifier has no targets."""
    histories: Floats
    """[B, targets, context]: the readings by step up to `as_of`, for scoring earlier forecasts."""
    labels: list[tuple[str, float]] | None = None
    """A classifier's classes, with their probabilities."""
    closed: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """By row, the places among the leads that get no row in a table, as the series never has a reading then."""
    zone: str = "UTC"

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def bands(self) -> Floats:
        """[B, targets, 3, leads]: p10, the median and p90."""
        return self.quantiles[:, :, _BAND]

    def take(self, rows: list[int]) -> "Forecasts":
        return Forecasts(
            self.leads,
            self.origins[rows],
            self.imputed[rows],
            [self.methods[row] for row in rows],
            [self.kinds[row] for row in rows],
            [self.notes[row] for row in rows],
            self.quantiles[rows],
            self.histories[rows],
            self.labels and [self.labels[row] for row in rows],
            {at: self.closed[row] for at, row in enumerate(rows) if row in self.closed},
            self.zone,
        )


def without_noise(quantiles: Floats) -> Floats:
    """Rounds [..., Q, leads] by each forecast's span, so that a wave of 10 on top of 1e9 keeps its digits."""
    cells = quantiles.reshape(-1, len(LEVELS) * quantiles.shape[-1])
    factors = _FACTORS[_SPANS.searchsorted(np.ptp(cells, axis=1, keepdims=True), "right")]
    rounded: Floats = np.rint(cells * factors) / factors + 0.0  # never -0.0
    return rounded.reshape(quantiles.shape)


@lru_cache(maxsize=4096)
def timeline(leads: Leads, zone: str, origin: int) -> Timeline:
    """`as_of` and then the forecast's timestamps, in UTC. Series of a fleet mostly share one."""
    step, first, last = leads
    axis = origin + np.array([0, *range(first, last + 1)]) * step.width
    instants = step.from_axis(axis, zone).astype("datetime64[us]")
    instants.flags.writeable = False
    return instants
