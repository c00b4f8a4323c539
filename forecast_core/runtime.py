"""Runs an ONNX graph. The only module that loads ONNX Runtime."""

import os
from typing import Literal

from forecast_core.arrays import Floats32
from forecast_core.errors import RollcastError
from forecast_core.windows import Inputs

# Read once, as the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

Device = Literal["cpu", "cuda", "tensorrt"]

_PROVIDERS: dict[Device, list[str]] = {
    "cpu": ["CPUExecutionProvider"],
    "cuda": ["CUDAExecutionProvider", "CPUExecutionProvider"],
    "tensorrt": ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"],
}
# TF32 would break FP32 parity.
_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}


class DeviceUnavailableError(RollcastError):
    def __init__(self, device: Device) -> None:
        super().__init__(
            f"device {device} is not available: it takes an NVIDIA GPU and onnxruntime-gpu in place of "
            "onnxruntime (`make gpu`); otherwise use --device cpu"
        )


def is_installed(device: Device) -> bool:
    return _PROVIDERS[device][0] in onnxruntime.get_available_providers()


class Graph:
    """A `Predictor`."""

    def __init__(self, model: bytes, device: Device = "cpu") -> None:
        if not is_installed(device):
            raise DeviceUnavailableError(device)
        if device != "cpu":
            onnxruntime.preload_dlls()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # cores are shared out between workers, not within one small batch
        options.log_severity_level = 3
        providers = [(name, _PROVIDER_OPTIONS.get(name, {})) for name in _PROVIDERS[device]]
        self._session = onnxruntime.InferenceSession(model, options, providers)
        # Without a GPU, ONNX Runtime quietly hands back a CPU session.
        if self._session.get_providers()[0] != _PROVIDERS[device][0]:
            raise DeviceUnavailableError(device)
        self._session.disable_fallback()
        self._input_names = [node.name for node in self._session.get_inputs()]

    def __call__(self, inputs: Inputs) -> Floats32:
        output: Floats32 = self._session.run(None, {name: getattr(inputs, name) for name in self._input_names})[0]
        return output
