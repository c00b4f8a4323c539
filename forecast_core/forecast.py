"""One series' forecast, in a form small enough to cache."""

import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from forecast_core.arrays import Floats, Floats32
from forecast_core.spec import LEVELS
from forecast_core.steps import Step

Method = Literal["model", "baseline"]

_HEADER_SIZE = struct.Struct("<I")
_parse_step = lru_cache(maxsize=256)(Step.parse)
_step_text = lru_cache(maxsize=256)(Step.__str__)


class Band(NamedTuple):
    """One target's quantiles, as shares of their range: float32 alone would lose a wave of 10 on top of 1e9."""

    lowest: float
    span: float
    shares: Floats32
    """[Q, horizon]"""

    def values(self) -> Floats:
        return self.shares.astype(np.float64) * self.span + self.lowest


def to_bands(quantiles: Floats) -> list[tuple[Band, ...]]:
    """[B, targets, Q, horizon] as the bands of each series."""
    flat = quantiles.reshape(-1, *quantiles.shape[2:])
    lowest = flat[:, 0].min(axis=1)
    span = flat[:, -1].max(axis=1) - lowest
    shares = (flat - lowest[:, None, None]) / np.where(span > 0, span, 1.0)[:, None, None]
    bands = map(Band, lowest.tolist(), span.tolist(), shares.astype(np.float32))
    return list(zip(*[bands] * quantiles.shape[1], strict=True))


@dataclass(slots=True)
class Forecast:
    method: Method
    step: Step
    origin: int
    """The axis position of `as_of`."""
    imputed: int
    notes: list[str]
    bands: tuple[Band, ...]
    """One for each target."""
    first_lead: int = 1
    label: tuple[str, float] | None = None
    """A classifier's class, and its probability."""
    history: Floats | None = None
    """The first target's readings by step, up to `as_of`, for scoring earlier forecasts. It is not packed."""

    @property
    def horizon(self) -> int:
        return self.first_lead + self.bands[0].shares.shape[1] - 1 if self.bands else self.first_lead

    def pack(self) -> bytes:
        ranges = [band[:2] for band in self.bands]
        step = _step_text(self.step)
        fields = self.method, step, self.origin, self.imputed, self.notes, ranges, self.first_lead, self.label
        header = orjson.dumps(fields)
        return b"".join([_HEADER_SIZE.pack(len(header)), header, *[band.shares.tobytes() for band in self.bands]])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        end = _HEADER_SIZE.size + _HEADER_SIZE.unpack_from(packed)[0]
        method, step, origin, imputed, notes, ranges, first_lead, label = orjson.loads(packed[_HEADER_SIZE.size : end])
        shares = np.frombuffer(packed[end:], np.float32).reshape(len(ranges) or 1, len(LEVELS), -1)
        bands = tuple([Band(lowest, span, shares[target]) for target, (lowest, span) in enumerate(ranges)])
        return cls(method, _parse_step(step), origin, imputed, notes, bands, first_lead, label and tuple(label))


@lru_cache(maxsize=4096)
def timeline(step: Step, zone: str, origin: int, horizon: int) -> NDArray[np.datetime64]:
    """`as_of` and the steps after it, in UTC. Series of a fleet mostly share one."""
    instants = step.from_axis(origin + np.arange(horizon + 1) * step.width, zone).astype("datetime64[us]")
    instants.flags.writeable = False
    return instants
