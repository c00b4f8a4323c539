"""Checks Rollcast on a GPU: trains with mixed precision, checks FP16 parity there, and times it beside PyTorch.

With `--device cpu` it rehearses the same steps on the CPU provider.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import get_args

from benchmarks.speed.fleet import make_model
from rollcast_core.builtin.context import context_for
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.bundle.manifest import Precision, graph_file, read_manifest
from rollcast_core.bundle.runtime import PADDED_SIZES, BoundGraph, Device, PaddedPredictor, open_graph
from rollcast_core.preprocess.windows import Predictor
from rollcast_core.time.steps import Step
from rollcast_export.parity import ParityCheck
from rollcast_training.checkpoint import Checkpoint
from rollcast_training.data.batches import TorchPredictor

BATCH = 64
_PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16")


def check(folder: Path, model: str, device: Device, steps: int, seconds: float) -> bool:
    """Prints a row for each runner, and returns whether both precisions passed."""
    torch_device = "cpu" if device == "cpu" else "cuda"
    fit = {"mixed_precision": True, "max_steps": steps, "validations": 2}
    context = context_for(Step.parse("1h")) if model == "auto" else None  # set, so that a brief run keeps its network
    bundle = make_model(folder, model, device=torch_device, fit=fit, context=context)
    checkpoint = Checkpoint.load(folder / "run")
    assert checkpoint.trained
    network = checkpoint.trained.network.cpu()
    reference = ParityCheck(checkpoint.spec, TorchPredictor(network), checkpoint.trained.validation_sample)
    graphs = {precision: _open(bundle, precision, device) for precision in _PRECISIONS}
    parities, inputs = reference.check(graphs), reference.inputs(BATCH)

    runners: dict[str, Predictor] = {"PyTorch fp32": TorchPredictor(network.to(torch_device))}
    runners |= {f"{device} {precision}": graph for precision, graph in graphs.items()}
    verdicts = ["", *(f"{one.mean:.1e}: {one.failure or 'passed'}" for one in parities.values())]
    timings = [_time(partial(runner, inputs), seconds, device != "cpu") for runner in runners.values()]
    for name, verdict, (latency, utilisation) in zip(runners, verdicts, timings, strict=True):
        speed = f"{latency * 1e3:.3f} | {BATCH / latency:,.0f} | {timings[0][0] / latency:.2f}"
        print(f"| {model} | {name} | {verdict} | {speed} | {utilisation} |", flush=True)
    print(f"{model} is served in {open_bundle(bundle, device).precision}", file=sys.stderr)
    return not any(parity.failure for parity in parities.values())


def _open(bundle: Path, precision: Precision, device: Device) -> Predictor:
    model = (bundle / graph_file(read_manifest(bundle).version, precision)).read_bytes()
    if device == "cpu":
        return PaddedPredictor({size: BoundGraph(model, device, size) for size in PADDED_SIZES})
    return open_graph(model, device, precision == "fp16")


def _time(run: Callable[[], object], seconds: float, on_gpu: bool) -> tuple[float, str]:
    """The median seconds from arrays on the host to arrays on the host, and the GPU's utilisation meanwhile."""
    run()
    latencies, shares, end = [], [], time.perf_counter() + seconds

    def sample() -> None:
        query = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        time.sleep(seconds / 2)  # the figure is an average over up to a second
        while on_gpu and time.perf_counter() < end:
            shares.append(subprocess.run(query, check=True, capture_output=True, text=True).stdout.strip())
            time.sleep(0.2)

    sampler = threading.Thread(target=sample)
    sampler.start()
    while (started := time.perf_counter()) < end:
        run()
        latencies.append(time.perf_counter() - started)
    sampler.join()
    known = [int(share) for share in shares if share.isdigit()]
    return median(latencies), f"{fmean(known):.0f}%" if known else "unknown"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", choices=get_args(Device), default="cuda")
    parser.add_argument("--models", nargs="+", default=["auto", "transformer", "lstm-transformer", "transformer-bigru"])
    parser.add_argument("--steps", type=int, default=300, help="of training")
    parser.add_argument("--seconds", type=float, default=4, help="of timing, for each runner")
    args = parser.parse_args(argv)
    print(f"| Model | Runner | Mean difference | ms a batch of {BATCH} | Windows/s | x PyTorch | Utilisation |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        passed = [check(Path(folder, model), model, args.device, args.steps, args.seconds) for model in args.models]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
