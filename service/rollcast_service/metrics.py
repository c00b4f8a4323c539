"""What the service tells Prometheus about itself. No label holds a series id."""

import os
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 63, 64, 256)
REJECTION_REASONS = ("invalid", "timestamp", "future", "limit")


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
        requests = histogram("request_seconds", "Request latency", _SECONDS, "method", "route", "status")
        self._request = cache(requests.labels)
        self.latencies: defaultdict[tuple[str, str, int], list[float]] = defaultdict(list)
        """By method, route and status, until `flush`, which keeps the histogram's work out of each request."""
        self.stage = cache(histogram("stage_seconds", "Time a batch spends in a stage", _SECONDS, "stage").labels)
        self.batch_size = cache(histogram("batch_size", "Series in a batch", _BATCH_SIZES, "source").labels)
        self.forecasts = cache(counter("forecasts", "Forecasts computed", "model", "method").labels)
        self.accepted = counter("points_accepted", "Observations stored")
        self.too_old = counter("points_too_old", "Observations that the history could not take")
        self.rejected = cache(counter("points_rejected", "Observations refused", "reason").labels)
        for reason in REJECTION_REASONS:
            self.rejected(reason)
        self.queue_depth = gauge("queue_depth", "Most requests in progress in one worker, over the last second")
        self.peak_requests = 0
        """In progress at once, since `queue_depth` was last set."""
        self.sweep_lag = gauge("sweep_lag_seconds", "How far the sweep is behind its interval")
        self.series = gauge("series", "Series in the store")
        self.store_up = gauge("store_up", "Whether the store takes writes")
        self.model = gauge("model_info", "1 for a model in use", "model", "version", "device", "precision")
        gauge("start_time_seconds", "When the newest worker started").set(time.time())
        self.refused_models = gauge("refused_models", "Bundles or routes on disk that could not be loaded")

        scores = (  # in the order of `ScoreUpdate.added`
            counter("scored_steps", "Forecast steps scored against actuals", "model"),
            counter("in_band_steps", "Scored steps whose actual lay from p10 to p90", "model"),
            counter("absolute_error", "Error of the scored steps, each in its series' usual change", "model"),
            counter("naive_absolute_error", "The same for seasonal naive", "model"),
            counter("anomalies", "Points far outside their band", "model"),
        )
        self.scores = cache(lambda model: [total.labels(model) for total in scores])

    def flush(self) -> None:
        while self.latencies:
            labels, latencies = self.latencies.popitem()
            observe = self._request(*labels).observe
            for seconds in latencies:
                observe(seconds)

    def render(self) -> bytes:
        self.flush()
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if not folder:
            return generate_latest(self._registry)
        # A dead worker is replaced without telling prometheus-client, whose gauges would live on.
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
