"""The figures in docs/networks.md: `OMP_NUM_THREADS=1 python -m benchmarks.networks [SECTION ...] [--model NAME]`.

Each run gets the same CPU time, so a busy machine makes the benchmark slower but no less fair.
"""

import time
import timeit
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np

from harness.servers import Rollcast
from rollcast.readers import ParsedFile, read_file
from rollcast_core.bundle.runtime import Graph
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.windows import Windows
from rollcast_core.table import SeriesTable
from rollcast_export.conversion import serialise, to_fp32
from rollcast_export.export import export
from rollcast_training.checkpoint import Checkpoint
from rollcast_training.config import TrainConfig
from rollcast_training.data.panel import Panel, label_text
from rollcast_training.data.splits import whole
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.evaluation.scores import Scores, evaluate
from rollcast_training.fit.training import TrainingResult, train
from rollcast_training.networks import NETWORKS

DATA = Path(__file__).parents[2] / "shared" / "data"
SCORED_WINDOWS = 3000
# The presets are meant for 50 epochs. In a minute on one thread, small batches and a higher rate go further.
SHORT_RUN = {"batch_size": 32, "learning_rate": 1e-3, "validation_windows": 128}


@dataclass(frozen=True)
class TimedRun:
    run: TrainingResult
    seconds: float

    def test_scores(self, most: int = SCORED_WINDOWS) -> Scores:
        scores = evaluate(self.run.parts.test, self.run.predictor, most)
        assert isinstance(scores, Scores)
        return scores

    def speeds(self) -> list[str]:
        """Seconds of training, windows learned a second, and windows a second of the FP32 graph at batch 64."""
        checkpoint, last = self.run.checkpoint, self.run.history.validations[-1]
        assert checkpoint.trained
        inputs = Windows(checkpoint.trained.train_sample.frames, checkpoint.spec).inputs.take(slice(64))
        graph = Graph(serialise(to_fp32(checkpoint.trained.network, inputs.take(slice(3)))))
        batch_seconds = min(timeit.repeat(lambda: graph(inputs), timer=time.process_time, repeat=8, number=1))
        learned = last.step * checkpoint.config.fit.batch_size / last.seconds
        return [f"{figure:,.0f}" for figure in (self.seconds, learned, 64 / batch_seconds)]


@dataclass(frozen=True)
class Problem:
    file: str
    options: FileOptions
    seconds: float
    settings: dict[str, Any] = field(default_factory=dict)

    def train(self, model: str, seconds: float | None = None, **changes: Any) -> TimedRun:
        # A refit would take half the budget, and learn from the part that is scored.
        fit = {"time_budget_seconds": seconds or self.seconds, "pace": "clock", "refit": False}
        if model != "auto":
            fit |= SHORT_RUN | {"validations": 5}
        config = TrainConfig(model=model, fit=fit).with_overrides(self.settings).with_overrides(changes)
        reading = read(self.file, self.options, config.task == "classify")
        started = time.process_time()
        with mock.patch("rollcast_training.fit.loop.monotonic", time.process_time):
            return TimedRun(train(reading.table, reading.options, config), time.process_time() - started)

    @property
    def name(self) -> str:
        return self.file.partition(".")[0].partition("/")[0]


OIL = Problem("ETTh2.csv.gz", FileOptions(target=("OT",)), 60, {"horizon": 24, "context": 96})
VICTORIA = Problem(
    "vic_elec.csv.gz",
    FileOptions(time=("Time",), target=("Demand",), known=("Temperature", "Holiday"), timezone="Australia/Melbourne"),
    40,
    {"horizon": 48},
)
CLIENTS = Problem(
    "electricity_10_clients_long.csv.gz",
    FileOptions(target=("usage",), series=("customer_id",)),
    40,
    {"horizon": 24, "features": {"scaling": "window"}},
)
WIND = Problem(
    "wind_turbine_scada.csv.gz",
    FileOptions(target=("LV ActivePower (kW)",), feature=("Wind Speed (m/s)",)),
    40,
    {"horizon": 24, "context": 96},
)
OCCUPANCY = Problem(
    "occupancy/train.csv",
    FileOptions(target=("Occupancy",), feature=("Temperature", "Humidity", "Light", "CO2", "HumidityRatio")),
    40,
    {"task": "classify", "context": 32, "features": {"calendar": False}},
)
ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "lstm-transformer": ("lstm-transformer", {}),
    "lstm-transformer, no gated fusion": ("lstm-transformer", {"network": {"gated_fusion": False}}),
    "lstm-transformer, MSE loss": ("lstm-transformer", {"fit": {"loss": "mse"}}),
    "transformer-bigru": ("transformer-bigru", {}),
    "transformer-bigru, no BiGRU": ("transformer-bigru", {"network": {"bigru": False}}),
}


@cache
def read(file: str, options: FileOptions, labels: bool) -> ParsedFile:
    return read_file(DATA / file, options, text_target=labels)


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def forecasts(problem: Problem, models: list[str]) -> None:
    for model in models:
        timed = problem.train(model)
        test = timed.test_scores()
        show(problem.name, model, f"{test.mae:.4g}", f"{test.mape:.1f}%", f"{test.coverage:.0%}", *timed.speeds())
    show(problem.name, "seasonal naive", f"{test.seasonal_naive.mae:.4g}", f"{test.seasonal_naive.mape:.1f}%")


def occupancy(models: list[str]) -> None:
    tests = [read(f"occupancy/test{number}.csv", OCCUPANCY.options, True).table for number in (1, 2)]

    def accuracy(timed: TimedRun) -> str:
        spec, predictor = timed.run.checkpoint.spec, timed.run.predictor
        backtests = [Backtest.of(whole(Panel.build(table, spec)), predictor) for table in tests]
        return f"{np.concatenate([one.point == one.actual for one in backtests]).mean():.3f}"

    for model in models:
        timed = OCCUPANCY.train(model)
        show(OCCUPANCY.name, model, accuracy(timed), "", "", *timed.speeds())
        if model == "auto":
            show(OCCUPANCY.name, "auto, over HTTP", f"{fmean(hits_over_http(timed.run.checkpoint, tests)):.3f}")
            others = [accuracy(OCCUPANCY.train(model, seed=seed)) for seed in range(1, 5)]
            show(OCCUPANCY.name, "auto, seeds 1 to 4", ", ".join(others))

    def light_and_label(*tables: Any) -> Any:
        series = [one for table in tables for one in table.series.values()]
        return np.hstack([(one.features["Light"]["value"], one.target["value"]) for one in series])

    light, label = light_and_label(read(OCCUPANCY.file, OCCUPANCY.options, True).table)
    threshold = max(np.unique(light), key=lambda level: ((light > level) == label).mean())
    light, label = light_and_label(*tests)
    show(OCCUPANCY.name, f"Light > {threshold:.0f}", f"{((light > threshold) == label).mean():.3f}")


def hits_over_http(checkpoint: Checkpoint, tables: list[SeriesTable]) -> Iterator[bool]:
    """Sends the sensors row by row, never the label, and checks the label in each reply."""
    with TemporaryDirectory() as folder:
        export(checkpoint, bundle := Path(folder) / "bundle")
        with Rollcast(Path(folder) / "service", bundle) as service:
            for number, series in enumerate(one for table in tables for one in table.series.values()):
                for row, (micros, label) in enumerate(series.target.tolist()):
                    sensors = {name: points["value"][row] for name, points in series.features.items()}
                    point = {"series_id": f"room-{number}", "timestamp": micros // 10**6, "features": sensors}
                    reply = service.http.post("/observations?forecast=true", json=point).raise_for_status().json()
                    yield reply["forecasts"][0]["forecast"]["label"] == [label_text(label)]


def ablations() -> None:
    for name, (model, changes) in ABLATIONS.items():
        runs = [OIL.train(model, 25, seed=seed, **changes) for seed in range(3)]
        errors = [timed.test_scores(1000).mae or 0 for timed in runs]
        show(f"{OIL.name}, 3 seeds", name, f"{fmean(errors):.2f} ± {stdev(errors):.2f}", "", "", *runs[0].speeds())


def main() -> None:
    models: list[str]
    sections: dict[str, Callable[[], None]] = {
        "oil": lambda: forecasts(OIL, models),
        "occupancy": lambda: occupancy(models),
        "victoria": lambda: forecasts(VICTORIA, models),
        "clients": lambda: forecasts(CLIENTS, models),
        "clients-longer": lambda: forecasts(replace(CLIENTS, seconds=160), ["transformer"]),
        "wind": lambda: forecasts(WIND, models),
        "ablations": ablations,
    }
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--model", action="append", choices=NETWORKS)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(sections):
        parser.error(f"there is no section {unknown.pop()}")
    models = args.model or list(NETWORKS)
    show("Data", "Model", "MAE or accuracy", "MAPE", "In 80% band", "Seconds", "Learned/s", "Served/s")
    for name in args.sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
