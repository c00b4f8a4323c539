"""Cuts series into pretraining examples: the features of a window, and what followed at a few leads."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rollcast_core.arrays import Floats, Ints
from rollcast_core.builtin.context import MIN_READINGS, context_for
from rollcast_core.builtin.layout import Layout, make_layout
from rollcast_core.preprocess.gaps import cut_at_silence, fill_from_season
from rollcast_core.preprocess.windows import normalise
from rollcast_core.spec import DEFAULT_BUFFER, ModelSpec
from rollcast_core.time.clock import DAY, WEEK
from rollcast_core.time.steps import Step
from rollcast_training.networks.builtin.features import FeatureExtractor, WindowFeatures

WINDOWS_PER_CUT = 96
_LEADS = 12
_GAP_SHARE, _SHIFT_SHARE, _GLITCH_SHARE, _OUTAGE_SHARE = 0.03, 0.03, 0.005, 0.025
_LONG_SHARE = 0.55
_extract = lru_cache(FeatureExtractor)


class Examples(NamedTuple):
    """Windows of any steps and horizons. Every tensor has the batch first, in half precision to save memory."""

    features: WindowFeatures
    future: Tensor
    """[B, leads], scaled, with NaN where nothing is to be learned."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.features for part in parts), strict=True)
        return cls(WindowFeatures(*map(torch.cat, columns)), torch.cat([part.future for part in parts]))

    def put(self, rows: Tensor, others: Self) -> None:
        """Overwrites these rows."""
        for own, new in zip((*self.features, self.future), (*others.features, others.future), strict=True):
            own[rows] = new.to(own.device)

    def to(self, device: torch.device) -> Self:
        return type(self)(WindowFeatures(*(tensor.to(device) for tensor in self.features)), self.future.to(device))

    def batch(self, rows: Tensor) -> tuple[WindowFeatures, Tensor]:
        """Returns these rows as the network takes them, with their future as [leads, B]."""
        taken = {name: tensor[rows].float() for name, tensor in self.features._asdict().items()}
        moved = {name: taken[name].movedim(0, -1).contiguous() for name in taken if name not in _BATCH_FIRST}
        return WindowFeatures(**taken | moved), self.future[rows].float().T


_BATCH_FIRST = ("window", "curves")


def cut_examples(pool: Sequence[Floats], step: Step, rng: np.random.Generator, is_made_up: bool) -> Examples:
    """Cuts up to `WINDOWS_PER_CUT` random windows that share a context and a horizon.

    They are filled and scaled as in service. The search for wild readings and trends would take longer than the
    learning does, and the network is the sturdier for meeting both.
    """
    context = context_for(step) if rng.random() < _LONG_SHARE else DEFAULT_BUFFER
    spec = ModelSpec(step=step, context=context, horizon=_draw_horizon(step, rng))
    spans = _draw_spans(pool, spec, rng)
    if is_made_up:
        _add_mishaps(spans, spec, rng)
    leads = np.resize(rng.permutation(spec.horizon), _LEADS) + 1
    is_usable = ~np.isnan(spans[:, context - 1])
    cells, future = spans[is_usable, :context], spans[:, context - 1 + leads][is_usable]
    steps, _ = cut_at_silence(cells)
    fill_from_season(cells, spec.seasons)
    level, scale = normalise(cells, spec)
    future = (future - level[:, None]) / np.where(scale > 0, scale, np.nan)[:, None]

    layout = Layout(*map(torch.from_numpy, make_layout(step, context, leads)))
    features = _extract()(torch.from_numpy(cells).float(), torch.from_numpy(steps / context).float(), layout)
    stored = {name: tensor.movedim(-1, 0) for name, tensor in features._asdict().items()}
    stored |= {"window": features.window, "curves": features.curves.expand(len(cells), -1, -1)}
    halves = WindowFeatures(**{name: tensor.half() for name, tensor in stored.items()})
    return Examples(halves, torch.from_numpy(future.clip(-1e4, 1e4)).half())


def _draw_horizon(step: Step, rng: np.random.Generator) -> int:
    if step.duration >= WEEK:
        usual = step.default_horizon
        return int(rng.choice([usual, usual, 2 * usual, 2 * usual, 3 * usual // 2, 5 * usual]))
    if step.duration >= DAY:
        return int(rng.choice([7, 14, 14, 28, 28, 56, 120, 400]))
    return int(rng.choice([8, 24, 24, 24, 24, 48, 48, 96, 96, 168, 168, 336, 700]))


def _draw_spans(pool: Sequence[Floats], spec: ModelSpec, rng: np.random.Generator) -> Floats:
    """[windows, context + horizon], with NaN beyond the ends of each series."""
    context, horizon = spec.context, spec.horizon
    spans = np.full((WINDOWS_PER_CUT, context + horizon), np.nan)
    choices, places = rng.integers(len(pool), size=len(spans)).tolist(), rng.random(len(spans)).tolist()
    for span, choice, place, history in zip(spans, choices, places, _draw_histories(spec, rng).tolist(), strict=True):
        series = pool[choice]
        last_end = len(series) - min(horizon, len(series) // 4)
        first_end = history if 5 * history <= 4 * last_end else last_end // 2
        end = first_end + int(place * (last_end + 1 - first_end))
        start = max(end - history, 0)
        stretch = series[start : end + horizon]
        span[context - end + start :][: len(stretch)] = stretch
    return spans


def _draw_histories(spec: ModelSpec, rng: np.random.Generator) -> Ints:
    """How many steps each window holds. Slow series are mostly short."""
    context, duration = spec.context, spec.step.duration
    if duration > WEEK:
        histories = (5 * spec.step.default_horizon + 12) * rng.lognormal(0, 0.6, WINDOWS_PER_CUT)
    else:
        shortest = MIN_READINGS if context == DEFAULT_BUFFER else DEFAULT_BUFFER
        histories = shortest * (context / shortest) ** np.sqrt(rng.random(WINDOWS_PER_CUT))
        histories[rng.random(WINDOWS_PER_CUT) > (0.8 if duration == WEEK else 0.3)] = context
    return histories.clip(MIN_READINGS, context).astype(np.int64)


def _add_mishaps(spans: Floats, spec: ModelSpec, rng: np.random.Generator) -> None:
    """Recent events are rare in windows drawn at random, and matter most."""
    context = spec.context

    def some(share: float) -> Ints:
        return np.flatnonzero(rng.random(len(spans)) < share)

    for row in some(_SHIFT_SHARE):
        size = rng.choice([-1, 1]) * 10 ** rng.uniform(0, 2.3) * np.nanstd(spans[row])
        spans[row, context - int(context ** rng.uniform(0.1, 0.9)) :] += size
    for row in some(_GLITCH_SHARE):
        height = rng.choice([-1, 1, 1]) * 10 ** rng.uniform(0.7, 3) * np.nanstd(spans[row])
        spans[row, context - int(context ** (rng.random() ** 2))] += height
    for row in some(_OUTAGE_SHARE) if spec.seasons else ():  # a cycle ago, where it could pass for the pattern
        season = int(rng.choice(spec.seasons[:2]))
        start, length = (
            context - season + rng.integers(min(spec.horizon, season)),
            int((spec.seasons[0] / 2) ** rng.random()),
        )
        height = rng.choice([-1, 1]) * 10 ** rng.uniform(0.3, 1.5) * np.nanstd(spans[row])
        spans[row, max(start - length // 2, 0) : min(start + length, context - 1)] += height
    for row in some(_GAP_SHARE):
        for end in rng.integers(context // 4, context, rng.integers(1, 4)):
            spans[row, end - int((context / 5) ** rng.random()) : end] = np.nan
