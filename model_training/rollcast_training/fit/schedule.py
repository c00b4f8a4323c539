"""The learning rate over a run."""

import math

from rollcast_training.config import TrainConfig

_STEP_DECAYS = 4


def learning_rate(config: TrainConfig, done: float, one_step: float) -> float:
    """`done` and `one_step` are shares of the whole run."""
    fit = config.fit
    decay = {
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "step": 0.5 ** int(done * _STEP_DECAYS),
        "constant": 1.0,
    }[fit.schedule]
    warm_up = {
        "brief": 0.05,
        "by-depth": min(4000 * config.network.layers / 6 * one_step, 0.1),
        "none": one_step,
    }[fit.warm_up]
    rate = fit.final_learning_rate + (fit.learning_rate - fit.final_learning_rate) * decay
    return rate * min((done + one_step) / warm_up, 1)
