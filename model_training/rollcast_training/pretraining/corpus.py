"""The mix of made-up and real series that the built-in model is pretrained on."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np

from rollcast_core.arrays import Floats
from rollcast_core.builtin.context import context_for
from rollcast_core.time.clock import WEEK
from rollcast_core.time.steps import Step
from rollcast_training.pretraining.examples import Examples, cut_examples
from rollcast_training.pretraining.real import RealSet
from rollcast_training.pretraining.synthetic import SeriesGenerator

_MADE_UP_STEPS = "1h 1h 1h 1h 1h 1d 1d 1d 1d 5min 5min 10min 15min 15min 30min 1min 15s 4h 1weekday 1w 1mo 1mo 1q 1y"
_SERIES_PER_POOL, _NEW_PER_CUT = 96, 6
_COARSER_STEPS = {"5min": 0.7, "15min": 0.7, "30min": 0.5, "1h": 1.5, "4h": 0.3, "1d": 1.5, "1w": 1, "1mo": 1, "1q": 1}
"""Each real set is also averaged onto these, with this weight."""
_FEWEST_POINTS, _MOST_POINTS = 24, 200_000
_REAL_SHARE = 0.3
_PLAIN_SERIES, _VARIED_SERIES = 24, 8


def made_up_examples(rng: np.random.Generator) -> Iterator[Examples]:
    """Yields examples from synthetic series, without end."""
    steps = [Step.parse(step) for step in _MADE_UP_STEPS.split()]
    generators = {step: SeriesGenerator(step, rng, _length_for(step)) for step in steps}
    pools = {step: deque[Floats](maxlen=_SERIES_PER_POOL) for step in steps}
    for step in cycle(steps):
        pools[step].extend(generators[step].series() for _ in range(_NEW_PER_CUT))
        yield cut_examples(list(pools[step]), step, rng, is_made_up=True)


def real_examples(sets: Sequence[RealSet], rng: np.random.Generator) -> Iterator[Examples]:
    """Yields examples from these sets, at their own and at coarser steps, without end."""
    pools = [(one, 1.0) for one in sets]
    for one in sets:
        coarser = ((_averaged(one, Step.parse(step)), weight) for step, weight in _COARSER_STEPS.items())
        pools += [(pool, weight) for pool, weight in coarser if pool.series]
    # A large set counts for more than a small one, but not so much more that it sets the tone.
    shares = np.array([weight * min(sum(map(len, pool.series)), _MOST_POINTS) ** 0.75 for pool, weight in pools])
    while True:
        pool, _ = pools[rng.choice(len(pools), p=shares / shares.sum())]
        series = [pool.series[row] for row in rng.integers(len(pool.series), size=_PLAIN_SERIES)]
        series += [_varied(pool.series, rng) for _ in range(_VARIED_SERIES)] * 2
        yield cut_examples(series, pool.step, rng, is_made_up=False)


def mixed_examples(sets: Sequence[RealSet], rng: np.random.Generator) -> Iterator[Examples]:
    """Yields made-up and real examples, without end."""
    made_up, real = made_up_examples(rng), real_examples(sets, rng)
    while True:
        yield next(real if sets and rng.random() < _REAL_SHARE else made_up)


def _length_for(step: Step) -> int:
    return 512 if step.duration > WEEK else (context_for(step) * 5 // 4 // 512 + 2) * 512


def _averaged(real: RealSet, step: Step) -> RealSet:
    """Months count as 30 days. The result is empty where the step is no coarser."""
    size = round(step.duration / real.step.duration)
    series = []
    for values in real.series if size > 1 and abs(size * real.step.duration / step.duration - 1) < 0.02 else ():
        parts = values[: len(values) // size * size].reshape(-1, size)
        counts = np.isfinite(parts).sum(axis=1)
        if (is_read := counts > 0.7 * size).sum() >= _FEWEST_POINTS:
            series.append(np.nansum(parts, axis=1) / np.where(is_read, counts, np.nan))
    return RealSet(real.name, step, series)


def _varied(series: Sequence[Floats], rng: np.random.Generator) -> Floats:
    """A weighted sum of two stretches, which a network cannot learn by heart."""
    pair = [series[row] for row in rng.integers(len(series), size=2)]
    length = min(*map(len, pair), 8192)
    first, second = (values[rng.integers(len(values) - length + 1) :][:length] for values in pair)
    weight = rng.uniform(-0.4, 1) * np.nanstd(first) / (np.nanstd(second) + 1e-9)
    return np.asarray(first + np.nan_to_num(weight) * second)
