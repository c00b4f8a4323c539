"""Windows as tensors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_core.arrays import Floats, Floats32, Ints
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Inputs, Windows
from rollcast_training.data.splits import Part

_MAX_WEIGHT = 5.0


class InputTensors(NamedTuple):
    """The fields of `Inputs` as tensors, in the order in which a network takes them."""

    history: Tensor
    coverage: Tensor
    calendar: Tensor
    covariates: Tensor


@dataclass(frozen=True)
class Targets:
    """What followed some windows, and how much each value weighs in the loss."""

    future: Tensor
    """[B, targets, leads], scaled; zero where unknown. For a classifier, [B, 1, 1] class numbers."""
    weights: Tensor
    """[B, targets, leads]: zero where unknown, and otherwise what makes errors count in the series' own units."""


@dataclass(frozen=True)
class Batch(Targets):
    """A network's inputs for some windows, with their targets."""

    inputs: InputTensors

    @classmethod
    def of(cls, windows: Windows, future: Floats, deviations: Floats, device: torch.device) -> Self:
        if windows.scale.size:
            scaled = windows.scaled_future(future)
            size = np.minimum(windows.scale.reshape(deviations.shape) / deviations, _MAX_WEIGHT)
        else:
            scaled, size = future.astype(np.float32), deviations
        weights = (size[..., None] * ~np.isnan(scaled)).astype(np.float32)
        *inputs, future_tensor, weight_tensor = to_tensors((*windows.inputs, np.nan_to_num(scaled), weights), device)
        return cls(future_tensor, weight_tensor, InputTensors(*inputs))


class BatchMaker:
    """Makes batches of one part's windows, on one device."""

    def __init__(self, part: Part, device: torch.device) -> None:
        self.part = part
        self._device = device
        self._deviations = _typical_scales(part)

    def batch(self, rows: Ints | slice, augment: Callable[[Frames, Floats], None] | None = None) -> Batch:
        """Returns these rows as a batch. `augment` may alter them in place before they are scaled."""
        panel = self.part.panel
        frames, future = self.part.cut(rows)
        if augment:
            augment(frames, future)
        deviations = self._deviations[panel.series[self.part.origins[rows]]]
        return Batch.of(Windows(frames, panel.spec), future, deviations, self._device)

    def all(self, size: int = 1024) -> list[Batch]:
        """Returns the whole part, in batches of this size."""
        return [self.batch(slice(first, first + size)) for first in range(0, len(self.part), size)]


class BatchPool:
    """Windows that are described once and drawn many times, where describing one costs more than learning from it."""

    def __init__(self, batches: Iterable[Batch], describe: Callable[[InputTensors], tuple[Tensor, ...]]) -> None:
        parts = [
            (one.future, one.weights, *(_by_window(tensor, one) for tensor in describe(one.inputs))) for one in batches
        ]
        self._columns = [torch.cat(column) for column in zip(*parts, strict=True)]

    def draw(self, size: int, rng: np.random.Generator) -> tuple[list[Tensor], Targets]:
        """Returns the description of some random windows, and their targets."""
        rows = torch.from_numpy(rng.integers(len(self._columns[0]), size=size))
        future, weights, *description = (column[rows] for column in self._columns)
        return [tensor.flatten(0, 1).movedim(0, -1).contiguous() for tensor in description], Targets(future, weights)


def _by_window(rows_last: Tensor, batch: Batch) -> Tensor:
    """[B, targets, ...], in which a window's numbers lie together."""
    return rows_last.movedim(-1, 0).reshape(*batch.future.shape[:2], *rows_last.shape[:-1])


@dataclass(frozen=True)
class TorchPredictor:
    """A PyTorch network as a `Predictor`, which takes and gives numpy arrays."""

    network: nn.Module

    def __call__(self, inputs: Inputs) -> Floats32:
        device = next(self.network.parameters()).device
        with torch.inference_mode():
            output: Floats32 = self.network.eval()(*to_tensors(inputs, device)).float().cpu().numpy()
        return output


def to_tensors(arrays: tuple[Floats32, ...], device: torch.device) -> tuple[Tensor, ...]:
    return tuple(torch.from_numpy(array).to(device) for array in arrays)


def _typical_scales(part: Part) -> Floats:
    """[series, targets]: the mean scale of each series' windows in this part, so that all series count alike."""
    panel = part.panel
    typical = np.ones((len(panel.series_ids), panel.outputs))
    if panel.spec.classes:
        return typical
    series = panel.series[part.origins]
    firsts = np.flatnonzero(np.diff(series, prepend=-1))
    spread = np.linspace(0, 1, max(min(64, 20_000 // len(firsts)), 1) + 1, endpoint=False)[1:]
    rows = firsts[:, None] + (np.diff(firsts, append=len(series))[:, None] * spread).astype(np.int64)
    sample = Part(panel, part.origins[rows.ravel()], part.end)
    scales = np.concatenate([Windows(frames, panel.spec).scale for frames, _ in sample.batches()])
    typical[series[firsts]] = scales.reshape(*rows.shape, -1).mean(axis=1)
    return np.where(typical > 0, typical, 1.0)
