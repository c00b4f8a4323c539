"""Made-up series, as points and as observations, and small models of them."""

from datetime import UTC, datetime
from urllib.parse import quote

import numpy as np

from rollcast_core.file_options import FileOptions
from rollcast_core.table import SeriesTable, make_points
from rollcast_core.time.steps import Step

HOUR = 3600
START = int(datetime(2025, 1, 6, tzinfo=UTC).timestamp())
"""A Monday's midnight, in epoch seconds."""


def daily_wave(count, *, first=0, noise=0.3, seed=0, period=24):
    steps = first + np.arange(count)
    return 50 + 10 * np.sin(2 * np.pi * steps / period) + np.random.default_rng(seed).normal(0, noise, count)


def hourly(values, *, start=START, step=HOUR):
    return make_points((start + step * np.arange(len(values))) * 1_000_000, values)


def observations(series_id, values, *, start=START, step=HOUR):
    return [
        {"series_id": series_id, "timestamp": start + step * number, "value": float(value)}
        for number, value in enumerate(values)
    ]


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def push(service, points, **query):
    reply = service.http.post("/observations", json=points, params=query)
    assert reply.status_code == 200, reply.text
    return reply.json()


def get(service, route, series_id, **query):
    reply = service.http.get(f"/{route}/{quote(series_id, safe='')}", params=query)
    assert reply.status_code == 200, reply.text
    return reply.json()


def make_bundle(folder, series, *, step="1h", options=None, categories=None, **config):
    from rollcast_export.export import export
    from rollcast_training.config import TrainConfig
    from rollcast_training.fit.training import train

    table = SeriesTable(series, Step.parse(step), categories or {})
    settings = TrainConfig.model_validate({"horizon": 24, "fit": {"max_steps": 100, "validations": 2}} | config)
    export(train(table, options or FileOptions(target=("value",)), settings).checkpoint, folder)
    return folder
