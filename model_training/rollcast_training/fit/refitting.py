"""Lets a network that has been scored learn from the data that was kept from it, which is the newest."""

import copy
import math
from dataclasses import replace

import numpy as np

from rollcast_training.checkpoint import TrainedNetwork
from rollcast_training.config import TrainConfig
from rollcast_training.data.splits import Part, Parts, period
from rollcast_training.fit.history import History
from rollcast_training.fit.loop import find_device, fit_without_validation
from rollcast_training.networks.base import Network

_SHARE_OF_STEPS = 0.4
_SHARE_OF_RATE = 0.5


def refit(scored: Network, parts: Parts, config: TrainConfig, history: History) -> TrainedNetwork:
    """Returns a copy that has gone on training, half on the newer windows and half on those it knew.

    Nothing is left to validate on, so the number of steps follows from where validation found the best weights, and
    the band keeps the width that it was given there.
    """
    panel, end = parts.train.panel, parts.test.end
    newer = period(panel, parts.train.end, end).for_the_network()
    both = Part(panel, np.sort(np.concatenate([parts.train.drawn(len(newer)).origins, newer.origins])), end)
    schedule = {
        "max_steps": math.ceil(_SHARE_OF_STEPS * history.best.step),
        "learning_rate": _SHARE_OF_RATE * config.fit.learning_rate,
    }
    network = copy.deepcopy(scored).to(find_device(config))
    fit_without_validation(network, both, config.with_overrides({"fit": schedule}))
    return replace(TrainedNetwork.of(network, parts.train, parts.validation), seen_until=end)
