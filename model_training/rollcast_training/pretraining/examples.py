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
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import DEFAULT_BUFFER, ModelSpec
from rollcast_core.time.clock import DAY, WEEK
from rollcast_core.time.steps import Step
from rollcast_training.networks.builtin.features import FeatureExtractor, WindowFeatures

WINDOWS_PER_CUT = 96
_LEADS = 12
_GAP_SHARE, _SHIFT_SHARE, _GLITCH_SHARE = 0.05, 0.02, 0.01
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

    def batch(self, rows: Tensor) -> tuple[WindowFeatures, Tensor]:
        """Returns these rows as the network takes them, with their future as [leads, B]."""
        taken = {name: tensor[rows].float() for name, tensor in self.features._asdict().items()}
        moved = {name: taken[name].movedim(0, -1).contiguous() for name in taken if name not in _BATCH_FIRST}
        return WindowFeatures(**taken | moved), self.future[rows].float().T


_BATCH_FIRST = ("window", "curves")


def cut_examples(pool: Sequence[Floats], step: Step, rng: np.random.Generator, is_made_up: bool) -> Examples:
    """Cuts `WINDOWS_PER_CUT` random windows that share a context and a horizon, and prepares them as serving does."""
    longest = context_for(step)
    context = longest if rng.random() < _LONG_SHARE else DEFAULT_BUFFER
    spec = ModelSpec(step=step, context=context, horizon=_draw_horizon(step, rng))
    spans = np.stack([_draw_span(pool[rng.integers(len(pool))], spec, rng) for _ in range(WINDOWS_PER_CUT)])
    if is_made_up:
        _add_mishaps(spans, context, rng)
    spans = spans[~np.isnan(spans[:, context - 1]), None]
    frames = Frames(np.zeros(len(spans), np.int64), spans[..., :context], np.empty((len(spans), 0, spans.shape[2])))
    windows = Windows(frames, spec, with_trends=context == DEFAULT_BUFFER and rng.random() < 0.5)

    leads = np.resize(rng.permutation(spec.horizon), _LEADS) + 1
    layout = Layout(*map(torch.from_numpy, make_layout(step, context, leads)))
    inputs = torch.from_numpy(windows.inputs.history[:, 0]), torch.from_numpy(windows.inputs.coverage)
    features = _extract()(*inputs, layout)
    stored = {name: tensor.movedim(-1, 0) for name, tensor in features._asdict().items()}
    stored |= {"window": features.window, "curves": features.curves.expand(len(spans), -1, -1)}
    future = torch.from_numpy(windows.scaled_future(spans[..., context:])[:, 0, leads - 1])
    return Examples(WindowFeatures(**{name: tensor.half() for name, tensor in stored.items()}), future.half())


def _draw_horizon(step: Step, rng: np.random.Generator) -> int:
    if step.duration >= WEEK:
        usual = step.default_horizon
        return int(rng.choice([usual, usual, 2 * usual, 2 * usual, 3 * usual // 2, 5 * usual]))
    if step.duration >= DAY:
        return int(rng.choice([7, 14, 14, 28, 28, 56, 120, 400]))
    return int(rng.choice([8, 24, 24, 24, 24, 48, 48, 96, 96, 168, 168, 336, 700]))


def _draw_span(series: Floats, spec: ModelSpec, rng: np.random.Generator) -> Floats:
    """A window and what followed, with NaN beyond the series' ends. Slow series are mostly short."""
    context, duration = spec.context, spec.step.duration
    history = context
    if duration > WEEK:
        history = int(np.exp(rng.normal(np.log(6 * spec.step.default_horizon + 12), 0.6)))
    elif rng.random() < (0.8 if duration == WEEK else 0.3):
        shortest = MIN_READINGS if context == DEFAULT_BUFFER else DEFAULT_BUFFER
        history = int(shortest * (context / shortest) ** np.sqrt(rng.random()))
    last_end = max(len(series) - min(spec.horizon, len(series) // 4), 2)
    end = int(rng.integers(min(history, last_end // 2), last_end + 1))
    if len(series) >= history + spec.horizon + history // 4:
        end = int(rng.integers(history, last_end + 1))
    before, after = series[max(end - min(max(history, MIN_READINGS), context), 0) : end], series[end:][: spec.horizon]
    span = np.full(context + spec.horizon, np.nan)
    span[context - len(before) : context + len(after)] = np.concatenate([before, after])
    return span


def _add_mishaps(spans: Floats, context: int, rng: np.random.Generator) -> None:
    """Recent events are rare in windows drawn at random, and matter most."""

    def some(share: float) -> Ints:
        return np.flatnonzero(rng.random(len(spans)) < share)

    for row in some(_SHIFT_SHARE):
        size = rng.choice([-1, 1]) * 10 ** rng.uniform(0, 1.8) * np.nanstd(spans[row])
        spans[row, context - int(context ** rng.uniform(0.1, 0.9)) :] += size
    for row in some(_GLITCH_SHARE):
        height = rng.choice([-1, 1, 1]) * 10 ** rng.uniform(0.7, 3) * np.nanstd(spans[row])
        spans[row, context - int(context ** (rng.random() ** 2))] += height
    for row in some(_GAP_SHARE):
        for end in rng.integers(context // 4, context, rng.integers(1, 4)):
            spans[row, end - int((context / 5) ** rng.random()) : end] = np.nan
