"""The least that a peer must do around the graph: scale each window, add the calendar, and scale back."""

import os
from typing import Any

import numpy as np
import onnxruntime

_BAND = [3, 1, 5]  # the median, p10 and p90


class PeerGraph:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(os.environ["PEER_GRAPH"], options)
        self._names = [node.name for node in self._session.get_inputs()]
        self._calendars = np.load(os.environ["PEER_CALENDARS"])

    def __call__(self, windows: Any, hours: Any) -> Any:
        """[B, context] readings and their [B] last hours, to [B, 3, horizon], in batches that fit the CPU's cache."""
        windows, hours = np.asarray(windows, np.float32), np.asarray(hours)
        return np.concatenate(
            [self._run(windows[at : at + 64], hours[at : at + 64]) for at in range(0, len(hours), 64)]
        )

    def replies(self, requests: list[Any]) -> list[Any]:
        """Each request holds `windows` and `hours`."""
        windows = [window for request in requests for window in request["windows"]]
        bands = self(windows, [hour for request in requests for hour in request["hours"]])
        ends = np.cumsum([len(request["hours"]) for request in requests]).tolist()
        return [bands[end - len(request["hours"]) : end] for request, end in zip(requests, ends, strict=True)]

    def _run(self, windows: Any, hours: Any) -> Any:
        level = windows[:, -24:].mean(axis=1, keepdims=True)
        centred = windows - level
        scale = np.sqrt(np.einsum("ij,ij->i", centred, centred) / centred.shape[1])[:, None]
        inputs = {
            "history": (centred / scale)[:, None],
            "coverage": np.ones_like(level),
            "calendar": self._calendars[hours % len(self._calendars)],
        }
        [output] = self._session.run(None, {name: inputs[name] for name in self._names})
        return np.ascontiguousarray(output[:, 0, _BAND]) * scale[:, None] + level[:, None]
