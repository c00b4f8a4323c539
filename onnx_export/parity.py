"""Checks a graph against PyTorch, from raw points to the final forecast."""

import time
from collections.abc import Iterator

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from forecast_core import scores
from forecast_core.arrays import Floats, Floats32
from forecast_core.frames import Frames
from forecast_core.manifest import MEAN_LIMITS, Parity, Precision
from forecast_core.prediction import predict
from forecast_core.runtime import Graph
from forecast_core.spec import MEDIAN, ModelSpec
from forecast_core.windows import Inputs, Predictor, Windows
from model_training.checkpoint import Sample
from onnx_export.cases import Cases
from onnx_export.conversion import feeds

FP32_WORST = 1e-4
INT8_ERROR_CHANGE = 0.01
BATCH_SIZES = (1, 3, 64)
_SMALL_BATCH_CASES = 96
_TIMING_ROUNDS = 25
_TIMING_SECONDS = 2.0


class ParityCheck:
    def __init__(self, spec: ModelSpec, reference: Predictor, sample: Sample) -> None:
        self._spec, self._sample = spec, sample
        self._case_sets = Cases.real(sample, spec), Cases.extreme(sample, spec)
        self._expected = [self._forecast(reference, cases, 64) for cases in self._case_sets]
        self._reference_error = self._validation_error(self._expected[0])

    def inputs(self, real: int, extreme: int) -> Inputs:
        """An even sample of up to so many cases of each kind."""
        counts = zip(self._case_sets, (real, extreme), strict=True)
        series = [
            cases.series[row]
            for cases, count in counts
            for row in np.linspace(0, len(cases.series) - 1, count).astype(int)
        ]
        return Windows(Frames.from_series(series, self._spec), self._spec).inputs

    def check(self, graph: Predictor, precision: Precision) -> Parity:
        differences = list(self._differences(graph))
        mean = float(np.max([difference.mean() for difference in differences]))
        worst = float(np.max([difference.max() for difference in differences]))
        error = self._validation_error(self._forecast(graph, self._case_sets[0], 64))
        change = (error - self._reference_error) / max(self._reference_error, 1e-9)
        failure = None
        if mean > MEAN_LIMITS[precision]:
            failure = f"mean difference {mean:.2g} is above {MEAN_LIMITS[precision]:g}"
        elif precision == "fp32" and worst > FP32_WORST:
            failure = f"worst difference {worst:.2g} is above {FP32_WORST:g}"
        elif precision == "int8" and change > INT8_ERROR_CHANGE:
            failure = f"validation error is {change:.1%} above FP32's, and the limit is {INT8_ERROR_CHANGE:.0%}"
        return Parity(mean=mean, worst=worst, error_change=change, failure=failure)

    def check_true_half(self, model: onnx.ModelProto) -> str | None:
        """ONNX Runtime's CPU provider computes FP16 graphs in float32, which hides an overflow."""
        inputs = self.inputs(8, len(self._case_sets[1].series) // 3)
        with np.errstate(all="ignore"):
            tensors = ReferenceEvaluator(model).run(None, feeds(model, inputs), intermediate=True)
        assert isinstance(tensors, dict)
        halves = (tensor for tensor in tensors.values() if getattr(tensor, "dtype", None) == np.float16)
        return None if all(np.isfinite(tensor).all() for tensor in halves) else "it overflows in half precision"

    def _differences(self, graph: Predictor) -> Iterator[Floats]:
        """One array for each kind of case and batch size: the limits hold for each, not only for their mean."""
        for cases, expected in zip(self._case_sets, self._expected, strict=True):
            for size in BATCH_SIZES:
                rows = slice(None, None, 1 if size == 64 else len(cases.series) // _SMALL_BATCH_CASES + 1)
                some = Cases(cases.series[rows], cases.deviations[rows])
                yield (np.abs(self._forecast(graph, some, size) - expected[rows]) / some.deviations[..., None, None])

    def _forecast(self, network: Predictor, cases: Cases, size: int) -> Floats:
        def strict(inputs: Inputs) -> Floats32:
            # `predict` would let the baseline answer for a non-finite row.
            return np.nan_to_num(network(inputs), nan=1e30, posinf=1e30, neginf=1e30)

        batches = (cases.series[first : first + size] for first in range(0, len(cases.series), size))
        frames = (Frames.from_series(batch, self._spec) for batch in batches)
        return np.concatenate([predict(batch, self._spec, strict).quantiles for batch in frames])

    def _validation_error(self, quantiles: Floats) -> float:
        unit = self._sample.deviations[..., None]
        return scores.mae(self._sample.future / unit, quantiles[:, :, MEDIAN] / unit)


def micros_per_window(graphs: dict[Precision, Graph], inputs: Inputs) -> dict[Precision, float]:
    """Each graph's best time. They take turns, so that a busy machine slows all alike."""
    best = dict.fromkeys(graphs, np.inf)
    deadline = time.perf_counter() + _TIMING_SECONDS
    for done in range(_TIMING_ROUNDS):
        for precision, graph in graphs.items():
            start = time.perf_counter()
            graph(inputs)
            best[precision] = min(best[precision], time.perf_counter() - start)
        if done and time.perf_counter() > deadline:
            break
    return {precision: seconds * 1e6 / len(inputs.history) for precision, seconds in best.items()}
