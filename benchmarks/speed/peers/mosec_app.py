from typing import Any

import orjson
from mosec import Server, Worker
from peer_graph import PeerGraph


class Forecaster(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._graph = PeerGraph()

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)

    def forward(self, data: list[Any]) -> list[Any]:
        return self._graph.replies(data)

    def serialize(self, data: Any) -> bytes:
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    server = Server()
    server.append_worker(Forecaster, num=2, max_batch_size=64, max_wait_time=1)
    server.run()
