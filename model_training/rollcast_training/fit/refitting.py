"""Trains a network once more when it has been scored, now with the data that was kept from it, which is the newest."""

from dataclasses import replace

import numpy as np

from rollcast_training.checkpoint import TrainedNetwork
from rollcast_training.config import TrainConfig
from rollcast_training.data.splits import Part, Parts, period
from rollcast_training.fit.history import History
from rollcast_training.fit.loop import fit_without_validation
from rollcast_training.networks.base import Network


def refit(untrained: Network, scored: Network, parts: Parts, config: TrainConfig, history: History) -> TrainedNetwork:
    """Trains `untrained`, a copy of the scored network from before its training, on the windows of all three parts.

    Nothing is left to validate on, so training stops where validation found the best weights, and the band keeps the
    width that it was given there.
    """
    panel, end = parts.train.panel, parts.test.end
    newer = period(panel, parts.train.end, end).for_the_network().strided(config.split.stride)
    everything = Part(panel, np.union1d(parts.train.origins, newer.origins), end)
    fit_without_validation(untrained, everything, config, history.best)
    trained = TrainedNetwork.of(untrained, parts.train, parts.validation)
    for calibrated, own in zip(scored.buffers(), untrained.buffers(), strict=True):
        own.copy_(calibrated)
    return replace(trained, seen_until=end)
