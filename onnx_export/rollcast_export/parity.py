"""Checks a graph against PyTorch, from raw points to the final forecast."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from rollcast_core.arrays import Floats, Floats32
from rollcast_core.bundle.manifest import MEAN_LIMITS, Parity, Precision
from rollcast_core.errors import RollcastError
from rollcast_core.forecast.prediction import NOT_FINITE, predict, predict_windows
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Inputs, Predictor, Windows
from rollcast_core.spec import LEVELS, ModelSpec
from rollcast_core.table import Series
from rollcast_export.cases import ParityCases
from rollcast_export.conversion import Feeds
from rollcast_training.checkpoint import WindowSample
from rollcast_training.evaluation.backtest import unitless_error

FP32_WORST = 1e-4
_ORDINARY_SIZE = 2.0
"""In standard deviations. Beyond it, the unit of FP32's differences grows with the numbers being rounded."""
INT8_ERROR_CHANGE = 0.01
_TIMING_ROUNDS = 25
_TIMING_SECONDS = 2.0


class CheckSize(NamedTuple):
    """How many windows each part of the check takes. The limits are the same at any size."""

    per_extreme: int = 6
    """Made hard in each way."""
    in_small_batches: int = 96
    """Of each set of cases, run again at batch sizes 1 and 3."""
    batch: int = 64
    """At once, for timing and in true half precision, which keeps every tensor."""
    probes: int = 12


FULL_CHECK = CheckSize()


class NotFiniteError(Exception):
    """A forecast held NaN or infinity. In service the baseline would answer such a window, and hide the fault."""


class _Prepared(NamedTuple):
    """One batch of cases."""

    frames: Frames
    windows: Windows


class _CaseSet(NamedTuple):
    """Cases with their windows, which all graphs share: preparing them can take far longer than a graph does."""

    cases: ParityCases
    whole: list[_Prepared]
    sampled: slice
    small: list[list[_Prepared]]
    """The `sampled` cases again, at each small batch size."""
    expected: Floats
    fp32_units: Floats


class ParityCheck:
    """Compares graphs with the `reference` network, on real and on extreme series."""

    def __init__(
        self, spec: ModelSpec, reference: Predictor, sample: WindowSample, size: CheckSize = FULL_CHECK
    ) -> None:
        self._spec, self._sample, self._size = spec, sample, size
        self._real = self._prepare(ParityCases.real(sample, spec), reference)
        self._extreme = self._prepare(ParityCases.extreme(sample, spec, size.per_extreme), reference)

    def inputs(self, real: int) -> Inputs:
        """An even sample of the real cases."""
        series = self._real.cases.series
        rows = np.linspace(0, len(series) - 1, real).astype(int)
        return Windows(Frames.from_series([series[row] for row in rows], self._spec), self._spec).inputs

    def check(self, graphs: Mapping[Precision, Predictor]) -> dict[Precision, Parity]:
        """Returns how far each graph is from the reference, and why it fails if it does. FP32 must come first."""
        parities, errors = {}, {}
        for precision, graph in graphs.items():
            try:
                differences, errors[precision] = self._measure(graph, precision)
            except NotFiniteError:
                parities[precision] = Parity(failure="its output is not finite")
                continue
            mean = max(float(difference.mean()) for difference in differences)
            worst = max(float(difference.max()) for difference in differences)
            change = (errors[precision] - errors["fp32"]) / max(errors["fp32"], 1e-9) if "fp32" in errors else 0
            failure = _failure(precision, mean, worst, change)
            parities[precision] = Parity(mean=mean, worst=worst, error_change=change, failure=failure)
        return parities

    def check_true_half(self, in_half: Predictor) -> str | None:
        """Returns a reason if an FP16 graph overflows. `in_half` runs it by `run_in_true_half`."""
        real, extreme = self._real.cases.series, self._extreme.cases.series
        some = [*real[:: len(real) // 8 + 1], *extreme[:: max(self._size.per_extreme // 2, 1)]]
        frames = Frames.from_series(some, self._spec)
        inputs = Windows(frames, self._spec).inputs
        if self._spec.fitted_scales:  # the graph's answer to a series far outside the fitted range is never used
            blank = np.zeros((*frames.targets.shape[:2], len(LEVELS), self._spec.horizon), np.float32)
            refused = predict(frames, self._spec, lambda _: blank).fallbacks
            inputs = inputs.take([row for row in range(len(blank)) if row not in refused])
        try:
            for first in range(0, len(inputs.history), self._size.batch):
                in_half(inputs.take(slice(first, first + self._size.batch)))
        except NotFiniteError:
            return "it overflows in half precision"
        return None

    def _measure(self, graph: Predictor, precision: Precision) -> tuple[list[Floats], float]:
        """The differences for each kind of case and batch size, since limits hold for each; and the error."""
        differences, outputs = [], []
        for case_set in (self._real, self._extreme):
            # The other precisions' limits bound what a user loses by them, so their unit never grows.
            unit = case_set.fp32_units if precision == "fp32" else case_set.cases.deviations
            units = unit if self._spec.classes else unit[..., None, None]
            expected, rows = case_set.expected, case_set.sampled
            outputs.append(self._forecast(graph, case_set.whole))
            differences.append(np.abs(outputs[-1] - expected) / units)
            differences += [
                np.abs(self._forecast(graph, batches) - expected[rows]) / units[rows] for batches in case_set.small
            ]
        return differences, unitless_error(self._sample.future, outputs[0], self._sample.deviations)

    def _prepare(self, cases: ParityCases, reference: Predictor) -> _CaseSet:
        whole = _prepared(cases.series, 64, self._spec)
        sampled = slice(None, None, len(cases.series) // self._size.in_small_batches + 1)
        small = [_prepared(cases.series[sampled], size, self._spec) for size in (1, 3)]
        try:
            expected = self._forecast(reference, whole)
        except NotFiniteError:
            raise RollcastError("the network's output is not finite: train again, with a lower learning_rate") from None
        return _CaseSet(cases, whole, sampled, small, expected, _fp32_units(cases, whole, expected, self._spec))

    def _forecast(self, network: Predictor, batches: list[_Prepared]) -> Floats:
        return np.concatenate([self._answer(network, *batch) for batch in batches])

    def _answer(self, network: Predictor, frames: Frames, windows: Windows) -> Floats:
        if self._spec.classes:
            output = network(windows.inputs).astype(np.float64)
            is_finite = bool(np.isfinite(output).all())
        else:
            output, _, fallbacks = predict_windows(frames, windows, self._spec, network)
            is_finite = NOT_FINITE not in fallbacks.values()
        if not is_finite:
            raise NotFiniteError
        return output


class MatMul(OpRun):
    """The reference evaluator's operator of this name, by way of float32.

    numpy's own product of halves also sums in float32 and then rounds, but it has no BLAS to do that with.
    """

    def _run(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray]:
        wide = np.promote_types(left.dtype, np.float32)
        return ((left.astype(wide) @ right.astype(wide)).astype(left.dtype),)


def run_in_true_half(model: onnx.ModelProto, feeds: Feeds) -> Floats32:
    """Runs an FP16 graph in real half precision, and raises `NotFiniteError` if any of its tensors overflows.

    ONNX Runtime's CPU provider computes such a graph in float32, which hides an overflow.
    """
    with np.errstate(all="ignore"):
        tensors = ReferenceEvaluator(model, new_ops=[MatMul]).run(None, dict(feeds), intermediate=True)
    assert isinstance(tensors, dict)
    halves = (tensor for tensor in tensors.values() if getattr(tensor, "dtype", None) == np.float16)
    if not all(np.isfinite(tensor).all() for tensor in halves):
        raise NotFiniteError
    output: Floats32 = tensors[model.graph.output[0].name]
    return output


def _prepared(series: list[Series], size: int, spec: ModelSpec) -> list[_Prepared]:
    batches = (Frames.from_series(series[first : first + size], spec) for first in range(0, len(series), size))
    return [_Prepared(frames, Windows(frames, spec)) for frames in batches]


def _fp32_units(cases: ParityCases, batches: list[_Prepared], expected: Floats, spec: ModelSpec) -> Floats:
    """[B, outputs]: each series' standard deviation, or more where the network works with much larger numbers.

    Rounding is in proportion to those numbers: the scale that the window is divided by, and how far the forecast
    reaches from the readings. That forecast is PyTorch's, so that a wrong graph cannot widen its own limit.
    """
    if spec.classes:
        return cases.deviations
    targets = np.concatenate([batch.frames.targets for batch in batches])
    scales = np.concatenate([batch.windows.scale for batch in batches])
    means = np.nansum(targets, axis=2) / np.isfinite(targets).sum(axis=2).clip(min=1)
    reaches = np.abs(expected - means[..., None, None]).max(axis=(2, 3))
    sizes = np.maximum(reaches, scales.reshape(reaches.shape))
    units: Floats = np.maximum(cases.deviations, sizes / _ORDINARY_SIZE)
    return units


def _failure(precision: Precision, mean: float, worst: float, error_change: float) -> str | None:
    if not mean <= MEAN_LIMITS[precision]:
        return f"mean difference {mean:.2g} is above {MEAN_LIMITS[precision]:g}"
    if precision == "fp32" and worst > FP32_WORST:
        return f"worst difference {worst:.2g} is above {FP32_WORST:g}"
    if precision == "int8" and error_change > INT8_ERROR_CHANGE:
        return f"validation error is {error_change:.1%} above FP32's, and the limit is {INT8_ERROR_CHANGE:.0%}"
    return None


def micros_per_window(graphs: Mapping[Precision, Predictor], inputs: Inputs) -> dict[Precision, float]:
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
