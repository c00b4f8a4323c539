"""Chronos-Bolt as a network of ours."""

import torch
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from torch import Tensor, nn
from transformers.models.t5.modeling_t5 import T5LayerNorm

from rollcast_core.spec import ModelSpec
from rollcast_export.pretrained_layers import MASKED, HalfSafeNorm, level_weights, standardise
from rollcast_training.config import TrainConfig
from rollcast_training.networks.base import Network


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
        self.register_buffer("to_levels", level_weights(model.chronos_config.quantiles))
        for name, module in list(model.named_modules()):
            if isinstance(module, T5LayerNorm):
                model.set_submodule(name, HalfSafeNorm(module.weight, module.variance_epsilon))

    def forward(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        is_real = (self.ages < coverage * self.spec.context).float()
        values, mean, deviation = standardise(nn.functional.pad(history[:, 0], (self.padding, 0)), is_real)
        quantiles = self._standard_quantiles(values, is_real)[..., : self.spec.horizon]
        return ((self.to_levels @ quantiles) * deviation[..., None] + mean[..., None])[:, None]

    def _standard_quantiles(self, values: Tensor, is_real: Tensor) -> Tensor:
        """[B, Bolt's levels, Bolt's reach]"""
        model = self.model
        values, is_real = (part.unflatten(1, (-1, self.patch_size)) for part in (values, is_real))
        start, register = model.shared.weight[:, None, None].expand(-1, values.shape[0], -1, -1)
        tokens = torch.cat([model.input_patch_embedding(torch.cat([values, is_real], 2)), register], 1)
        mask = nn.functional.pad(MASKED * (1 - is_real.amax(2)), (0, 1))[:, None, None]
        encoded = model.encoder(inputs_embeds=tokens, attention_mask=mask).last_hidden_state
        decoded = model.decoder(
            inputs_embeds=start,
            attention_mask=mask[..., -1:],
            encoder_hidden_states=encoded,
            encoder_attention_mask=mask,
            use_cache=False,
        ).last_hidden_state
        quantiles: Tensor = model.output_patch_embedding(decoded[:, 0])
        return torch.unflatten(quantiles, 1, (-1, model.chronos_config.prediction_length))
