"""What the service tells Prometheus about itself. No label holds a series id."""

import asyncio
import os
import time
from bisect import bisect_right
from collections.abc import Callable
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 63, 64, 256)
REJECTION_REASONS = ("invalid", "timestamp", "future", "limit")


class _BusyHistogram(Histogram):
    def observer(self) -> Callable[[float], None]:
        """Adds up the observations of one turn of the event loop: with several workers each write is costly."""
        amounts: list[float] = []

        def flush() -> None:
            amounts.sort()
            self._sum.inc(sum(amounts))
            counted = 0
            for bound, bucket in zip(self._upper_bounds, self._buckets, strict=True):
                if (within := bisect_right(amounts, bound)) > counted:
                    bucket.inc(within - counted)
                    counted = within
            amounts.clear()

        def observe(amount: float) -> None:
            if not amounts:
                asyncio.get_running_loop().call_soon(flush)
            amounts.append(amount)

        return observe


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "rollcast", registry=self._registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "rollcast", registry=self._registry, multiprocess_mode="livemax")

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "rollcast", registry=self._registry, buckets=buckets)

        # Cached, because looking a label set up costs more than the observation.
        labels = "method", "route", "status"
        requests = _BusyHistogram(
            "request_seconds", "Request latency", labels, "rollcast", registry=self._registry, buckets=_SECONDS
        )
        self.request = cache(lambda *labels: requests.labels(*labels).observer())
        self.stage = cache(histogram("stage_seconds", "Time a batch spends in a stage", _SECONDS, "stage").labels)
        self.batch_size = cache(histogram("batch_size", "Series in a batch", _BATCH_SIZES, "source").labels)
        self.forecasts = cache(counter("forecasts", "Forecasts computed", "model", "method").labels)
        self.accepted = counter("points_accepted", "Observations stored")
        self.rejected = cache(counter("points_rejected", "Observations refused", "reason").labels)
        for reason in REJECTION_REASONS:
            self.rejected(reason)
        self.queue_depth = gauge("queue_depth", "Most requests in progress in one worker, over the last second")
        self.sweep_lag = gauge("sweep_lag_seconds", "How far the sweep is behind its interval")
        self.series = gauge("series", "Series in the store")
        self.store_up = gauge("store_up", "Whether the store takes writes")
        self.model = gauge("model_info", "1 for a model in use", "model", "version", "device", "precision")
        gauge("start_time_seconds", "When the newest worker started").set(time.time())
        self.refused_models = gauge("refused_models", "Bundles or routes on disk that could not be loaded")

        scores = (  # in the order of `scorecards.Update.added`
            counter("scored_steps", "Forecast steps scored against actuals", "model"),
            counter("in_band_steps", "Scored steps whose actual lay from p10 to p90", "model"),
            counter("absolute_error", "Absolute error of the scored steps", "model"),
            counter("naive_absolute_error", "The same for seasonal naive", "model"),
            counter("anomalies", "Points far outside their band", "model"),
        )
        self.scores = cache(lambda model: [total.labels(model) for total in scores])

    def render(self) -> bytes:
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if not folder:
            return generate_latest(self._registry)
        # uvicorn replaces a dead worker without telling prometheus-client, whose gauges would live on.
        for pid in {int(path.stem.rpartition("_")[2]) for path in Path(folder).glob("gauge_live*.db")}:
            if not _is_running(pid):
                multiprocess.mark_process_dead(pid)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)
        return generate_latest(registry)


def _is_running(pid: int) -> bool:
    if os.name == "nt":
        return True  # there, signal 0 is Ctrl-C
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
