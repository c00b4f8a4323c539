"""The Transformer encoder that the named networks share."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollcast_training.config import NetworkConfig


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[positions, width]"""
    angles = positions[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


def position_table(context: int, config: NetworkConfig) -> Tensor:
    """Returns the [context, width] position encodings, learned or sinusoidal."""
    if config.positions == "learned":
        return nn.Parameter(0.02 * torch.randn(context, config.width))
    return nn.Buffer(sinusoids(torch.arange(context), config.width), persistent=False)


class Attention(nn.Module):
    """Multi-head self-attention."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.dropout = config.dropout if config.attention_dropout is None else config.attention_dropout
        self.project = nn.Linear(config.width, 3 * config.width)
        self.merge = nn.Linear(config.width, config.width)

    def forward(self, steps: Tensor, bias: Tensor | None, wanted: slice) -> Tensor:
        """`bias` is added to the scores, [B, heads, queries, keys]. Only the `wanted` steps are queries."""
        queries, keys, values = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.project(steps).chunk(3, 2)
        )
        queries, bias = queries[:, :, wanted], None if bias is None else bias[:, :, wanted]
        dropout = self.dropout if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(queries, keys, values, bias, dropout)
        # Always a copy: the exporter traces one attention kernel's memory layout, and then runs another's.
        merged: Tensor = self.merge(mixed.transpose(1, 2).clone(memory_format=torch.contiguous_format).flatten(2))
        return merged


class EncoderLayer(nn.Module):
    """Attention and a feed-forward block, each with a residual connection and a layer norm."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.norms_first = config.norm == "pre"
        self.attention = Attention(config)
        self.feed_forward = nn.Sequential(
            nn.Linear(config.width, config.feed_forward),
            nn.GELU() if config.activation == "gelu" else nn.ReLU(),
            nn.Dropout(config.dropout if config.feed_forward_dropout is None else config.feed_forward_dropout),
            nn.Linear(config.feed_forward, config.width),
        )
        self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in range(2))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, steps: Tensor, bias: Tensor | None, positions: Tensor | None, wanted: slice) -> Tensor:
        attention = partial(self.attention, bias=bias, wanted=wanted)
        sublayers: tuple[Callable[[Tensor], Tensor], ...] = attention, self.feed_forward
        for sublayer, norm in zip(sublayers, self.norms, strict=True):
            if self.norms_first:
                steps = steps[:, wanted] + self.dropout(sublayer(norm(steps)))
            else:
                steps = norm(steps[:, wanted] + self.dropout(sublayer(steps)))
            if positions is not None:
                steps = steps + positions[wanted]
        return steps


class Encoder(nn.Module):
    """A stack of encoder layers."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width) if config.norm == "pre" else nn.Identity()
        self.read_out = slice(-1, None) if config.readout == "last" else slice(None)

    def forward(self, steps: Tensor, bias: Tensor | None = None, positions: Tensor | None = None) -> Tensor:
        """[B, context, width] to the steps that are read out. `positions` are added after each sublayer."""
        for layer in self.layers:
            # The last layer skips the steps that nothing reads.
            steps = layer(steps, bias, positions, self.read_out if layer is self.layers[-1] else slice(None))
        encoded: Tensor = self.norm(steps)
        return encoded
