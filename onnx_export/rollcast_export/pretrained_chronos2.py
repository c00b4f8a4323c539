"""Chronos-2 as a network of ours."""

import torch
from chronos import Chronos2Model
from chronos.chronos2.layers import Chronos2LayerNorm
from torch import Tensor, nn

from rollcast_core.spec import ModelSpec
from rollcast_export.pretrained_layers import MASKED, HalfSafeNorm, level_weights, standardise
from rollcast_training.config import TrainConfig
from rollcast_training.networks.base import Network, register_constants


class Chronos2(Network):
    """Wraps a pretrained Chronos-2, so that it takes Rollcast's inputs and gives Rollcast's quantiles.

    Its `covariates` are those of `zero_shot_channels`. In the shapes below, V counts the variates of a series, which
    are its target and then its covariates, and T the tokens of a variate.
    """

    # T5's activations have outliers that one range for all rows cannot hold.
    quantisation = "weights"
    ages: Tensor
    times: Tensor
    to_levels: Tensor

    def __init__(self, spec: ModelSpec, config: TrainConfig, model: Chronos2Model) -> None:
        super().__init__(spec, config)
        self.model = model
        settings = model.chronos_config
        self.patch_size = settings.input_patch_size
        self.padding = (-spec.context % self.patch_size, -spec.horizon % self.patch_size)
        steps = torch.arange(-spec.context - self.padding[0], spec.horizon + self.padding[1])
        self.past_patches = (spec.context + self.padding[0]) // self.patch_size
        self.future_patches = len(steps) // self.patch_size - self.past_patches
        register_constants(
            self,
            # As shares of the context, which round as `coverage` does in any precision.
            ages=(torch.arange(spec.context, 0, -1, dtype=torch.float64) / spec.context).float(),
            times=steps / settings.time_encoding_scale,
            to_levels=level_weights(settings.quantiles),
        )
        for name, module in list(model.named_modules()):
            if isinstance(module, Chronos2LayerNorm):
                model.set_submodule(name, HalfSafeNorm(module.weight, module.variance_epsilon))

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        is_real = (self.ages <= coverage).float()
        target, mean, deviation = standardise(history[:, 0], is_real)
        values, is_read = (nn.functional.pad(part[:, None], (0, self.spec.horizon)) for part in (target, is_real))
        if count := len(self.spec.covariates):
            values = torch.cat([values, covariates[:, 1 : 1 + count]], 1)
            is_read = torch.cat([is_read, covariates[:, 1 + count :]], 1)
        quantiles = self._standard_quantiles(values, is_read, covariates[:, :1])
        return (quantiles * deviation[..., None] + mean[..., None])[:, None]

    def _standard_quantiles(self, values: Tensor, is_read: Tensor, is_asked: Tensor) -> Tensor:
        """From [B, V, context + reach], or [B, 1, context + reach] for `is_asked`, to [B, Q, reach]."""
        uses_arcsinh = self.model.chronos_config.use_arcsinh
        values, is_read, is_asked = (
            nn.functional.pad(part, self.padding).unflatten(2, (-1, self.patch_size))
            for part in (_arcsinh(values) if uses_arcsinh else values, is_read, is_asked)
        )
        times = self.times.view(-1, self.patch_size).expand_as(values)
        tokens = self.model.input_patch_embedding(torch.cat([times, values, is_read], 3))
        has_reading = is_read.amax(3)
        # A covariate with no reading is hidden whole, and so are the patches beyond the horizon that was asked for.
        is_present = has_reading.amax(2, keepdim=True)
        is_visible = torch.maximum(has_reading, is_asked.amax(3) * is_present)
        if self.model.chronos_config.use_reg_token:
            register = self.model.shared.weight[self.model.config.reg_token_id]
            tokens = self._after_the_past(tokens, register.expand_as(tokens[:, :, :1]))
            is_visible = self._after_the_past(is_visible, is_present)

        ahead = self._encode(tokens, MASKED * (1 - is_visible))[:, 0, -self.future_patches :]
        patches = self.model.output_patch_embedding(self.model.encoder.final_layer_norm(ahead))
        theirs = patches.unflatten(2, (-1, self.patch_size)).transpose(1, 2).flatten(2)
        quantiles: Tensor = self.to_levels @ theirs[..., : self.spec.horizon]
        return _sinh(quantiles) if uses_arcsinh else quantiles

    def _after_the_past(self, tokens: Tensor, inserted: Tensor) -> Tensor:
        return torch.cat([tokens[:, :, : self.past_patches], inserted, tokens[:, :, self.past_patches :]], 2)

    def _encode(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Runs the encoder's blocks on [B, V, T, width], with a mask of [B, V, T].

        The authors' encoder attends across the whole batch and masks the other series, which costs the square of the
        batch size and lets one series' NaN reach the rest. Here each series' variates are a batch of their own.
        """
        _, variates, length, width = hidden.shape
        positions = torch.arange(length, device=hidden.device)[None]
        time_mask, group_mask = mask.reshape(-1, 1, 1, length), mask.transpose(1, 2).reshape(-1, 1, 1, variates)
        for block in self.model.encoder.block:
            over_time, over_variates, feed_forward = block.layer
            hidden = over_time(hidden.flatten(0, 1), time_mask, positions).hidden_states
            hidden = hidden.reshape(-1, variates, length, width).transpose(0, 1).flatten(1, 2)
            hidden = over_variates(hidden, group_mask).hidden_states
            hidden = feed_forward(hidden.reshape(variates, -1, length, width).transpose(0, 1))
        return hidden


# These two are spelt out in the commonest operators, since one with no GPU kernel rules out a CUDA graph.
def _arcsinh(values: Tensor) -> Tensor:
    size = (values.abs() + (values.square() + 1).sqrt()).log()
    return torch.where(values < 0, -size, size)


def _sinh(values: Tensor) -> Tensor:
    return (values.exp() - (-values).exp()) / 2
