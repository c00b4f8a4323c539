"""Runs an ONNX graph. The only module that loads ONNX Runtime."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from rollcast_core.arrays import Floats32
from rollcast_core.bundle.folders import checksum
from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.windows import Inputs, Predictor

# Read once, as the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from collections.abc import Mapping
from dataclasses import dataclass

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

log = logging.getLogger(__name__)

Device = Literal["cpu", "cuda", "tensorrt"]
Providers: TypeAlias = list[tuple[str, dict[str, str]]]

_PROVIDERS: dict[Device, str] = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
_RUNS_TO_CAPTURE = 3
# A CUDA graph belongs to the thread that captured it, and a capture fails if another thread uses the GPU meanwhile.
_GPU_THREAD = ThreadPoolExecutor(1, "gpu")
PADDED_SIZES = (1, 8, 64, 512)


class DeviceUnavailableError(RollcastError):
    """The device that was asked for cannot be used on this machine."""

    def __init__(self, device: Device) -> None:
        needs = ", TensorRT's libraries" if device == "tensorrt" else ""
        super().__init__(
            f"device {device} is not available: it takes an NVIDIA GPU{needs} and onnxruntime-gpu in place of "
            "onnxruntime (`make gpu`); otherwise use --device cpu"
        )


def is_installed(device: Device) -> bool:
    """Tells whether ONNX Runtime was built for the device. The hardware may still be absent."""
    return _PROVIDERS[device] in onnxruntime.get_available_providers()


def open_graph(model: bytes, device: Device, is_half: bool = False) -> Predictor:
    """Loads a serialised ONNX graph on the device, or raises `DeviceUnavailableError`."""
    if not is_installed(device):
        raise DeviceUnavailableError(device)
    if device == "cpu":
        return Graph(model)
    onnxruntime.preload_dlls()
    try:
        return PaddedPredictor({size: BoundGraph(model, device, size, is_half) for size in PADDED_SIZES})
    except (Fail, RuntimeError) as error:
        log.warning("%s", error)
        raise DeviceUnavailableError(device) from None


@dataclass(frozen=True)
class PaddedPredictor:
    """A `Predictor` that pads each batch to one of a few fixed sizes, as CUDA graphs and TensorRT engines need."""

    by_size: Mapping[int, Predictor]

    def __call__(self, inputs: Inputs) -> Floats32:
        rows, largest = len(inputs.history), max(self.by_size)
        return np.concatenate([self._run(inputs, at, min(rows - at, largest)) for at in range(0, rows, largest)])

    def _run(self, inputs: Inputs, first: int, rows: int) -> Floats32:
        size = min(size for size in self.by_size if size >= rows)
        # The last row is repeated, so that the graph meets no input that a real window could not be.
        return self.by_size[size](inputs.take(first + np.arange(size).clip(max=rows - 1)))[:rows]


class Graph:
    """A `Predictor` on the CPU, for batches of any size."""

    def __init__(self, model: bytes) -> None:
        self._session = _open_session(model, "cpu", [(_PROVIDERS["cpu"], {})])
        self._input_names = [node.name for node in self._session.get_inputs()]

    def __call__(self, inputs: Inputs) -> Floats32:
        return self.run({name: getattr(inputs, name) for name in self._input_names})

    def run(self, feeds: Mapping[str, np.ndarray]) -> Floats32:
        """Returns the graph's output for these inputs, by name."""
        output: Floats32 = self._session.run(None, feeds)[0]
        return output


class BoundGraph:
    """A `Predictor` for one batch size, whose inputs and output keep their addresses on the device."""

    def __init__(self, model: bytes, device: Device, size: int, is_half: bool = False) -> None:
        try:
            _GPU_THREAD.submit(self._bind, model, device, size, providers(model, device, size, is_half, True)).result()
        except Fail as refusal:  # as when a node has no GPU kernel
            log.warning("batches of %d run without a CUDA graph: %s", size, refusal)
            _GPU_THREAD.submit(self._bind, model, device, size, providers(model, device, size, is_half, False)).result()

    def __call__(self, inputs: Inputs) -> Floats32:
        return _GPU_THREAD.submit(self._run, inputs).result()

    def _bind(self, model: bytes, device: Device, size: int, providers: Providers) -> None:
        def allocate(node: onnxruntime.NodeArg) -> onnxruntime.OrtValue:
            zeros = np.zeros((size, *node.shape[1:]), np.float32)
            return onnxruntime.OrtValue.ortvalue_from_numpy(zeros, "cpu" if device == "cpu" else "cuda")

        self._session = _open_session(model, device, providers, size)
        self._binding = self._session.io_binding()
        self._inputs = {node.name: allocate(node) for node in self._session.get_inputs()}
        for name, value in self._inputs.items():
            self._binding.bind_ortvalue_input(name, value)
        [output] = self._session.get_outputs()
        self._binding.bind_ortvalue_output(output.name, allocate(output))
        for _ in range(_RUNS_TO_CAPTURE):
            self._session.run_with_iobinding(self._binding)

    def _run(self, inputs: Inputs) -> Floats32:
        for name, value in self._inputs.items():
            value.update_inplace(np.ascontiguousarray(getattr(inputs, name)))
        self._session.run_with_iobinding(self._binding)
        return np.array(self._binding.copy_outputs_to_cpu()[0])


def providers(model: bytes, device: Device, size: int, is_half: bool, capture: bool) -> Providers:
    """Returns ONNX Runtime's providers in order of preference. What one cannot run falls to the next."""
    chosen: Providers = [(_PROVIDERS["cpu"], {})]
    if device != "cpu":  # TF32 would break FP32 parity
        cuda = {"use_tf32": "0", "enable_cuda_graph": str(int(capture and device == "cuda"))}
        chosen.insert(0, (_PROVIDERS["cuda"], cuda))
    if device == "tensorrt":
        # ONNX Runtime names an engine after the graph's structure, which a retrained model shares.
        engines = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rollcast", checksum(model)[:16])
        (folder := engines / f"onnxruntime-{onnxruntime.__version__}-batch-{size}").mkdir(parents=True, exist_ok=True)
        options = {"trt_engine_cache_enable": True, "trt_fp16_enable": is_half, "trt_cuda_graph_enable": capture}
        tensorrt = {name: str(flag) for name, flag in options.items()} | {"trt_engine_cache_path": str(folder)}
        chosen.insert(0, (_PROVIDERS["tensorrt"], tensorrt))
    return chosen


def _open_session(
    model: bytes, device: Device, providers: Providers, size: int | None = None
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # cores are shared out between workers, not within one small batch
    options.log_severity_level = 3
    if size:  # folds the arithmetic on shapes away, which would run on the CPU and so prevent a capture
        options.add_free_dimension_override_by_name("batch", size)
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    # Without a GPU, ONNX Runtime quietly hands back a CPU session.
    if session.get_providers()[0] != _PROVIDERS[device]:
        raise DeviceUnavailableError(device)
    return session
