"""Measures the speed table. It takes wrk, redis-server and a quiet machine."""

import argparse
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchmarks.speed.costs import Costs
from benchmarks.speed.fleet import make_model
from benchmarks.speed.serving import Contest

_COSTS = ("sweep", "scale", "memory", "start", "graph")
_CONTESTS = ("fleet_refresh", "ready_forecast", "push_and_forecast", "steady_latency", "bulk_ingest")

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
parser.add_argument("--only", nargs="+", choices=_COSTS + _CONTESTS, default=_COSTS + _CONTESTS)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--model", type=Path, help="a folder that keeps the trained model between runs")
args = parser.parse_args()

with ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    bundle = make_model((args.model or folder).resolve())
    contest = cache(lambda: Contest(stack, folder, bundle, args.rounds))
    print("| Work | Medians | Ratios |\n|---|---|---|")
    for work in _COSTS + _CONTESTS:
        if work in args.only:
            getattr(Costs(folder, bundle, args.rounds) if work in _COSTS else contest(), work)()
