"""From a checkpoint to a published bundle."""

import contextlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollcast_core.bundle.folders import checksum
from rollcast_core.bundle.manifest import Manifest, Parity, Precision, graph_file, probes_file
from rollcast_core.bundle.publishing import publish
from rollcast_core.bundle.runtime import DeviceUnavailableError, Graph, open_graph
from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import ModelSpec
from rollcast_export.conversion import feeds, serialise, to_fp16, to_fp32, to_int8
from rollcast_export.parity import FULL_CHECK, CheckSize, ParityCheck, micros_per_window, run_in_true_half
from rollcast_training.checkpoint import Checkpoint, TrainedNetwork
from rollcast_training.data.batches import TorchPredictor


class _Converted(NamedTuple):
    models: dict[Precision, bytes]
    """The graphs that passed."""
    parities: dict[Precision, Parity]
    """The results of every precision, passed or not."""
    probes: bytes
    """A few windows with each graph's output, for checking the graphs where they are served."""


def export(checkpoint: Checkpoint, folder: Path, size: CheckSize = FULL_CHECK) -> Manifest:
    """Converts a checkpoint to ONNX, checks each graph against PyTorch, and publishes those that pass to the folder.

    Returns the new manifest. If the FP32 graph does not match, `RollcastError` is raised and nothing is written. For a
    folder that a user named, call `require_bundle_folder` first.
    """
    spec, trained = checkpoint.spec, checkpoint.trained
    models, parities, probes = _convert(trained, spec, size) if trained else _Converted({}, {}, b"")
    version = checksum(spec.model_dump_json().encode() + b"".join(models.values()))[:12]
    files = {graph_file(version, precision): model for precision, model in models.items()}
    if probes:
        files[probes_file(version)] = probes
    manifest = Manifest(
        version=version,
        network=checkpoint.model_name,
        spec=spec,
        file_options=checkpoint.file_options,
        graphs=parities,
        checksums={name: checksum(content) for name, content in files.items()},
    )
    publish(manifest, files, folder)
    return manifest


def _convert(trained: TrainedNetwork, spec: ModelSpec, size: CheckSize) -> _Converted:
    network = trained.network
    calibration = Windows(trained.train_sample.frames, spec).inputs
    fp32 = to_fp32(network, calibration.take(slice(3)))
    fp16 = to_fp16(fp32)
    int8 = to_int8(fp32, network, calibration)
    models: dict[Precision, bytes] = {
        "fp32": serialise(fp32),
        "fp16": serialise(fp16),
        "int8": serialise(int8),
    }
    graphs = {precision: Graph(model) for precision, model in models.items()}

    check = ParityCheck(spec, TorchPredictor(network), trained.validation_sample, size)
    parities = check.check(graphs)
    if failure := parities["fp32"].failure:
        raise RollcastError(f"the FP32 graph does not match PyTorch ({failure}), so nothing was exported")
    if overflow := check.check_true_half(lambda inputs: run_in_true_half(fp16, feeds(fp16, inputs))):
        parities["fp16"] = parities["fp16"].replacing(failure=overflow)

    batch = check.inputs(size.batch)
    on_cpu = micros_per_window(graphs, batch)
    speedups: dict[Precision, float] = {"int8": on_cpu["fp32"] / on_cpu["int8"]}
    with contextlib.suppress(DeviceUnavailableError):
        full, half = open_graph(models["fp32"], "cuda"), open_graph(models["fp16"], "cuda", is_half=True)
        on_gpu = micros_per_window({"fp32": full, "fp16": half}, batch)
        speedups["fp16"] = on_gpu["fp32"] / on_gpu["fp16"]
    parities = {
        precision: parity.replacing(micros_per_window=on_cpu[precision], speedup=speedups.get(precision))
        for precision, parity in parities.items()
    }

    passed = {precision: model for precision, model in models.items() if not parities[precision].failure}
    inputs, probes = check.inputs(size.probes), io.BytesIO()
    np.savez(probes, allow_pickle=False, **inputs._asdict(), **{name: graphs[name](inputs) for name in passed})
    return _Converted(passed, parities, probes.getvalue())
