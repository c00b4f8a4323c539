"""Trains the built-in network on examples."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from rollcast_core.spec import LEVELS, MEDIAN
from rollcast_training.networks.builtin.blender import Blender
from rollcast_training.networks.builtin.features import WindowFeatures
from rollcast_training.pretraining.examples import Examples
from rollcast_training.pretraining.soap import Soap

_BATCH_SIZE, _BATCHES_PER_STEP = 512, 3
"""A step's windows are taken in parts that fit a processor's cache."""
_NEW_CUTS_PER_STEP = 5
"""So a window is seen about three times. Seen much more often, it is learned by heart and the bands turn narrow."""
_FIRST_CUTS, _COPIES = 800, 4
"""The store of examples starts as copies of the first cuts. New ones then take the place of the oldest."""
_RATE, _WEIGHT_DECAY = 2e-3, 0.15
_WARM_UP_STEPS = 50
_WIDENING = 1.06
"""Chosen on the development sets of the accuracy benchmark."""


def pretrain(blender: Blender, stream: Iterator[Examples], steps: int) -> Iterator[int]:
    """Trains the network in place, on its device, and yields the number of each step that it has taken."""
    device = next(blender.parameters()).device
    kept = Examples.joined(list(islice(stream, min(_FIRST_CUTS, steps))) * _COPIES).to(device)
    matrices = Soap((weight for weight in blender.parameters() if weight.ndim == 2), _WEIGHT_DECAY)
    biases = torch.optim.Adam([weight for weight in blender.parameters() if weight.ndim == 1])
    size, oldest = len(kept.future), 0
    for step in range(steps):
        blender.zero_grad()
        for rows in torch.randint(size, (_BATCHES_PER_STEP, _BATCH_SIZE), device=device):
            example_loss(blender, *kept.batch(rows)).backward()
        torch.nn.utils.clip_grad_norm_(blender.parameters(), 0.5, error_if_nonfinite=True)
        biases.param_groups[0]["lr"] = rate = _RATE * min((step + 1) / _WARM_UP_STEPS, 1.25 * (1 - step / steps), 1)
        matrices.step(rate)
        biases.step()
        new = Examples.joined(list(islice(stream, _NEW_CUTS_PER_STEP)))
        kept.put((oldest + torch.arange(len(new.future))) % size, new)
        oldest += len(new.future)
        yield step + 1


@torch.no_grad()
def widen(blender: Blender) -> None:
    """Stretches the bands a little, in place. Series of unseen kinds surprise the network more often than its own."""
    for controls in (blender.controls.weight, blender.controls.bias):
        offsets = controls[-len(LEVELS) :]
        offsets.copy_(offsets[MEDIAN] + _WIDENING * (offsets - offsets[MEDIAN]))


def example_loss(blender: Blender, features: WindowFeatures, future: Tensor) -> Tensor:
    """The pinball loss relative to each window's band, so that an easy series teaches as much as a hard one."""
    levels, quantiles = future.new_tensor(LEVELS)[:, None, None], blender(features)
    band = (quantiles[-1] - quantiles[0]).detach().abs().mean(0)
    errors = (future.nan_to_num(0, 0, 0) - quantiles) * (future.isfinite() / (band / 6 + features.unit / 4 + 0.02))
    loss: Tensor = (errors * (levels - (errors < 0).float())).mean()
    return loss
