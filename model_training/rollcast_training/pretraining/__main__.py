"""Trains the prior on synthetic series alone."""

import argparse
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from tqdm import trange

from rollcast_core.arrays import Floats
from rollcast_core.bundle.folders import write_atomically
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import LEVELS, ModelSpec
from rollcast_core.time.steps import Step
from rollcast_training.networks.auto_features import FeatureExtractor, WindowFeatures
from rollcast_training.networks.auto_prior import WEIGHTS_FILE, Prior
from rollcast_training.pretraining.synthetic import SeriesGenerator

_STEPS = "1h 1h 1h 1h 1d 1d 1d 5min 5min 5min 10min 10min 15min 30min 1min 4h 1weekday 1w 1mo"
_HORIZONS = (8, 14, 24, 24, 24, 48, 48, 96, 192)
_CONTEXTS = (500,) * 8 + (340, 200, 100, 40)
_BATCH_SIZE = 320
_SERIES_PER_POOL = 320
_BATCHES_PER_POOL = 40
_LEADS_PER_BATCH = 10
_BATCHES_PER_STEP = 2
_CUT_SHARE = 0.15
_GAP_SHARE = 0.06
_SHIFT_SHARE = 0.04
_GLITCH_SHARE = 0.02
# Making a batch costs more than learning from it.
_REPEATS = 4
_BATCHES_KEPT = 1500

_feature_extractor = cache(FeatureExtractor)


class PretrainingBatch(NamedTuple):
    """Synthetic windows that share one step, context and horizon."""

    features: WindowFeatures
    future: Tensor
    """[leads, B]: what followed, at a few of the leads."""


def pretrain(batches: Iterator[PretrainingBatch], steps: int) -> Prior:
    """Trains a new prior on these batches, for so many steps."""
    torch.manual_seed(0)
    prior = Prior()
    inner = [weight for weight in prior.parameters() if weight.ndim == 2 and weight is not prior.controls.weight]
    outer = [weight for weight in prior.parameters() if weight.ndim == 1 or weight is prior.controls.weight]
    optimisers = (
        torch.optim.Muon(inner, 2e-3, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(outer, 2e-3, weight_decay=0, fused=True),
    )
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 50, 1 - step / steps))
        for optimiser in optimisers
    ]
    levels = torch.tensor(LEVELS)[:, None, None]
    for _ in trange(steps, mininterval=10):
        prior.zero_grad()
        for features, future in islice(batches, _BATCHES_PER_STEP):
            # In the window's own unit, so that an easy series teaches as much as a hard one.
            errors = (future.nan_to_num() - prior(features)) * (future.isfinite() / (features.unit + 0.02))
            (errors * (levels - (errors < 0).float())).mean().backward()
        torch.nn.utils.clip_grad_norm_(prior.parameters(), 0.5)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
    return prior


def synthetic_batches(rng: np.random.Generator) -> Iterator[PretrainingBatch]:
    """Yields batches of synthetic windows without end, reusing recent ones."""
    generators = [SeriesGenerator(Step.parse(step), rng) for step in _STEPS.split()]
    kept: deque[PretrainingBatch] = deque(maxlen=_BATCHES_KEPT)
    while True:
        pools = [np.array([generator.series() for _ in range(_SERIES_PER_POOL)]) for generator in generators]
        for pool in rng.permutation(len(pools) * _BATCHES_PER_POOL) % len(pools):
            kept.append(make_batch(pools[pool], generators[pool].step, rng))
            yield kept[-1]
            yield from (kept[earlier] for earlier in rng.integers(len(kept), size=_REPEATS - 1))


def make_batch(series: Floats, step: Step, rng: np.random.Generator) -> PretrainingBatch:
    """Cuts random windows from [series, steps] values, and gives some of them shifts, wild readings and gaps."""
    context, horizon = int(rng.choice(_CONTEXTS)), int(rng.choice(_HORIZONS))
    spec = ModelSpec(step=step, context=context, horizon=horizon)
    views = sliding_window_view(series, context + horizon, axis=1)
    spans = views[rng.integers(len(views), size=_BATCH_SIZE), rng.integers(views.shape[1], size=_BATCH_SIZE), None]
    # Recent events are rare in windows drawn at random, and matter most.
    for row in np.flatnonzero(rng.random(_BATCH_SIZE) < _SHIFT_SHARE):
        spans[row, :, context - int(context ** rng.uniform(0.1, 0.9)) :] += 4 * rng.normal() * spans[row].std()
    for row in np.flatnonzero(rng.random(_BATCH_SIZE) < _GLITCH_SHARE):
        height = rng.choice([-1, 1, 1]) * 10 ** rng.uniform(0.7, 3) * spans[row].std()
        spans[row, :, context - int(context ** (rng.random() ** 2))] += height
    for span in spans[: int(_CUT_SHARE * _BATCH_SIZE)]:
        span[:, : context - int(20 * (context / 20) ** rng.random())] = np.nan
    for span in spans[-int(_GAP_SHARE * _BATCH_SIZE) :]:
        for end in rng.integers(context // 4, context, rng.integers(1, 4)):
            span[:, end - int((context / 5) ** rng.random()) : end] = np.nan
    frames = Frames(
        np.zeros(_BATCH_SIZE, np.int64), spans[..., :context], np.empty((_BATCH_SIZE, 0, context + horizon))
    )
    windows = Windows(frames, spec)
    history, coverage = torch.from_numpy(windows.inputs.history), torch.from_numpy(windows.inputs.coverage)
    leads = torch.from_numpy(rng.permutation(horizon)[:_LEADS_PER_BATCH])
    future = torch.from_numpy(windows.scaled_future(spans[..., context:]))
    return PretrainingBatch(_feature_extractor(spec)(history[:, 0], coverage).at(leads), future[:, 0].T[leads])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=24_000)
    parser.add_argument("--out", type=Path, default=WEIGHTS_FILE)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    trained = pretrain(synthetic_batches(np.random.default_rng(0)), args.steps)
    write_atomically(args.out, safetensors.torch.save(trained.half().state_dict()))
