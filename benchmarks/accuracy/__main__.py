"""Scores Rollcast's models beside their peers, and prints the tables of docs/accuracy.md."""

import argparse
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import torch

from benchmarks.accuracy.peers import PEERS, peer_scores
from benchmarks.accuracy.published import PROTOCOLS, long_horizon, m4_hourly
from benchmarks.accuracy.results import MODELS, Result
from benchmarks.accuracy.sets import DEVELOPMENT, HELD_ASIDE, SETS
from benchmarks.accuracy.tables import (
    band_table,
    comparison_table,
    dirt_table,
    hardship_table,
    markdown,
    overall_table,
    table_by_set,
)
from benchmarks.accuracy.task import Task

_CHOICES = {"development": DEVELOPMENT, "held-aside": HELD_ASIDE} | {name: (data,) for name, data in SETS.items()}
_PUBLISHED = [*PROTOCOLS, "M4"]
_TABLES = comparison_table, overall_table, table_by_set, band_table, hardship_table, dirt_table


def rolling_tables(names: list[str], args: argparse.Namespace) -> Iterator[str]:
    tasks = [Task.rolling(data, args.data) for data in dict.fromkeys(data for one in names for data in _CHOICES[one])]
    peers = {peer: peer_scores(peer, tasks, may_run=args.peers == "run") for peer in PEERS if args.peers != "none"}
    results = []
    for task in tasks:
        own_peers = {peer: scores[task.data.name] for peer, scores in peers.items() if task.data.name in scores}
        results.append(Result.measure(task, args.models, own_peers, hardships=args.hardships))
        print(results[-1].model_dump_json(), file=sys.stderr)
    if results:
        yield from filter(None, (table(results) for table in _TABLES))


def published_tables(names: list[str], folder: Path) -> Iterator[str]:
    rows = []
    for name, protocol in PROTOCOLS.items():
        if name in names:
            *errors, seconds = long_horizon(protocol, folder)
            figures = (f"{figure:.3f}" for figure in (*errors, protocol.patch_tst, protocol.time_bridge))
            rows.append([name, *figures, f"{seconds:.0f}"])
            print(*rows[-1], file=sys.stderr)
    if rows:
        yield markdown(("horizon 96", "MSE", "MAE", "PatchTST's MSE", "TimeBridge's MSE", "fit (s)"), rows)
    if "M4" in names:
        smape, mase, seconds = m4_hourly(folder)
        yield f"M4 hourly: sMAPE {smape:.2f}, MASE {mase:.3f}, fit in {seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=Path("../shared/data"), help="the folder of data sets")
    add("--sets", nargs="+", default=[], choices=_CHOICES, metavar="NAME", help="sets, development or held-aside")
    add("--published", nargs="+", default=[], choices=_PUBLISHED, help="only these published protocols, for auto")
    add("--models", nargs="+", default=list(MODELS), choices=MODELS, help="only these of Rollcast's models")
    add("--peers", default="cached", choices=("cached", "run", "none"), help="run: compute the scores not yet cached")
    add("--hardships", action="store_true", help="also score short, shifted and dirty histories")
    args = parser.parse_args()
    sets, published = args.sets, args.published
    if not sets and not published:
        sets, published = list(SETS), _PUBLISHED if "auto" in args.models else []
    torch.set_num_threads(1)
    for table in chain(rolling_tables(sets, args), published_tables(published, args.data)):
        print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
