"""The figures in docs/networks.md: `OMP_NUM_THREADS=1 python -m benchmarks.networks [SECTION ...] [--model NAME]`.

Each run gets the same CPU time, so a busy machine makes the benchmark slower but no less fair.
"""

import time
from argparse import ArgumentParser
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest import mock

import numpy as np

from forecast_core.file_options import FileOptions
from model_training.backtest import Backtest
from model_training.config import TrainConfig
from model_training.evaluation import Scores, evaluate
from model_training.networks import NETWORKS
from model_training.panel import Panel
from model_training.splits import Part, whole
from model_training.training import Run, train
from rollcast.reading import Reading, read_file

DATA = Path(__file__).parents[2] / "shared" / "data"
SCORED_WINDOWS = 3000
# The presets are meant for 50 epochs. In a minute on one thread, small batches and a higher rate go further.
SHORT_RUN = {"batch_size": 32, "learning_rate": 1e-3, "validation_windows": 128}


@dataclass(frozen=True)
class Problem:
    file: str
    options: FileOptions
    seconds: float
    settings: dict[str, Any] = field(default_factory=dict)

    def train(self, model: str, seconds: float | None = None, **changes: Any) -> Run:
        fit = {"time_budget_seconds": seconds or self.seconds, "pace": "clock"}
        if model != "auto":
            fit |= SHORT_RUN | {"validations": 5}
        config = TrainConfig(model=model, fit=fit).under(self.settings).under(changes)
        reading = read(self.file, self.options, config.task == "classify")
        with mock.patch("model_training.loop.monotonic", time.process_time):
            return train(reading.table, reading.options, config)


OIL = Problem("ETTh2.csv.gz", FileOptions(target=("OT",)), 60, {"horizon": 24, "context": 96})
VICTORIA = Problem(
    "vic_elec.csv.gz",
    FileOptions(time=("Time",), target=("Demand",), known=("Temperature", "Holiday"), timezone="Australia/Melbourne"),
    40,
    {"horizon": 48},
)
CLIENTS = Problem(
    "electricity_10_clients_long.csv.gz",
    FileOptions(target=("usage",), series="customer_id"),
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
    15,
    {"task": "classify", "context": 32, "features": {"calendar": False}, "fit": {"covariate_drift": 0.6}},
)
ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "lstm-transformer": ("lstm-transformer", {}),
    "without gated fusion": ("lstm-transformer", {"network": {"gated_fusion": False}}),
    "with MSE in place of the three-scale loss": ("lstm-transformer", {"fit": {"loss": "mse"}}),
    "transformer-bigru": ("transformer-bigru", {}),
    "without the BiGRU branch": ("transformer-bigru", {"network": {"bigru": False}}),
}


@cache
def read(file: str, options: FileOptions, labels: bool) -> Reading:
    return read_file(DATA / file, options, text_target=labels)


def scored(run: Run, part: Part, most: int = SCORED_WINDOWS) -> Scores:
    scores = evaluate(part, run.predictor, most)
    assert isinstance(scores, Scores)
    return scores


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def speed(run: Run) -> tuple[str, str]:
    last = run.history.validations[-1]
    return f"{last.seconds:.0f}", f"{last.step * run.checkpoint.config.fit.batch_size / last.seconds:,.0f}"


def forecasts(problem: Problem, models: list[str]) -> None:
    show(problem.file, "MAE", "MAPE", "seasonal naive MAE", "its MAPE", "in 80% band", "seconds", "windows/s")
    for model in models:
        run = problem.train(model)
        test = scored(run, run.parts.test)
        errors = (text for one in (test, test.seasonal_naive) for text in (f"{one.mae:.4g}", f"{one.mape:.1f}%"))
        show(model, *errors, f"{test.coverage:.0%}", *speed(run))


def occupancy(models: list[str]) -> None:
    tests = [read(f"occupancy/test{number}.csv", OCCUPANCY.options, True).table for number in (1, 2)]
    show("occupancy", "accuracy", "rows", "seconds", "windows/s")
    for model in models:
        run = OCCUPANCY.train(model)
        backtests = [Backtest.of(whole(Panel.build(table, run.checkpoint.spec)), run.predictor) for table in tests]
        hits = np.concatenate([backtest.point == backtest.actual for backtest in backtests])
        show(model, f"{hits.mean():.4f}", hits.size, *speed(run))

    def light_and_label(*tables: Any) -> Any:
        series = [one for table in tables for one in table.series.values()]
        return np.hstack([(one.features["Light"]["value"], one.target["value"]) for one in series])

    light, label = light_and_label(read(OCCUPANCY.file, OCCUPANCY.options, True).table)
    threshold = max(np.unique(light), key=lambda level: ((light > level) == label).mean())
    light, label = light_and_label(*tests)
    show(f"Light > {threshold:.0f}", f"{((light > threshold) == label).mean():.4f}", len(label), "", "")


def sensor_drift() -> None:
    """Chooses `covariate_drift` on the last 30% of the training file, without a look at the test files."""
    show("covariate_drift, 3 seeds", "accuracy", "Brier score")
    for drift in (0, 0.15, 0.3, 0.6, 1.0):
        runs = [OCCUPANCY.train("auto", seed=seed, fit={"covariate_drift": drift}) for seed in range(3)]
        held_out = [Backtest.of(part, run.predictor) for run in runs for part in run.parts[1:]]
        accuracy = fmean((one.point == one.actual).mean() for one in held_out)
        show(drift, f"{accuracy:.4f}", f"{fmean(one.error() for one in held_out):.4f}")


def ablations() -> None:
    show("ETTh2, 3 seeds of 25 s", "validation MAE", "test MAE", "windows/s")
    for name, (model, changes) in ABLATIONS.items():
        runs = [OIL.train(model, 25, seed=seed, **changes) for seed in range(3)]
        by_part = zip(*([scored(run, part, 600).mae for part in run.parts[1:]] for run in runs), strict=True)
        show(name, *(f"{fmean(errors):.2f} ± {stdev(errors):.2f}" for errors in by_part), speed(runs[0])[1])


def main() -> None:
    sections = {
        "oil": lambda: forecasts(OIL, models),
        "occupancy": lambda: occupancy(models),
        "sensor-drift": sensor_drift,
        "victoria": lambda: forecasts(VICTORIA, models),
        "clients": lambda: forecasts(CLIENTS, models),
        "wind": lambda: forecasts(WIND, models),
        "ablations": ablations,
    }
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--model", action="append", choices=NETWORKS)
    args = parser.parse_args()
    models = args.model or list(NETWORKS)
    for name in args.sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
