"""Chronos-Bolt as a network of ours."""

from statistics import NormalDist

import numpy as np
import torch
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from torch import Tensor, nn
from transformers.models.t5.modeling_t5 import T5LayerNorm

from rollcast_core.spec import LEVELS, ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.networks.base import Network

# Bolt's own masks use NaN and the lowest float32, neither of which survives in half precision.
_MASKED = -1e4


class Bolt(Network):
    """Wraps a pretrained Chronos-Bolt, so that it takes Rollcast's inputs and gives Rollcast's quantiles."""

    # T5's activations have outliers that one range for all rows cannot hold.
    quantisation = "weights"
    ages: Tensor
    to_levels: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig, model: ChronosBoltModelForForecasting) -> None:
        super().__init__(spec, config)
        self.model = model
        self.patch_size = model.chronos_config.input_patch_size
        self.padding = -spec.context % self.patch_size
        self.register_buffer("ages", torch.arange(spec.context + self.padding, 0, -1) - 0.5)
        self.register_buffer("to_levels", _level_weights(model.chronos_config.quantiles))
        for name, module in list(model.named_modules()):
            if isinstance(module, T5LayerNorm):
                model.set_submodule(name, _HalfSafeNorm(module))

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        is_real = (self.ages < coverage * self.spec.context).float()
        values = nn.functional.pad(history[:, 0], (self.padding, 0))
        shares = is_real / is_real.sum(1, keepdim=True)
        mean = (values * shares).sum(1, keepdim=True)
        centred = (values - mean) * is_real
        deviation = (centred.square() * shares).sum(1, keepdim=True).sqrt().clamp(min=1e-3)
        quantiles = self._standard_quantiles(centred / deviation, is_real)
        return ((self.to_levels @ quantiles) * deviation[..., None] + mean[..., None])[:, None]

    def _standard_quantiles(self, values: Tensor, is_real: Tensor) -> Tensor:
        """[B, Bolt's levels, reach]"""
        model = self.model
        values, is_real = (part.unflatten(1, (-1, self.patch_size)) for part in (values, is_real))
        start, register = model.shared.weight[:, None, None].expand(-1, values.shape[0], -1, -1)
        tokens = torch.cat([model.input_patch_embedding(torch.cat([values, is_real], 2)), register], 1)
        mask = nn.functional.pad(_MASKED * (1 - is_real.amax(2)), (0, 1))[:, None, None]
        encoded = model.encoder(inputs_embeds=tokens, attention_mask=mask).last_hidden_state
        decoded = model.decoder(
            inputs_embeds=start,
            attention_mask=mask[..., -1:],
            encoder_hidden_states=encoded,
            encoder_attention_mask=mask,
            use_cache=False,
        ).last_hidden_state
        quantiles: Tensor = model.output_patch_embedding(decoded[:, 0])
        return torch.unflatten(quantiles, 1, (-1, self.spec.horizon))


class _HalfSafeNorm(nn.Module):
    """The same RMS norm. It divides by the largest entry first, as T5's squares overflow half precision."""

    def __init__(self, norm: T5LayerNorm) -> None:
        super().__init__()
        self.weight, self.epsilon = norm.weight, norm.variance_epsilon

    def forward(self, hidden: Tensor) -> Tensor:
        shrink = 1 / hidden.abs().amax(-1, keepdim=True).clamp(min=0.01)
        small = hidden * shrink
        variance: Tensor = small.square().mean(-1, keepdim=True) + (self.epsilon**0.5 * shrink) ** 2
        return torch.mul(small * variance.rsqrt(), self.weight)


def _level_weights(theirs: list[float]) -> Tensor:
    """[our levels, theirs]: linear between neighbours on the normal scale, and beyond the outermost two."""
    known, wanted = (np.array([NormalDist().inv_cdf(level) for level in levels]) for levels in (theirs, LEVELS))
    below = (known.searchsorted(wanted) - 1).clip(0, len(known) - 2)
    share = ((wanted - known[below]) / np.diff(known)[below])[:, None]
    picks = np.eye(len(known))
    return torch.tensor((1 - share) * picks[below] + share * picks[below + 1], dtype=torch.float32)
