"""Fits batches of any size to a few fixed ones, which is what CUDA graphs and TensorRT engines are built for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rollcast_core.arrays import Floats32
from rollcast_core.preprocess.windows import Inputs, Predictor

PADDED_SIZES = (1, 8, 64, 512)


@dataclass(frozen=True)
class PaddedPredictor:
    """A `Predictor`, made of one for each fixed batch size."""

    by_size: Mapping[int, Predictor]

    def __call__(self, inputs: Inputs) -> Floats32:
        rows, largest = len(inputs.history), max(self.by_size)
        return np.concatenate([self._run(inputs, at, min(rows - at, largest)) for at in range(0, rows, largest)])

    def _run(self, inputs: Inputs, first: int, rows: int) -> Floats32:
        size = min(size for size in self.by_size if size >= rows)
        # The last row is repeated, so that the graph meets no input that a real window could not be.
        return self.by_size[size](inputs.take(first + np.arange(size).clip(max=rows - 1)))[:rows]
