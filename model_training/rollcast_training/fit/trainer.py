"""One gradient step at a time."""

import copy
import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from rollcast_core.arrays import Floats
from rollcast_core.preprocess.frames import Frames
from rollcast_training.config import FitConfig
from rollcast_training.data.batches import BatchMaker, BatchPool, Targets
from rollcast_training.data.sensor_drift import drift_scales
from rollcast_training.data.splits import Part
from rollcast_training.fit.losses import loss
from rollcast_training.networks.base import Network, ParameterGroup

_NORMS_KEPT = 100
_POOLED_WINDOWS, _COPIES = 40_000, 3
_DRAWS = 5
"""Of each pooled window in a whole run, at the least."""
_BATCH_OUTPUTS = 48
"""A pooled batch has fewer windows where each has more values ahead than this."""
_LAST_PULL = 0.03
"""As a share of the first."""
_LEAST_PULL = 0.25
"""On a usual data set. Where data is scarce, so is the validation that would have to stop the fading in time."""
_USUAL_HORIZONS = 1500
"""The independent horizons of a data set on which a `ParameterGroup` has its stated pull."""


class Trainer:
    """A network with its optimiser and a moving average of its weights."""

    def __init__(self, network: Network, train: Part, config: FitConfig) -> None:
        self.network, self.config = network, config
        self.average = copy.deepcopy(network).eval()
        self.norms: deque[float] = deque(maxlen=_NORMS_KEPT)
        self._device = next(network.parameters()).device
        self._batches = BatchMaker(train, self._device)
        self._drift = config.covariate_drift * drift_scales(train) if config.covariate_drift else None
        self._pool = self._prepare_pool() if network.extends_builtin else None
        self._groups = [(group, _learned_in(group)) for group in network.parameter_groups() if _learned_in(group)]
        self._learned = [weights for _, learned in self._groups for weights in learned]
        self._optimiser = torch.optim.AdamW(
            [{"params": learned} for _, learned in self._groups], weight_decay=config.weight_decay, fused=True
        )
        self._starts = {one: one.detach().clone() for group, learned in self._groups if group.pull for one in learned}
        self._scarcity = _USUAL_HORIZONS * network.spec.horizon / len(train)
        self._pairs = list(zip(self.average.state_dict().values(), network.state_dict().values(), strict=True))
        has_bfloat16 = self._device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._mixed = has_bfloat16 if config.mixed_precision is None else config.mixed_precision

    def train_step(self, rate: float, average_share: float, rng: np.random.Generator, done: float = 0.0) -> float:
        """Takes one gradient step on a random batch, and moves the averaged weights by `average_share`.

        `done` is the share of the run that lies behind.

        Returns the batch's loss, or NaN for a step that was not finite, and so was not applied.
        """
        forward, batch = self._draw(rng)
        batch = self._with_noise(batch)
        self.network.train()
        self._optimiser.zero_grad()
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed):
            output = forward()
        batch_loss = loss(output.float(), batch, self.config)
        batch_loss.backward()
        norm = float(torch.nn.utils.clip_grad_norm_(self._learned, self.clip_norm()))
        if not math.isfinite(norm + batch_loss.item()):
            return math.nan
        self.norms.append(norm)
        self._move_weights(rate, max(math.sqrt(self._scarcity) * _LAST_PULL**done, self._scarcity * _LEAST_PULL))
        for mean, newest in self._pairs:
            mean.copy_(mean.lerp(newest, average_share) if mean.is_floating_point() else newest)
        return batch_loss.item()

    def clip_norm(self) -> float:
        """Returns the norm that the next gradient is clipped to."""
        return 1.5 * fmean(self.norms) if self.config.clipping == "adaptive" and self.norms else self.config.clip_norm

    def state(self) -> dict[str, Tensor]:
        """Returns every tensor that `restore` needs to continue training."""
        moments = self._optimiser.state_dict()["state"]
        return (
            self.network.state_dict(prefix="network.")
            | self.average.state_dict(prefix="average.")
            | {f"moments.{index}.{name}": value for index in moments for name, value in moments[index].items()}
            | {"norms": torch.tensor(self.norms, dtype=torch.float64)}
        )

    def restore(self, state: dict[str, Tensor]) -> None:
        self.network.load_state_dict(with_prefix_removed("network.", state))
        self.average.load_state_dict(with_prefix_removed("average.", state))
        moments = {
            index: kept
            for index in range(len(self._learned))
            if (kept := with_prefix_removed(f"moments.{index}.", state))
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self.norms.extend(state["norms"].tolist())

    @torch.no_grad()
    def _move_weights(self, rate: float, pull: float) -> None:
        for (group, learned), settings in zip(self._groups, self._optimiser.param_groups, strict=True):
            settings["lr"] = rate * group.rate
            for weights in learned if group.pull else ():
                weights.lerp_(self._starts[weights], min(settings["lr"] * group.pull * pull, 1))
        self._optimiser.step()

    def _draw(self, rng: np.random.Generator) -> tuple[Callable[[], Tensor], Targets]:
        """The call that runs the network on a random batch, and that batch's targets."""
        if self._pool:
            description, targets = self._pool.draw(self._pooled_batch_size, rng)
            return partial(self.network.from_description, *description), targets
        rows = rng.integers(len(self._batches.part), size=self.config.batch_size)
        batch = self._batches.batch(rows, partial(self._augment, rng=rng))
        return partial(self.network, *batch.inputs), batch

    @property
    def _pooled_batch_size(self) -> int:
        spec = self.network.spec
        outputs = (spec.horizon + 1 - spec.first_lead) * len(spec.targets)
        return math.ceil(self.config.batch_size * max(min(_BATCH_OUTPUTS / outputs, 1), 1 / 8))

    def _prepare_pool(self) -> BatchPool:
        """A small part's windows go in several times, each time with other mishaps."""
        part, rng = self._batches.part, np.random.default_rng(0)
        drawn = self.config.max_steps * self._pooled_batch_size
        size = min(part.affordable(_POOLED_WINDOWS), _COPIES * len(part), max(drawn // _DRAWS, self.config.batch_size))
        rows = np.sort(np.resize(rng.permutation(len(part)), size))
        chunks = np.array_split(rows, math.ceil(size / 128))
        batches = (self._batches.batch(chunk, partial(self._augment, rng=rng)) for chunk in chunks)
        return BatchPool(batches, self.network.describe)

    def _augment(self, frames: Frames, future: Floats, rng: np.random.Generator) -> None:
        self.network.augment(frames, future, rng)
        if self._drift is not None:
            frames.covariates[:] += rng.normal(0, self._drift, frames.covariates.shape[:2])[..., None]

    def _with_noise(self, batch: Targets) -> Targets:
        future, noise = batch.future, self.config.label_noise
        if not noise:
            return batch
        if classes := len(self.network.spec.classes):
            drawn = torch.randint_like(future, classes)
            return replace(batch, future=drawn.where(torch.rand_like(future) < noise, future))
        return replace(batch, future=future + noise * torch.randn_like(future))


def _learned_in(group: ParameterGroup) -> list[Tensor]:
    return [weights for module in group.modules for weights in module.parameters() if weights.requires_grad]


def with_prefix_removed(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors whose names start with the prefix, under the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
