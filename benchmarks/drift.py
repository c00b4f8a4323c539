"""The fine-tuning figures in docs/training.md: `OMP_NUM_THREADS=1 python -m benchmarks.drift [--model NAME]`.

Washington's bike rentals grew by two thirds from 2011 to 2012. A model is trained on 2011. Through 2012 it is
fine-tuned every two weeks on the twelve before, and scored on the two weeks that follow, which no model has seen.
"""

import time
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from benchmarks.networks import Problem, read, show
from rollcast_core.file_options import FileOptions
from rollcast_core.forecast import scores
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.clock import WEEK, to_micros
from rollcast_training.checkpoint import Checkpoint
from rollcast_training.data.batches import TorchPredictor
from rollcast_training.data.panel import Panel
from rollcast_training.data.splits import Part, period
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.fit.finetuning import finetune
from rollcast_training.networks import NETWORKS

START, END = (to_micros(datetime(year, 1, 1, tzinfo=UTC)) for year in (2012, 2013))
RENTALS = Problem(
    "bike_sharing_hourly.csv",
    FileOptions(target=("cnt",)),
    40,
    {"horizon": 24, "split": {"dates": ("2011-11-01T00:00", "2012-01-01T00:00")}},
)
EVERY, RECENT = 2 * WEEK, 12 * WEEK


@dataclass(frozen=True)
class Round:
    frozen: Backtest
    updated: Backtest
    published: bool
    seconds: float


def replay(first: Checkpoint, table: SeriesTable) -> Iterator[Round]:
    panel, current = Panel.build(table, first.spec), first
    for now, later in pairwise(range(START + EVERY, END, EVERY)):
        started = time.process_time()
        comparison = finetune(current, between(table, now - RECENT, now))
        seconds = time.process_time() - started
        if comparison.is_better:
            current = comparison.checkpoint
        ahead = period(panel, now, later)
        yield Round(backtest(first, ahead), backtest(current, ahead), comparison.is_better, seconds)


def between(table: SeriesTable, start: int, end: int) -> SeriesTable:
    [(name, series)] = table.series.items()
    times = series.target["time"]
    return replace(table, series={name: Series(series.target[(times > start) & (times <= end)])})


def backtest(checkpoint: Checkpoint, part: Part) -> Backtest:
    assert checkpoint.trained
    return Backtest.of(part, TorchPredictor(checkpoint.trained.network))


def pooled(backtests: list[Backtest]) -> Backtest:
    fields = zip(*((one.actual, one.output, one.naive, one.last) for one in backtests), strict=True)
    return Backtest(backtests[0].part, *map(np.concatenate, fields))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=NETWORKS)
    table = read(RENTALS.file, RENTALS.options, False).table
    show("model", "MAE, frozen", "updated", "seasonal naive", "in band, frozen", "updated", "published", "seconds each")
    for model in parser.parse_args().model or ("auto", "transformer"):
        rounds = list(replay(RENTALS.train(model).run.checkpoint, table))
        frozen, updated = pooled([one.frozen for one in rounds]), pooled([one.updated for one in rounds])
        show(
            model,
            *(f"{scores.mae(frozen.actual, point):.1f}" for point in (frozen.point, updated.point, frozen.naive)),
            *(f"{scores.coverage(one.actual, one.output):.0%}" for one in (frozen, updated)),
            f"{sum(one.published for one in rounds)} of {len(rounds)}",
            f"{np.mean([one.seconds for one in rounds]):.1f}",
        )


if __name__ == "__main__":
    main()
