"""Converts a PyTorch network into ONNX graphs of three precisions."""

import ast
import copy
import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import torch

import rollcast_core.bundle.runtime  # noqa: F401  (switches telemetry off before ONNX Runtime loads)

# isort: split
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxscript.optimizer import optimize

from rollcast_core.arrays import Floats32
from rollcast_core.preprocess.windows import Inputs
from rollcast_training.data.batches import to_tensors
from rollcast_training.networks.base import Network

_OPSET = 20
_SCOPES = "pkg.torch.onnx.name_scopes"

Feeds: TypeAlias = Mapping[str, np.ndarray]
"""A graph's inputs, by name."""


def to_fp32(network: Network, example: Inputs) -> onnx.ModelProto:
    """Exports the network. `example` needs two rows or more: with one, the exporter fixes the batch size."""
    convert = _traced if network.exports_by_tracing else _captured
    with quietly():
        model = convert(network.eval(), to_tensors(example, torch.device("cpu")))
    # The exporter reads the batch size off any input, which would keep an unused one in the graph.
    for node in model.graph.node:
        is_batch_size = node.op_type == "Shape" and any(one.name == "end" and one.i == 1 for one in node.attribute)
        if is_batch_size and node.input[0] in Inputs._fields and network.spec.targets:
            node.input[0] = "history"
    used = {name for node in model.graph.node for name in node.input}
    for unused in [node for node in model.graph.input if node.name not in used]:
        model.graph.input.remove(unused)
    return model


def _captured(network: Network, example: tuple[torch.Tensor, ...]) -> onnx.ModelProto:
    batch = torch.export.Dim("batch")
    program = torch.onnx.export(
        network,
        example,
        input_names=Inputs._fields,
        output_names=["output"],
        dynamic_shapes=tuple({0: batch} for _ in example),
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


def _traced(network: Network, example: tuple[torch.Tensor, ...]) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "traced.onnx"
        torch.onnx.export(
            network,
            example,
            path,
            input_names=list(Inputs._fields),
            output_names=["output"],
            dynamic_axes={name: {0: "batch"} for name in (*Inputs._fields, "output")},
            dynamo=False,
            opset_version=_OPSET,
        )
        return optimize(onnx.load(path))


def to_fp16(fp32: onnx.ModelProto) -> onnx.ModelProto:
    """Converts a graph to half precision. Its inputs and output stay float32."""
    with quietly():
        # The converter's default clamps weights at 10,000, which would hide an overflow.
        model = OnnxModel(convert_float_to_float16(copy.deepcopy(fp32), keep_io_types=True, max_finite_val=65_504.0))
    model.topological_sort()
    return onnx.load_from_string(model.model.SerializeToString())


def to_int8(fp32: onnx.ModelProto, network: Network, calibration: Inputs) -> onnx.ModelProto:
    """Quantises a graph. Dynamic quantisation is never used, since it lets one row's range affect the others."""
    if network.quantisation == "weights":
        return _quantise_weights(fp32)
    batches = (calibration.take(slice(first, first + 64)) for first in range(0, len(calibration.history), 64))
    return quantise_statically(fp32, network.quantised_modules, (feeds(fp32, batch) for batch in batches))


def _quantise_weights(fp32: onnx.ModelProto) -> onnx.ModelProto:
    with quietly():
        quantiser = MatMulNBitsQuantizer(
            copy.deepcopy(fp32), bits=8, block_size=32, is_symmetric=True, accuracy_level=4
        )
        quantiser.process()
    model: onnx.ModelProto = quantiser.model.model
    return model


def quantise_statically(
    fp32: onnx.ModelProto, modules: tuple[str, ...], calibration: Iterable[Feeds]
) -> onnx.ModelProto:
    """Runs the matrix products of these modules in INT8, over the ranges that they meet in `calibration`."""
    weights = {tensor.name for tensor in fp32.graph.initializer}
    nodes = [
        node.name
        for node in fp32.graph.node
        if node.op_type in ("Gemm", "MatMul") and node.input[1] in weights and _lies_in(node, modules)
    ]
    with tempfile.TemporaryDirectory() as folder, quietly():
        target = Path(folder) / "int8.onnx"
        quantization.quantize_static(
            copy.deepcopy(fp32),
            target,
            _Calibration(calibration),
            op_types_to_quantize=["Gemm", "MatMul"],
            nodes_to_quantize=nodes,
            per_channel=True,
            reduce_range=True,  # 8-bit weights saturate on x86 processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
        )
        return onnx.load(target)


def serialise(model: onnx.ModelProto) -> bytes:
    """Returns a graph's bytes, without the exporter's annotations, which hold paths of the machine that trained."""
    model = copy.deepcopy(model)
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    content: bytes = model.SerializeToString()
    return content


def feeds(model: onnx.ModelProto, inputs: Inputs) -> dict[str, Floats32]:
    """Returns the inputs that the graph reads, by name."""
    return {node.name: getattr(inputs, node.name) for node in model.graph.input}


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[Feeds]) -> None:
        self._feeds = iter(batches)

    def get_next(self) -> Feeds | None:
        return next(self._feeds, None)


def _lies_in(node: onnx.NodeProto, modules: tuple[str, ...]) -> bool:
    scopes = next((entry.value for entry in node.metadata_props if entry.key == _SCOPES), "['']")
    names = [*ast.literal_eval(scopes), node.input[1]]  # a traced graph has no scopes, but keeps its weights' names
    return any(name == module or name.startswith(f"{module}.") for name in names for module in modules)


@contextmanager
def quietly() -> Iterator[None]:
    """The converters' advice is for their own users. Parity says whether a graph is right."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
