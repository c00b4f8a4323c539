"""Splits by time. All series share the two cuts, so none is trained on another's test period."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_core.arrays import Floats, Ints
from forecast_core.frames import Frames
from model_training.config import SplitConfig
from model_training.panel import Panel

_ENOUGH_WHOLE_WINDOWS = 32


@dataclass(frozen=True)
class Part:
    """Windows whose targets lie in one period. Their history may reach back before it."""

    panel: Panel
    origins: Ints
    """Numbers of the panel's readings."""
    end: int
    """The period's last axis position."""

    def __len__(self) -> int:
        return len(self.origins)

    def cut(self, rows: Ints | slice) -> tuple[Frames, Floats]:
        frames, future = self.panel.cut(self.origins[rows])
        spec = self.panel.spec
        beyond = frames.origins[:, None] + np.arange(1, spec.horizon + 1) * spec.step.width > self.end
        return frames, np.where(beyond[:, None], np.nan, future)[..., spec.first_lead - 1 :]

    def batches(self, size: int = 512) -> Iterator[tuple[Frames, Floats]]:
        return (self.cut(slice(first, first + size)) for first in range(0, len(self), size))

    def thinned(self, most: int) -> "Part":
        """At most this many windows, drawn at random: an even stride could fall on one hour of the day."""
        if len(self) <= most:
            return self
        rows = np.sort(np.random.default_rng(0).choice(len(self), most, replace=False))
        return Part(self.panel, self.origins[rows], self.end)


class Parts(NamedTuple):
    train: Part
    validation: Part
    test: Part


def split(panel: Panel, config: SplitConfig) -> Parts:
    spec, axis = panel.spec, panel.axis
    ranks = np.maximum((np.cumsum(config.ratios[:2]) * len(axis) + 1e-6).astype(np.int64) - 1, 0)
    train_end, validation_end = np.partition(axis, ranks)[ranks].tolist()
    usable = (panel.readings_within(1 - spec.context, 0) >= spec.min_history) & (
        panel.readings_within(spec.first_lead, spec.horizon) > 0
    )
    series_ends = np.full(len(panel.series_ids), axis.min())
    np.maximum.at(series_ends, panel.series, axis)
    next_reading = np.append(axis[1:], axis[-1])

    def part(start: int, end: int) -> Part:
        inside = usable & (axis + spec.step.width > start) & (next_reading <= end)
        inside &= axis + spec.first_lead * spec.step.width <= end
        whole = inside & (axis + spec.horizon * spec.step.width <= np.minimum(end, series_ends[panel.series]))
        return Part(panel, np.flatnonzero(whole if whole.sum() >= _ENOUGH_WHOLE_WINDOWS else inside), end)

    return Parts(part(axis.min(), train_end), part(train_end, validation_end), part(validation_end, axis.max()))
