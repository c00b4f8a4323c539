"""Parity, and which graph a host then serves."""

import io
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rollcast_core.bundle.folders import checksum
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.bundle.manifest import MANIFEST_FILE, graph_file, probes_file, read_manifest
from rollcast_core.bundle.runtime import Graph
from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import MEDIAN
from rollcast_export import conversion, export
from rollcast_export.parity import ParityCheck
from rollcast_training.data.batches import TorchPredictor
from rollcast_training.evaluation.backtest import predict_frames
from tests.model_training.tiny import Marker, rollcast, table_of, trained
from tests.series import daily_wave


@cache
def checkpoint():
    return trained(table=table_of(daily_wave(400, noise=3)), fit={"max_steps": 40}).checkpoint


@pytest.fixture(scope="module")
def fp32():
    """The conversion is the slow part, so the tests share one."""
    run = checkpoint()
    inputs = Windows(run.trained.train_sample.frames, run.spec).inputs
    return conversion.to_fp32(run.trained.network, inputs.take(slice(3)))


@pytest.fixture(scope="module")
def exported(fp32, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "to_fp32", lambda *_: fp32)
        export.export(checkpoint(), folder)
    return folder


@pytest.fixture
def bundle(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "bundle")


@pytest.fixture(scope="module")
def check():
    run = checkpoint()
    return ParityCheck(run.spec, TorchPredictor(run.trained.network), run.trained.validation_sample)


def scaled(model, name, factor):
    """A copy with one of its weights multiplied."""
    model = onnx.load_from_string(model.SerializeToString())
    [weights] = (tensor for tensor in model.graph.initializer if tensor.name == name)
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * np.float32(factor), name))
    return model


def rewrite(folder, files=None, **graphs):
    """Changes a bundle's files and results, and keeps its checksums true."""
    manifest, files = read_manifest(folder), files or {}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    manifest = manifest.replacing(
        graphs={name: parity.replacing(**graphs.get(name, {})) for name, parity in manifest.graphs.items()},
        checksums=manifest.checksums | {name: checksum(content) for name, content in files.items()},
    )
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json())


def rewrite_probes(folder, **changes):
    name, content = probes_file(read_manifest(folder).version), io.BytesIO()
    probes = dict(np.load(folder / name))
    np.savez(content, **probes | {key: change(probes[key]) for key, change in changes.items()})
    rewrite(folder, {name: content.getvalue()})


def test_each_graph_is_in_its_precision_and_within_its_limit(bundle):
    manifest = read_manifest(bundle)
    kinds = {"fp32": onnx.TensorProto.FLOAT, "fp16": onnx.TensorProto.FLOAT16, "int8": onnx.TensorProto.INT8}
    for precision, limit in (("fp32", 1e-5), ("fp16", 0.005), ("int8", 0.02)):
        assert 0 < manifest.graphs[precision].mean <= limit
        graph = onnx.load(bundle / graph_file(manifest.version, precision)).graph
        assert kinds[precision] in {tensor.data_type for tensor in graph.initializer}


def test_a_bundle_holds_no_path_of_the_machine_that_made_it(bundle):
    assert not any(b"site-packages" in file.read_bytes() for file in bundle.iterdir())


@pytest.mark.parametrize(("kind", "operator"), [("static", "QuantizeLinear"), ("weights", "MatMulNBits")])
def test_an_outlier_does_not_move_its_batch_mates_in_int8(fp32, check, monkeypatch, kind, operator):
    network, inputs = checkpoint().trained.network, check.inputs(8)
    monkeypatch.setattr(type(network), "quantisation", kind)
    model = conversion.to_int8(fp32, network, inputs)
    assert operator in {node.op_type for node in model.graph.node}
    graph = Graph(conversion.serialise(model))
    before = graph(inputs)
    np.testing.assert_allclose(before, TorchPredictor(network)(inputs), atol=0.02)
    inputs.history[0] *= 1e6
    np.testing.assert_array_equal(graph(inputs)[1:], before[1:])


def test_a_graph_that_fails_parity_is_never_served_and_the_table_says_why(fp32, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(export, "to_fp32", lambda *_: fp32)
    monkeypatch.setattr(export, "to_int8", lambda *_: scaled(fp32, "head.output.2.weight", 1.5))
    checkpoint().save(tmp_path / "run")
    assert rollcast("export", tmp_path / "run", "--out", tmp_path / "bundle") == 0
    [row] = (line for line in capsys.readouterr().out.splitlines() if line.startswith("int8"))
    assert "FAILED, never served: mean difference" in row
    assert not list((tmp_path / "bundle").glob("*int8*"))
    rewrite(tmp_path / "bundle", int8={"speedup": 5})
    assert open_bundle(tmp_path / "bundle").precision == "fp32"
    with pytest.raises(RollcastError, match="int8 graph failed at export"):
        open_bundle(tmp_path / "bundle", precision="int8")


def test_a_wrong_fp32_graph_leaves_the_bundle_as_it_was(fp32, bundle, monkeypatch):
    before = {file.name: file.read_bytes() for file in bundle.iterdir()}
    monkeypatch.setattr(export, "to_fp32", lambda *_: scaled(fp32, "head.output.2.weight", 1.001))
    with pytest.raises(RollcastError, match="does not match PyTorch"):
        export.export(checkpoint(), bundle)
    assert {file.name: file.read_bytes() for file in bundle.iterdir()} == before


def test_an_overflow_that_the_cpu_hides_is_caught_in_true_half_precision(fp32, tmp_path, monkeypatch):
    # The same function, by way of a hidden layer beyond 65,504. Its weights stay within that range.
    hidden = checkpoint().trained.network.head.output[0]
    factor = 60_000 / max(weights.abs().max().item() for weights in hidden.parameters())
    loud = scaled(scaled(fp32, "head.output.0.weight", factor), "head.output.0.bias", factor)
    monkeypatch.setattr(export, "to_fp32", lambda *_: scaled(loud, "head.output.2.weight", 1 / factor))
    graphs = export.export(checkpoint(), tmp_path).graphs
    assert np.isfinite(graphs["fp16"].worst)
    assert (graphs["fp32"].failure, graphs["fp16"].failure) == (None, "it overflows in half precision")
    assert not list(tmp_path.glob("*fp16*"))


def wrong_in_a_batch_of_one(inputs, output):
    return output + 0.1 * (len(output) == 1)


def wrong_after_a_spike(inputs, output):
    return output + 1e4 * (inputs.history.max(axis=(1, 2)) > 100)[:, None, None, None]


def not_finite_on_a_constant(inputs, output):
    return np.where((np.ptp(inputs.history, axis=(1, 2)) == 0)[:, None, None, None], np.nan, output)


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        (wrong_in_a_batch_of_one, "mean difference"),
        (wrong_after_a_spike, "mean difference"),
        (not_finite_on_a_constant, "not finite"),
    ],
)
def test_parity_finds_a_fault_that_ordinary_batches_do_not_show(fp32, check, fault, failure):
    graph, ordinary = Graph(conversion.serialise(fp32)), check.inputs(64)
    np.testing.assert_array_equal(fault(ordinary, graph(ordinary)), graph(ordinary))
    assert failure in check.check({"fp16": lambda inputs: fault(inputs, graph(inputs))})["fp16"].failure


def test_int8_fails_when_it_is_close_but_adds_to_the_validation_error():
    run = checkpoint()
    sample, network = run.trained.validation_sample, TorchPredictor(run.trained.network)
    almost_right = predict_frames(sample.frames, run.spec, network)[:, :, MEDIAN] + 0.01 * sample.deviations[..., None]
    check = ParityCheck(run.spec, network, replace(sample, future=almost_right))
    int8 = check.check({"fp32": network, "int8": lambda inputs: network(inputs) - 1e-3})["int8"]
    assert int8.mean < 0.02
    assert "above FP32's, and the limit is 1%" in int8.failure


@pytest.mark.parametrize(("speedup", "served"), [(1.5, "int8"), (0.9, "fp32")])
def test_auto_precision_on_a_cpu_is_int8_unless_it_was_slower(bundle, speedup, served):
    rewrite(bundle, int8={"speedup": speedup})
    assert open_bundle(bundle, "cpu").precision == served
    assert open_bundle(bundle, "cpu", "int8").precision == "int8"


@pytest.mark.parametrize(
    ("results", "served"), [({"speedup": None}, "fp16"), ({"speedup": 0.9}, "fp32"), ({"failure": "overflow"}, "fp32")]
)
def test_auto_precision_on_a_gpu_is_fp16_unless_it_failed_or_was_slower(bundle, monkeypatch, results, served):
    monkeypatch.setattr("rollcast_core.bundle.loading.open_graph", lambda model, *_, **__: Graph(model))
    rewrite(bundle, fp16=results)
    assert open_bundle(bundle, "cuda").precision == served


def test_a_graph_that_fails_its_probes_on_this_host_gives_way_to_fp32(bundle, caplog):
    rewrite(bundle, int8={"speedup": 2})
    rewrite_probes(bundle, int8=lambda output: output + 0.1)
    assert open_bundle(bundle, "cpu").precision == "fp32"
    assert "probe windows are off" in caplog.text


def test_a_pickle_in_a_bundle_is_refused_and_never_run(bundle, tmp_path):
    rewrite_probes(bundle, history=lambda _: np.array([Marker(tmp_path / "ran")]))
    with pytest.raises(RollcastError, match="cannot be read"):
        open_bundle(bundle)
    assert not (tmp_path / "ran").exists()


def test_a_network_whose_output_is_not_finite_is_not_exported():
    run = checkpoint()
    with pytest.raises(RollcastError, match="not finite: train again"):
        ParityCheck(run.spec, lambda inputs: np.full((len(inputs.history), 1, 7, 6), np.nan), run.trained.train_sample)
