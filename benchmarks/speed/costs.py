"""What Rollcast itself costs: the sweep, memory, the log, start-up, and the graph beside PyTorch."""

import asyncio
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import orjson
import uvloop

from benchmarks.speed.fleet import Fleet
from benchmarks.speed.own_side import STORES, filled_store, own_side
from benchmarks.speed.results import alternate, ratio, report
from benchmarks.speed.serving import OURS, SERIES
from benchmarks.speed.traffic import send_all
from harness.servers import Rollcast
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Inputs, Windows
from rollcast_core.table import Series, make_points
from rollcast_core.time.clock import SECOND
from rollcast_service.app import tune_garbage_collection
from rollcast_service.engine.registry import Registry
from rollcast_service.ingest.validation import ObservationBatch
from rollcast_service.metrics import Metrics
from rollcast_service.service import start_service
from rollcast_service.settings import Settings


class Costs:
    def __init__(self, folder: Path, bundle: Path, rounds: int) -> None:
        self._folder, self._bundle, self._rounds = folder, bundle, rounds

    def sweep(self) -> None:
        with ExitStack() as stack:
            sides = {store: stack.enter_context(self._sweeper(store, Fleet(SERIES))) for store in STORES}
            sides["jittered and gappy"] = stack.enter_context(self._sweeper(OURS, Fleet(SERIES, 20, 0.02)))
            sides["no scoring"] = stack.enter_context(self._sweeper(OURS, Fleet(SERIES), scoring=False))
            sides["bare ONNX Runtime"] = partial(self._micros_in_graph, 64)
            figures = alternate(title := "Sweep by one worker, µs a series", sides, self._rounds + 4)
        bare = median(figures["bare ONNX Runtime"])
        report(
            title,
            figures,
            *(f"{name}: {median(figures[name]) - bare:.1f} over the graph" for name in (OURS, "jittered and gappy")),
            f"scoring costs {1 - ratio(figures, 'no scoring', [OURS]):.0%} of the rate",
        )

    def scale(self) -> None:
        with ExitStack() as stack:
            sizes = (10_000, 200_000)
            sides = {f"{size:,}:": stack.enter_context(self._sweeper(OURS, Fleet(size), True)) for size in sizes}
            figures = alternate(title := "Write and sweep by fleet size, µs a series", sides, self._rounds)
        report(title, figures, f"{ratio(figures, '200,000:', ['10,000:']) - 1:+.0%}")

    def memory(self) -> None:
        """At steady state: over two horizons, after one in which every series has been scored and ranked."""
        with own_side(self._folder / "memory", self._bundle, "Redis, fsync always", Fleet(SERIES)) as side:
            assert side.redis
            info: dict[str, int] = {}
            for turns in (24, 48):
                logged = info.get("aof_current_size", 0)
                for _ in range(turns):
                    send_all(side.server.port, side.writes(500, True), 4)
                side.wait_until_idle()
                info = side.redis.client.info()
            figures = {
                "Redis, bytes a series": info["used_memory"] / SERIES,
                "log, bytes a point": (info["aof_current_size"] - logged) / turns / SERIES,
                "worker, MB": side.server.workers[0].memory_info().rss / 1e6,
            }
        report("Memory", {name: [figure] for name, figure in figures.items()})

    def start(self) -> None:
        def until_ready() -> float:
            started = time.perf_counter()
            with Rollcast(self._folder / "start", self._bundle):
                return time.perf_counter() - started

        def until_help() -> float:
            command = [sys.executable, "-m", "rollcast", "--help"]
            return timeit.timeit(partial(subprocess.run, command, check=True, capture_output=True), number=1)

        report("Start, s", alternate("Start", {"ready": until_ready, "--help": until_help}, self._rounds + 2))

    def graph(self) -> None:
        import torch

        from rollcast_training.checkpoint import Checkpoint
        from rollcast_training.data.batches import TorchPredictor

        torch.set_num_threads(1)
        trained = Checkpoint.load(self._bundle.with_name("run")).trained
        assert trained
        sides = {
            "PyTorch": partial(_micros_per_window, TorchPredictor(trained.network), self._inputs(1)),
            "ONNX Runtime": partial(self._micros_in_graph, 1),
        }
        figures = alternate(title := f"One window in {open_bundle(self._bundle).precision}, µs", sides, self._rounds)
        report(title, figures, f"{ratio(figures, 'PyTorch', ['ONNX Runtime']):.1f} x PyTorch")

    @contextmanager
    def _sweeper(
        self, store: str, fleet: Fleet, with_writes: bool = False, scoring: bool = True
    ) -> Iterator[Callable[[], float]]:
        """In this process, since over HTTP there is no telling when a sweep starts."""
        folder = self._folder / f"sweep-{time.time_ns()}"
        with (
            filled_store(folder, store, fleet) as (setting, _),
            asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        ):
            settings = Settings(path=self._bundle, batch_interval=86_400, scoring=scoring, **setting)
            stack = AsyncExitStack()
            service = runner.run(start_service(settings, Registry(settings), Metrics(), stack))

            async def write_and_sweep() -> float:
                bodies, started = fleet.next_points(2000), time.perf_counter()
                for body in bodies:
                    await service.scheduler.write(ObservationBatch(orjson.loads(body), service.registry.models))
                started = started if with_writes else time.perf_counter()
                await service.sweep()
                return (time.perf_counter() - started) / fleet.size * 1e6

            try:
                runner.run(service.sweep())
                runner.run(write_and_sweep())
                tune_garbage_collection()
                yield lambda: runner.run(write_and_sweep())
            finally:
                runner.run(stack.aclose())

    def _inputs(self, size: int) -> Inputs:
        spec, (_, times, values) = open_bundle(self._bundle).manifest.spec, next(Fleet(size).histories())
        return Windows(Frames.from_series(list(map(Series, make_points(times * SECOND, values))), spec), spec).inputs

    def _micros_in_graph(self, size: int) -> float:
        graph = open_bundle(self._bundle).forecaster.network
        assert graph
        return _micros_per_window(graph, self._inputs(size))


def _micros_per_window(predictor: Callable[[Inputs], object], inputs: Inputs) -> float:
    calls, seconds = timeit.Timer(partial(predictor, inputs)).autorange()
    return seconds / calls / len(inputs.history) * 1e6
