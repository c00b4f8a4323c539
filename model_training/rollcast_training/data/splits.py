"""Splits by time. All series share the two cuts, so none is trained on another's test period."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import ModelSpec
from rollcast_core.time.clock import find_zone, to_micros
from rollcast_training.config import SplitConfig
from rollcast_training.data.panel import Panel

_ENOUGH_WHOLE_WINDOWS = 32
_USUAL_VALUES_AHEAD = 96
_USUAL_CONTEXT = 750
_FEWEST_WINDOWS = 256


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
        """Returns the frames of these windows, and what followed them. Anything past the period's end is NaN."""
        frames, future = self.panel.cut(self.origins[rows])
        spec = self.panel.spec
        beyond = frames.origins[:, None] + np.arange(spec.first_lead, spec.horizon + 1) * spec.step.width > self.end
        return frames, np.where(beyond[:, None], np.nan, future)

    def batches(self, size: int = 512) -> Iterator[tuple[Frames, Floats]]:
        return (self.cut(slice(first, first + size)) for first in range(0, len(self), size))

    def for_the_network(self) -> "Part":
        """Leaves out the series that come too slowly for the step, which the network never serves."""
        is_slower = np.isin(self.panel.series[self.origins], list(self.panel.slower))
        return Part(self.panel, self.origins[~is_slower], self.end)

    def strided(self, stride: int) -> "Part":
        """Keeps the windows at every so many steps."""
        return Part(self.panel, self.origins[self.panel.positions[self.origins] % stride == 0], self.end)

    def deviations(self) -> Floats:
        """[B, outputs]: the standard deviation of each window's series, up to the period's end."""
        return self.panel.deviations(self.end)[self.panel.series[self.origins]]

    def thinned(self, most: int) -> "Part":
        """Draws at most `most` windows, and fewer where they are costly."""
        return self.drawn(self.affordable(most))

    def affordable(self, usual: int) -> int:
        """Returns how many windows take the work of so many usual ones. It grows with their length and regressors."""
        spec = self.panel.spec
        ahead = (spec.horizon + 1 - spec.first_lead) * self.panel.outputs / _USUAL_VALUES_AHEAD
        behind = spec.context * (1 + spec.regression * (2 + len(spec.covariates))) / _USUAL_CONTEXT
        return min(usual, max(int(usual / max(ahead, behind, 1)), _FEWEST_WINDOWS))

    def drawn(self, most: int) -> "Part":
        """Draws at most `most` windows at random. An even stride could fall on one hour of the day."""
        if len(self) <= most:
            return self
        rows = np.sort(np.random.default_rng(0).choice(len(self), most, replace=False))
        return Part(self.panel, self.origins[rows], self.end)


class Parts(NamedTuple):
    """The training, validation and test parts, in time order."""

    train: Part
    validation: Part
    test: Part

    def of_readings(self) -> Ints:
        """The number of the part that each of the panel's readings lies in."""
        return np.searchsorted([part.end for part in self], self.train.panel.axis)


def split(panel: Panel, config: SplitConfig) -> Parts:
    """The parts to train, validate and test a network on."""
    train, validation, test = split_every_series(panel, config)
    return Parts(train.for_the_network(), validation.for_the_network(), test)


def split_every_series(panel: Panel, config: SplitConfig) -> Parts:
    """Splits like `split`, but keeps the series that the network never serves."""
    axis = panel.axis
    train_end, validation_end = _cuts(panel, config)
    return Parts(
        period(panel, int(axis.min()) - 1, train_end).strided(config.stride),
        period(panel, train_end, validation_end),
        period(panel, validation_end, int(axis.max())),
    )


def period(panel: Panel, start: int, end: int) -> Part:
    """The windows whose targets lie after `start`, up to `end`."""
    spec, axis, width = panel.spec, panel.axis, panel.spec.step.width
    inside = (axis + min(spec.first_lead, 1) * width > start) & (axis + spec.first_lead * width <= end)
    inside &= panel.readings_within(1 - spec.context, 0) >= spec.min_history
    inside &= panel.readings_within(spec.first_lead, spec.horizon) > 0
    if spec.horizon:
        inside &= np.append(axis[1:], axis[-1]) <= end
    if spec.classes:
        past = [panel.outputs + index for index, column in enumerate(spec.covariates) if not column.known_ahead]
        inside &= ~np.isnan(panel.cells[np.array(past)[:, None], panel.positions]).all(axis=0)
    series_ends = np.full(len(panel.series_ids), axis.min())
    np.maximum.at(series_ends, panel.series, axis)
    complete = inside & (axis + spec.horizon * width <= np.minimum(end, series_ends[panel.series]))
    return Part(panel, np.flatnonzero(complete if complete.sum() >= _ENOUGH_WHOLE_WINDOWS else inside), end)


def whole(panel: Panel) -> Part:
    """Returns all of the panel's windows as one part."""
    return period(panel, int(panel.axis.min()) - 1, int(panel.axis.max()))


def just_before(moment: datetime, spec: ModelSpec) -> int:
    """Returns the axis position just before a moment. A moment with no offset is in the model's zone."""
    instant = to_micros(moment if moment.tzinfo else moment.replace(tzinfo=find_zone(spec.zone)))
    return int(spec.step.to_axis(np.array([instant]), spec.zone)[0]) - 1


def _cuts(panel: Panel, config: SplitConfig) -> list[int]:
    """Where training and validation end."""
    axis = panel.axis
    if config.dates:
        cuts = [just_before(moment, panel.spec) for moment in config.dates]
        if not axis.min() < cuts[0] < cuts[1] < axis.max():
            raise RollcastError("split.dates do not cut the data in three: give two dates inside it, the earlier first")
        return cuts
    ranks = np.maximum((np.cumsum(config.ratios[:2]) * len(axis) + 1e-6).astype(np.int64) - 1, 0)
    return [int(cut) for cut in np.partition(axis, ranks)[ranks]]
