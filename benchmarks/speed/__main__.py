"""Measures the speed table. It takes wrk, redis-server and a quiet machine."""

import argparse
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchmarks.speed.costs import Costs
from benchmarks.speed.fleet import make_model
from benchmarks.speed.serving import Contest
from benchmarks.speed.wide import Wide

_COSTS = ("sweep", "scale", "memory", "start", "graph")
_CONTESTS = ("fleet_refresh", "ready_forecast", "push_and_forecast", "steady_latency", "bulk_ingest")
_WIDE = ("networks", "routes", "commands")
_WORKS = _COSTS + _CONTESTS + _WIDE

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
parser.add_argument("--only", nargs="+", choices=_WORKS, default=_WORKS)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--model", type=Path, help="a folder that keeps the trained model between runs")
args = parser.parse_args()

with ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    bundle = make_model((args.model or folder).resolve())
    contest = cache(lambda: Contest(stack, folder, bundle, args.rounds))
    print("| Work | Medians | Ratios |\n|---|---|---|")
    for work in filter(args.only.__contains__, _WORKS):
        if work in _CONTESTS:
            getattr(contest(), work)()
        else:
            getattr((Costs if work in _COSTS else Wide)(folder, bundle, args.rounds), work)()
