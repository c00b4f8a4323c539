"""Trains the built-in network on examples."""

import torch
from torch import Tensor
from tqdm import trange

from rollcast_core.spec import LEVELS
from rollcast_training.networks.builtin.blender import Blender
from rollcast_training.networks.builtin.features import WindowFeatures
from rollcast_training.pretraining.examples import Examples
from rollcast_training.pretraining.soap import Soap

_BATCH_SIZE = 512
_BATCHES_PER_STEP = 3
"""A CPU takes a step's windows in parts that fit its cache."""
_GPU_BATCH_SIZE = 8192
_RATE = 3e-3
_WARM_UP_STEPS = 50


def pretrain(blender: Blender, examples: Examples, steps: int, weight_decay: float = 0.1) -> None:
    """Trains the network in place, on the device that it and the examples are on."""
    matrices = Soap((weight for weight in blender.parameters() if weight.ndim == 2), weight_decay)
    biases = torch.optim.Adam([weight for weight in blender.parameters() if weight.ndim == 1])
    device = examples.future.device
    shape = (1, _GPU_BATCH_SIZE) if device.type == "cuda" else (_BATCHES_PER_STEP, _BATCH_SIZE)
    for step in trange(steps, mininterval=60):
        blender.zero_grad()
        for rows in torch.randint(len(examples.future), shape, device=device):
            example_loss(blender, *examples.batch(rows)).backward()
        torch.nn.utils.clip_grad_norm_(blender.parameters(), 0.5)
        biases.param_groups[0]["lr"] = rate = _RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
        matrices.step(rate)
        biases.step()


def example_loss(blender: Blender, features: WindowFeatures, future: Tensor) -> Tensor:
    """The pinball loss relative to each window's band, so that an easy series teaches as much as a hard one."""
    levels, quantiles = future.new_tensor(LEVELS)[:, None, None], blender(features)
    band = (quantiles[-1] - quantiles[0]).detach().abs().mean(0)
    errors = (future.nan_to_num(0, 0, 0) - quantiles) * (future.isfinite() / (band / 6 + features.unit / 4 + 0.02))
    return (errors * (levels - (errors < 0).float())).mean()
