"""Scores `auto` and the baseline beside their peers, and prints the tables of docs/accuracy.md."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.accuracy.peers import PEERS, peer_scores
from benchmarks.accuracy.published import PROTOCOLS, long_horizon, m4_hourly
from benchmarks.accuracy.results import Result, dirt_table, hardship_table, markdown, overall_table, table_by_set
from benchmarks.accuracy.sets import DEVELOPMENT, HELD_ASIDE
from benchmarks.accuracy.task import Task

_SETS = {data.name: data for data in DEVELOPMENT + HELD_ASIDE}
_PUBLISHED = [*PROTOCOLS, "M4"]


def rolling_tables(names: list[str], folder: Path) -> Iterator[str]:
    tasks = [Task.rolling(_SETS[name], folder) for name in names]
    peers = {peer: peer_scores(peer, tasks) for peer in PEERS}
    results = []
    for number, task in enumerate(tasks):
        results.append(Result.measure(task, {peer: scores[number] for peer, scores in peers.items()}))
        print(results[-1].model_dump_json(), file=sys.stderr)
    return (table(results) for table in (overall_table, table_by_set, hardship_table, dirt_table))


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
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of data sets")
    parser.add_argument("--sets", nargs="+", choices=_SETS, metavar="NAME", help="only these rolling-origin sets")
    parser.add_argument("--published", nargs="+", choices=_PUBLISHED, help="only these published protocols")
    args = parser.parse_args()
    sets, published = (args.sets, args.published) if args.sets or args.published else (list(_SETS), _PUBLISHED)
    torch.set_num_threads(1)
    for tables, names in ((rolling_tables, sets), (published_tables, published)):
        for table in tables(names, args.data) if names else ():
            print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
