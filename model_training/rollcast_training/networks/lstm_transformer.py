"""A recurrent network whose outputs feed a Transformer encoder, and whose forget gate steers the attention."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollcast_core.spec import ModelSpec
from rollcast_training.config import TrainConfig
from rollcast_training.networks.encoder import sinusoids
from rollcast_training.networks.sequence import SHARED_FIT, SHARED_PRESET, SequenceNetwork

_DISTANCE_WIDTH = 32


def forget_gate(layer: nn.Module, inputs: Tensor, outputs: Tensor) -> Tensor:
    """An LSTM layer's forget gate or a GRU's update gate, [B, steps, units]. Both are the weights' second block."""
    block = slice(outputs.shape[2], 2 * outputs.shape[2])
    from_input, from_state, input_bias, state_bias = (weights[block] for weights in layer.parameters())
    previous = functional.pad(outputs[:, :-1], (0, 0, 1, 0))
    weights = torch.cat([from_input, from_state], 1)
    return functional.linear(torch.cat([inputs, previous], 2), weights, input_bias + state_bias).sigmoid()


class DistanceBias(nn.Module):
    """For each head, a learned mix of sinusoids of the distance from query to key."""

    waves: Tensor
    distances: Tensor

    def __init__(self, context: int, heads: int) -> None:
        super().__init__()
        steps = torch.arange(context)
        self.register_buffer("waves", sinusoids(torch.arange(1 - context, context), _DISTANCE_WIDTH), persistent=False)
        self.register_buffer("distances", steps[:, None] - steps + context - 1, persistent=False)
        self.mix = nn.Linear(_DISTANCE_WIDTH, heads, bias=False)

    def forward(self) -> Tensor:
        """[1, heads, queries, keys]"""
        bias: Tensor = self.mix(self.waves)[self.distances].permute(2, 0, 1)[None]
        return bias


class LstmTransformer(SequenceNetwork):
    """The model `lstm-transformer`."""

    preset: ClassVar[Mapping[str, Any]] = SHARED_PRESET | {
        "features": {"scaling": "standard"},
        "network": {
            "width": 128,
            "layers": 4,
            "feed_forward": 256,
            "positions": "learned",
            "attention_dropout": 0.2,
            "feed_forward_dropout": 0.3,
        },
        "fit": SHARED_FIT
        | {
            "loss": "three-scale",
            "learning_rate": 5e-4,
            "batch_size": 64,
            "clipping": "adaptive",
            "warm_up": "by-depth",
            "watch_direction": True,
        },
    }

    def __init__(self, spec: ModelSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        shape = config.network
        self.gated_fusion = shape.gated_fusion
        # One module a layer, because the gate is recovered from the last layer's inputs.
        kind = nn.LSTM if shape.recurrent == "lstm" else nn.GRU
        sizes = [self.features.size, *[shape.width] * (shape.recurrent_layers - 1)]
        self.recurrent = nn.ModuleList(kind(size, shape.width, batch_first=True) for size in sizes)
        self.dropout = nn.Dropout(shape.dropout)
        self.convolution = nn.Conv1d(shape.width, shape.width, 3, padding=1)
        self.distance_bias = DistanceBias(spec.context, shape.heads)
        for layer in self.recurrent:
            from_input, from_state, *biases = layer.parameters()
            nn.init.xavier_uniform_(from_input)
            nn.init.orthogonal_(from_state)
            for bias in biases:
                nn.init.zeros_(bias)

    def encode(self, steps: Tensor) -> Tensor:
        outputs, gate = self._recur(steps)
        bias = self.distance_bias()
        if self.gated_fusion:
            # Weighting the attention by softmax(gate) and renormalising is the same as adding the gate to its scores.
            bias = bias + gate[:, None, None]
        encoded: Tensor = self.encoder(self.convolution(outputs.mT).mT, bias, self.positions)
        return encoded

    def gate_weights(self, history: Tensor, coverage: Tensor, calendar: Tensor, covariates: Tensor) -> Tensor:
        """[B, context]: the weight that the fusion gives each step."""
        return self._recur(self.features(history, calendar, covariates))[1].softmax(1)

    def _recur(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's outputs, and its gate averaged over the units."""
        *lower, last = self.recurrent
        for layer in lower:
            steps = self.dropout(layer(steps)[0])
        outputs = last(steps)[0]
        return outputs, forget_gate(last, steps, outputs).mean(2)
