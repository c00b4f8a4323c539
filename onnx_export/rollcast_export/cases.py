"""The series that parity is checked on, as raw points."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from rollcast_core.arrays import Floats
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import ModelSpec
from rollcast_core.table import LARGEST_NUMBER, NO_POINTS, Points, Series, make_points
from rollcast_training.checkpoint import WindowSample

_RECURRING_SPIKES = 5


@dataclass(frozen=True)
class ParityCases:
    """Series to forecast with both PyTorch and a graph."""

    series: list[Series]
    deviations: Floats
    """[B, outputs]: the unit that differences are measured in."""

    @classmethod
    def real(cls, sample: WindowSample, spec: ModelSpec) -> Self:
        """Returns the sample's windows as they are."""
        return cls(_to_series(sample.frames, spec), sample.deviations)

    @classmethod
    def extreme(cls, sample: WindowSample, spec: ModelSpec, windows: int) -> Self:
        """Returns so many of the sample's windows, each made hard in many ways, such as huge, constant or spiky."""
        rows = np.linspace(0, len(sample.future) - 1, windows).astype(np.int64)
        real, deviations = sample.frames.take(rows), sample.deviations[rows]
        variants = [(frames, deviations) for frames in _extreme_covariates(real, spec)]
        for frames, unit in _extreme_targets(real, deviations[..., None], spec) if spec.targets else ():
            # A spike or a jump is part of its series, and so of its standard deviation.
            own = np.maximum(np.nanstd(frames.targets, axis=2), unit[..., 0])
            # Under a fitted scaler a shrunken series is not a smaller one, but one that sits near zero.
            variants.append((frames, np.maximum(own, deviations) if spec.fitted_scales else own))
        series = [one for frames, _ in variants for one in _to_series(frames, spec)]
        return cls(series, np.concatenate([unit for _, unit in variants]))


def _extreme_targets(frames: Frames, deviations: Floats, spec: ModelSpec) -> Iterator[tuple[Frames, Floats]]:
    """Real windows made hard, each with the standard deviation that its series now has."""
    real, context = np.nan_to_num(frames.targets), frames.targets.shape[2]
    age = np.arange(context)[::-1]
    noise = np.random.default_rng(0).standard_normal(real.shape)
    spacing = max(context // _RECURRING_SPIKES, 2)
    season = spec.seasons[0] if spec.seasons else spacing
    spikes = 1000 * deviations * np.exp(noise / 4)  # of uneven height, as real ones are
    for targets, unit in (
        (real / deviations * 10 + 1e9, np.full_like(deviations, 10)),
        (real * 1e-9, deviations * 1e-9),
        (real * 1e6, deviations * 1e6),
        (-real, deviations),
        (np.zeros_like(real), deviations),
        (np.repeat(real[..., -1:], context, axis=2), deviations),
        (real + 1000 * deviations * (age == 0), deviations),
        (real + 1000 * deviations * (age == context // 2), deviations),
        # Unlike a lone spike, these are part of the series' pattern, so no cleaning may keep them from the network.
        (real + spikes * (age % spacing == 0), deviations),
        (real + spikes * ((age + spec.horizon) % season == 0), deviations),
        (real + 20 * deviations * (age < context // 10), deviations),
        (noise * deviations, deviations),
        (np.where((noise > 0.5) & (age > 0), np.nan, real), deviations),
        (np.where(age > context // 2, np.nan, real), deviations),
    ):
        yield Frames(frames.origins, targets, frames.covariates), unit


def _extreme_covariates(frames: Frames, spec: ModelSpec) -> Iterator[Frames]:
    real = frames.covariates
    for factor in (1e6, -1e6, 0) if spec.covariates else ():
        yield Frames(frames.origins, frames.targets, np.where(real > LARGEST_NUMBER, real, real * factor))


def _to_series(frames: Frames, spec: ModelSpec) -> list[Series]:
    offsets = np.arange(1 - spec.context, spec.horizon + 1) * spec.step.width
    all_times = spec.step.from_axis(frames.origins[:, None] + offsets, spec.zone)
    series = []
    for times, targets, covariates in zip(all_times, frames.targets, frames.covariates, strict=True):
        columns: list[Points] = [
            make_points(times[: len(cells)], cells)[~np.isnan(cells)] for cells in (*targets, *covariates)
        ]
        target = columns.pop(0) if spec.targets else NO_POINTS
        series.append(Series(target, dict(zip(spec.feature_names, columns, strict=True))))
    return series
