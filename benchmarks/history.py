"""What the history gains and costs: `python -m benchmarks.history [MODEL]`. It takes redis-server, and minutes."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import orjson

from harness.servers import FSYNC_ALWAYS, RedisServer, Rollcast
from rollcast_core.arrays import Floats, Ints
from rollcast_core.forecast.any_step import AnyStepForecaster
from rollcast_core.forecast.builtin import builtin_network
from rollcast_core.forecast.results import Forecasts, timeline
from rollcast_core.forecast.stored import as_stored
from rollcast_core.history.folding import fold
from rollcast_core.series_options import SeriesOptions
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_core.table import Points, Series, make_points
from rollcast_core.time.clock import DAY, HOUR, SECOND, WEEK
from rollcast_core.time.steps import Step

_MONDAY = 20_094 * DAY
_STEPS = [Step.parse(text) for text in ("15s", "1min", "5min", "15min")]
_ORIGINS = 28
_FLEET = 200
_MODELS = {"builtin": builtin_network, "baseline": None}


def _wave(times: Ints) -> Floats:
    weekend = np.where((times // DAY + 3) % 7 >= 5, 0.5, 1)
    wave: Floats = (100 + 60 * np.sin(2 * np.pi * (times - 9 * HOUR) / DAY)) * weekend
    return wave


def _wandering(times: Ints, rng: np.random.Generator) -> Floats:
    """Noise that lasts about an hour."""
    hours = np.arange(times[0], times[-1] + HOUR, HOUR)
    return np.interp(times, hours, rng.normal(size=len(hours)))


def _office(times: Ints) -> Floats:
    hour = times % DAY / HOUR
    return 20.0 + 80 * ((hour >= 9) & (hour < 17.5) & ((times // DAY + 3) % 7 < 5))


_PATTERNS: dict[str, Callable[[Ints, np.random.Generator], Floats]] = {
    "Noisy": lambda times, rng: _wave(times) + rng.normal(0, 5, len(times)),
    "Almost no noise": lambda times, rng: _wave(times) + rng.normal(0, 0.7, len(times)),
    "Wandering": lambda times, rng: _wave(times) * (1 + 0.08 * _wandering(times, rng)) + rng.normal(0, 2, len(times)),
    "Office hours": lambda times, rng: _office(times) + rng.normal(0, 4, len(times)),
    "Small counts": lambda times, rng: rng.poisson(_wave(times) / 30).astype(np.float64),
}


def _feed(pattern: str, step: Step, span: int) -> Points:
    times = _MONDAY + np.arange(0, span, step.duration)
    return make_points(times, _PATTERNS[pattern](times, np.random.default_rng(2027)))


def against_last_week(points: Points, step: Step, horizon: str, model: str) -> float:
    """A model's MAE over that of the same time last week, from origins spread over the fourth week."""
    forecaster, errors = AnyStepForecaster(_MODELS[model], SeriesOptions(horizon=horizon)), np.zeros(2)
    for origin in np.linspace(3 * WEEK, 4 * WEEK, _ORIGINS + 2)[1:-1]:
        known = Series(points[: int(origin // step.duration)])
        [(_, found)] = forecaster.forecast([as_stored(known, forecaster.at(step).spec, DEFAULT_BUFFER)])
        assert isinstance(found, Forecasts)
        starts = timeline(found.leads, "UTC", found.origins.item())[1:].view(np.int64)
        at = points["time"].searchsorted(starts)[:, None] + np.arange(found.leads.step.duration // step.duration)
        actual, last_week = (points["value"][at - back].mean(axis=1) for back in (0, WEEK // step.duration))
        errors += np.abs(actual - found.bands[0, 0, 1]).mean(), np.abs(actual - last_week).mean()
    return float(errors[0] / errors[1])


def accuracy(model: str) -> None:
    print(f"| Pattern | {' | '.join(map(str, _STEPS))} |\n|---|{'--:|' * len(_STEPS)}")
    for pattern in _PATTERNS:
        feeds = [(_feed(pattern, step, 4 * WEEK + 2 * DAY), step) for step in _STEPS]
        cells = [" / ".join(f"{against_last_week(*feed, span, model):.2f}" for span in ("4h", "24h")) for feed in feeds]
        print(f"| {pattern} | {' | '.join(cells)} |", flush=True)


def costs(folder: Path, model: str) -> None:
    """By one worker, on Redis with fsync always. Each series has a month of history."""
    (routes := folder / "routes.toml").write_text(f'"*" = "{model}"')
    print(
        "\n| Step | Points/s | With a forecast each | A fold, ms | `?horizon=24h`, ms | `/history`, ms |\n|---|"
        + "--:|" * 5
    )
    for step in (*_STEPS[1:], Step.parse("1h")):
        with (
            RedisServer(folder / str(step), *FSYNC_ALWAYS) as redis,
            Rollcast(folder, "--redis", redis.url, "--routes", routes, "--batch-interval", 86_400) as service,
        ):
            print(f"| {step} | {' | '.join(f'{figure:,.1f}' for figure in _measure(service, step))} |", flush=True)


def _measure(service: Rollcast, step: Step) -> list[float]:
    points = _feed("Noisy", step, 50 * DAY)
    first = 30 * DAY // step.duration

    def send(ids: range, some: Points, path: str = "/observations") -> None:
        rows = [
            {"series_id": f"s{number}", "timestamp": instant // SECOND, "value": value}
            for number in ids
            for instant, value in some.tolist()
        ]
        service.http.post(path, content=orjson.dumps(rows)).raise_for_status()

    def rate(turns: range, path: str) -> float:
        started = time.perf_counter()
        for turn in turns:
            send(range(_FLEET), points[turn : turn + 1], path)
        return len(turns) * _FLEET / (time.perf_counter() - started)

    def milliseconds(call: Callable[[], object]) -> float:
        def once() -> float:
            started = time.perf_counter()
            call()
            return 1000 * (time.perf_counter() - started)

        return median(once() for _ in range(15))

    for number in range(_FLEET):
        send(range(number, number + 1), points[:first])
    times = points["time"]
    history = fold(b"", points[: first - 600], times[first - 600 : first - 100], "UTC").history
    return [
        rate(range(first, first + 280), "/observations"),  # long enough for each series to fold twice or more
        rate(range(first + 280, first + 290), "/observations?forecast=true"),
        milliseconds(lambda: fold(history, points[first - 600 : first - 500], times[first - 500 : first], "UTC")),
        milliseconds(lambda: service.http.get("/forecast/s0?horizon=24h&quantiles=0.2").raise_for_status()),
        milliseconds(lambda: service.http.get("/history/s0").raise_for_status()),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=_MODELS, default="builtin")
    chosen = parser.parse_args().model
    accuracy(chosen)
    with tempfile.TemporaryDirectory() as temporary:
        costs(Path(temporary), chosen)
