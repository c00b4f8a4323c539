"""The one training loop."""

import copy
import math
import time
from functools import partial

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import tqdm

from model_training.batches import Batch, BatchMaker
from model_training.config import FitConfig
from model_training.losses import pinball
from model_training.networks.base import Network
from model_training.splits import Parts

_START_WINDOWS = 16_384
_VALIDATION_WINDOWS = 4096


def fit(network: Network, parts: Parts, config: FitConfig, seed: int) -> None:
    """Trains in place, and leaves the network with the weights that validated best."""
    deadline = time.monotonic() + config.time_budget_seconds
    device = next(network.parameters()).device
    train = BatchMaker(parts.train, device)
    validation = BatchMaker(parts.validation.thinned(_VALIDATION_WINDOWS), device).all()
    with torch.no_grad():
        network.start_from(BatchMaker(parts.train.thinned(_START_WINDOWS), device).all(), validation)

    steps = min(config.max_steps, math.ceil(config.max_epochs * len(parts.train) / config.batch_size))
    optimiser = torch.optim.AdamW(
        network.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _warm_up_then_cosine(step, steps))
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - min(20 / steps, 1)))
    rng = np.random.default_rng(seed)
    best_loss, best_weights, stale = _loss(network, validation), copy.deepcopy(network.state_dict()), 0

    with tqdm(range(1, steps + 1), "training", unit="step", mininterval=0.5) as progress:
        for step in progress:
            batch = train.batch(
                rng.integers(len(parts.train), size=config.batch_size), partial(network.augment, rng=rng)
            )
            optimiser.zero_grad()
            pinball(network.train()(*batch.inputs), batch).backward()
            if torch.nn.utils.clip_grad_norm_(network.parameters(), config.clip_norm).isfinite():
                optimiser.step()
                average.update_parameters(network)
            schedule.step()
            out_of_time = time.monotonic() > deadline
            if step % math.ceil(steps / config.validations) and step < steps and not out_of_time:
                continue
            loss, stale = _loss(average.module, validation), stale + 1
            if loss < best_loss:
                best_loss, best_weights, stale = loss, copy.deepcopy(average.module.state_dict()), 0
            progress.set_postfix(validation=f"{loss:.4f}", best=f"{best_loss:.4f}", refresh=False)
            if stale >= config.patience or out_of_time:
                break

    network.load_state_dict(best_weights)
    with torch.no_grad():
        network.eval().calibrate(validation)


def _warm_up_then_cosine(step: int, steps: int) -> float:
    return min((step + 1) / (0.05 * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2


@torch.no_grad()
def _loss(network: torch.nn.Module, batches: list[Batch]) -> float:
    network.eval()
    total = sum(float(pinball(network(*batch.inputs), batch)) * len(batch.future) for batch in batches)
    return total / sum(len(batch.future) for batch in batches)
