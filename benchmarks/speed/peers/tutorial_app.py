"""The service as a tutorial would write it, and an empty route to show what FastAPI itself costs."""

import json
import os
from typing import Any

import redis
from fastapi import FastAPI
from peer_graph import PeerGraph
from pydantic import BaseModel

app, graph = FastAPI(), PeerGraph()
store: Any = redis.Redis.from_url(os.environ["PEER_REDIS"])


class Observation(BaseModel):
    series_id: str
    timestamp: int
    value: float


@app.get("/empty")
async def empty() -> None:
    pass


@app.post("/observations")
def observe(observation: Observation, forecast: bool = False) -> list[Any]:
    store.rpush(observation.series_id, observation.model_dump_json(exclude={"series_id"}))
    store.ltrim(observation.series_id, -500, -1)
    if not forecast:
        return []
    points = [json.loads(point) for point in store.lrange(observation.series_id, 0, -1)]
    return list(graph([[point["value"] for point in points]], [points[-1]["timestamp"] // 3600]).tolist())
