"""For the Python backend, which is the only one in the server's wheel."""

from typing import Any

import numpy as np
import triton_python_backend_utils as backend
from peer_graph import PeerGraph


class TritonPythonModel:
    def initialize(self, _: Any) -> None:
        self._graph = PeerGraph()

    def execute(self, requests: list[Any]) -> list[Any]:
        windows, hours = (
            [backend.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name in ("windows", "hours")
        )
        bands = self._graph(np.concatenate(windows), np.concatenate(hours)[:, 0])
        parts = np.split(bands, np.cumsum([len(part) for part in hours[:-1]], dtype=int))
        return [backend.InferenceResponse([backend.Tensor("bands", part)]) for part in parts]
