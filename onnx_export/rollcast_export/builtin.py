"""Makes the built-in model again: `python -m rollcast_export.builtin`. It pretrains, exports and checks parity."""

import argparse
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import torch

from rollcast_core.arrays import Floats32
from rollcast_core.builtin.context import MIN_READINGS, context_for
from rollcast_core.builtin.layout import LONG_CYCLES, MAIN_CYCLES, PAST_STEPS, SHORT_CYCLES, Layout, make_layout
from rollcast_core.builtin.model import GRAPH_FILE, INPUT_NAMES, BuiltinPredictor, RunGraph
from rollcast_core.bundle.folders import write_atomically
from rollcast_core.bundle.manifest import Parity, Precision
from rollcast_core.bundle.runtime import Graph
from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import MAX_HORIZON, ModelSpec
from rollcast_core.time.steps import Step
from rollcast_export.conversion import quantise_statically, quietly, serialise, to_fp16
from rollcast_export.parity import ParityCheck, micros_per_window, run_in_true_half
from rollcast_training.checkpoint import WindowSample
from rollcast_training.networks.builtin.blender import WEIGHTS_FILE, Blender
from rollcast_training.networks.builtin.network import Builtin
from rollcast_training.pretraining.synthetic import SeriesGenerator

log = logging.getLogger(__name__)

CHECKED_STEPS = ("1h", "15s", "15min", "1d", "1mo")
_CHECKED_WINDOWS = 192
_SHORT_HISTORY = 60


def to_graphs(network: Builtin) -> dict[Precision, onnx.ModelProto]:
    """Converts the network into a graph of each precision, whose context, layout and horizon are all free."""
    step, free = Step.parse("1h"), torch.export.Dim.DYNAMIC
    example = np.zeros((3, 500), np.float32), np.ones((3, 1), np.float32), *make_layout(step, 500, np.arange(1, 25))
    rows = torch.export.Dim("rows", min=MAIN_CYCLES + LONG_CYCLES + SHORT_CYCLES + 1)
    leads = torch.export.Dim("leads", min=2, max=MAX_HORIZON)
    axes = {"sources": {0: rows, 1: leads + PAST_STEPS}, "source_needs": {0: rows}, "averages": {1: rows}}
    axes |= {"blocks": {1: free}, "spans": {1: leads}, "curves": {0: leads}}
    with quietly():
        program = torch.onnx.export(
            network.eval(),
            tuple(map(torch.from_numpy, example)),
            input_names=INPUT_NAMES,
            output_names=["output"],
            dynamic_shapes=({0: free, 1: free}, {0: free}, tuple(axes.get(name, {}) for name in Layout._fields)),
            verbose=False,
        )
    assert program is not None
    fp32: onnx.ModelProto = program.model_proto

    calibration: list[Mapping[str, np.ndarray]] = []

    def record(feeds: Mapping[str, np.ndarray]) -> Floats32:
        calibration.append(feeds)
        return _in_torch(network)(feeds)

    for spec in map(_spec_at, CHECKED_STEPS):
        BuiltinPredictor(record, spec)(Windows(_made_up_sample(spec, seed=0).frames, spec).inputs)
    return {
        "fp32": fp32,
        "fp16": to_fp16(fp32),
        "int8": quantise_statically(fp32, network.quantised_modules, calibration),
    }


def check_parity(network: Builtin, models: Mapping[Precision, onnx.ModelProto], step: str) -> dict[Precision, Parity]:
    """Puts the graphs through the gate that every export passes, on made-up series at this step."""
    spec = _spec_at(step)
    check = ParityCheck(spec, BuiltinPredictor(_in_torch(network), spec), _made_up_sample(spec, seed=1))
    graphs = {precision: BuiltinPredictor(Graph(serialise(model)).run, spec) for precision, model in models.items()}
    parities, micros = check.check(graphs), micros_per_window(graphs, check.inputs(64))
    in_half = BuiltinPredictor(lambda feeds: run_in_true_half(models["fp16"], feeds), spec)
    if overflow := check.check_true_half(in_half):
        parities["fp16"] = parities["fp16"].replacing(failure=overflow)
    return {precision: parity.replacing(micros_per_window=micros[precision]) for precision, parity in parities.items()}


def export_builtin(blender: Blender) -> None:
    """Writes the weights and the graph into the package, or raises `RollcastError` if a precision fails the gate."""
    weights = safetensors.torch.save(blender.half().state_dict())
    network = Builtin(blender.float())
    models = to_graphs(network)
    for step in CHECKED_STEPS:
        for precision, parity in check_parity(network, models, step).items():
            log.info("%s, %s: %s", step, precision, parity.model_dump_json(exclude_none=True))
            if parity.failure:
                raise RollcastError(f"the {precision} graph fails at steps of {step} ({parity.failure})")
    write_atomically(WEIGHTS_FILE, weights)
    write_atomically(GRAPH_FILE, serialise(models["fp32"]))


def _in_torch(network: Builtin) -> RunGraph:
    def run(feeds: Mapping[str, np.ndarray]) -> Floats32:
        with torch.inference_mode():
            output: Floats32 = network(*(torch.from_numpy(feeds[name]) for name in INPUT_NAMES)).numpy()
        return output

    return run


def _spec_at(text: str) -> ModelSpec:
    step = Step.parse(text)
    return ModelSpec(step=step, context=context_for(step), horizon=step.default_horizon, min_history=MIN_READINGS)


def _made_up_sample(spec: ModelSpec, seed: int) -> WindowSample:
    generator = SeriesGenerator(spec.step, np.random.default_rng(seed), spec.context + spec.horizon)
    spans = np.array([generator.series() for _ in range(_CHECKED_WINDOWS)])[:, None]
    spans[1 :: 2 if spec.step.unit == "months" else 8, :, : spec.context - _SHORT_HISTORY] = np.nan
    spans = spans[np.nanstd(spans[:, 0, : spec.context], axis=1) > 0]
    origins = np.full(len(spans), 20_000 * spec.step.width if spec.step.unit != "months" else 600 * spec.step.width)
    frames = Frames(origins, spans[..., : spec.context], np.empty((len(spans), 0, spans.shape[2])))
    return WindowSample(frames, spans[..., spec.context :], np.nanstd(spans, axis=2))


def main() -> None:
    from rollcast_training.pretraining.recipe import STEPS, pretrained_blender

    parser = argparse.ArgumentParser("python -m rollcast_export.builtin", description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path(".tools/pretraining"), help="for the real series' packages")
    parser.add_argument("--steps", type=int, default=STEPS, help="of the optimiser")
    parser.add_argument("--export-only", action="store_true", help="keep the weights, and make only the graph")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    export_builtin(Blender.pretrained() if args.export_only else pretrained_blender(args.cache, args.steps))


if __name__ == "__main__":
    main()
