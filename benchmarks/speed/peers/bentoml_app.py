from typing import Any

import bentoml
from peer_graph import PeerGraph


@bentoml.service(workers=2, logging={"access": {"enabled": False}})
class Forecaster:
    def __init__(self) -> None:
        self._graph = PeerGraph()

    @bentoml.api(batchable=True, max_batch_size=64, max_latency_ms=10_000)
    def forecast(self, requests: list[dict[str, Any]]) -> list[list[Any]]:
        return [bands.tolist() for bands in self._graph.replies(requests)]
