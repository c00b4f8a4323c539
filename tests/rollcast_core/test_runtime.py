"""The GPU path, as far as a CPU can run it: padding, binding, and the choice of providers."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from benchmarks import gpu
from rollcast_core.bundle import runtime
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.bundle.manifest import graph_file, read_manifest
from rollcast_core.bundle.runtime import BoundGraph, Graph, PaddedPredictor, providers
from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.windows import Windows
from rollcast_core.table import Series
from tests.series import daily_wave, hourly


@pytest.fixture(scope="module")
def model(small_bundle):
    return (small_bundle / graph_file(read_manifest(small_bundle).version, "fp16")).read_bytes()


@pytest.fixture(scope="module")
def inputs(small_bundle):
    spec = read_manifest(small_bundle).spec
    series = [Series(hourly(daily_wave(200 + row, seed=row, noise=3))) for row in range(21)]
    return Windows(Frames.from_series(series, spec), spec).inputs


@pytest.mark.parametrize(("rows", "sizes"), [(1, [1]), (2, [4]), (4, [4]), (5, [8]), (9, [8, 1]), (21, [8, 8, 8])])
def test_a_batch_takes_the_smallest_size_that_holds_it(inputs, rows, sizes):
    seen = []

    def echo(batch):
        seen.append(len(batch.history))
        return batch.history

    output = PaddedPredictor(dict.fromkeys((1, 4, 8), echo))(inputs.take(slice(rows)))
    assert seen == sizes
    np.testing.assert_array_equal(output, inputs.history[:rows])


def test_bound_graphs_answer_as_the_plain_one_does_from_any_thread(model, inputs):
    padded = PaddedPredictor({size: BoundGraph(model, "cpu", size) for size in (1, 8)})
    batches = [inputs.take(slice(first, first + rows)) for rows in (1, 3, 8, 13) for first in range(8)]
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(padded, batches))
    plain = Graph(model)
    for batch, output in zip(batches, outputs, strict=True):
        np.testing.assert_allclose(output, plain(batch), atol=5e-3)


def test_a_bound_graph_keeps_its_shapes_and_addresses(model, inputs):
    graph = BoundGraph(model, "cpu", 8)

    def addresses():
        return [value.data_ptr() for value in (*graph._inputs.values(), *graph._binding.get_outputs())]

    before = addresses()
    graph(inputs.take(slice(8)))
    assert addresses() == before
    assert {node.shape[0] for node in graph._session.get_inputs()} == {8}


def test_cuda_comes_first_with_a_captured_graph_and_true_float32():
    (cuda, options), (cpu, _) = providers(b"", "cuda", 64, is_half=True, capture=True)
    assert (cuda, cpu) == ("CUDAExecutionProvider", "CPUExecutionProvider")
    assert options == {"use_tf32": "0", "enable_cuda_graph": "1"}


def test_tensorrt_keeps_an_engine_for_each_model_and_size(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    chosen = [providers(model, "tensorrt", size, True, True) for model in (b"a", b"b", b"a") for size in (1, 8)]
    assert [name[:4] for name, _ in chosen[0]] == ["Tens", "CUDA", "CPUE"]
    assert chosen[0][0][1]["trt_engine_cache_enable"] == chosen[0][0][1]["trt_fp16_enable"] == "True"
    folders = {Path(one[0][1]["trt_engine_cache_path"]) for one in chosen}
    assert len(folders) == 4
    assert all(folder.is_dir() and folder.is_relative_to(tmp_path) for folder in folders)


def test_a_graph_that_cannot_be_captured_runs_without(model, inputs, monkeypatch, caplog):
    def refusing(model, device, size, is_half, capture):
        return [("CPUExecutionProvider", {"capture": capture})]

    def open_session(model, device, providers, size):
        if providers[0][1].pop("capture"):
            raise runtime.Fail("not every node is on the GPU")
        return really_open(model, device, providers, size)

    really_open = runtime._open_session
    monkeypatch.setattr(runtime, "providers", refusing)
    monkeypatch.setattr(runtime, "_open_session", open_session)
    assert np.isfinite(BoundGraph(model, "cpu", 1)(inputs.take([0]))).all()
    assert "without a CUDA graph: not every node" in caplog.text


@pytest.mark.skipif(runtime.is_installed("cuda"), reason="this host may have a GPU")
@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("claims_cuda", [False, True])
def test_a_gpu_that_cannot_be_had_is_an_error_if_named_and_otherwise_the_cpu(small_bundle, monkeypatch, claims_cuda):
    if claims_cuda:  # as onnxruntime-gpu does on a host with no GPU
        claimed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: claimed)
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    with pytest.raises(RollcastError, match="device cuda is not available"):
        open_bundle(small_bundle, "cuda")
    assert open_bundle(small_bundle, "auto").device == "cpu"


@pytest.mark.slow
def test_the_gpu_check_rehearses_on_the_cpu(capsys):
    assert gpu.main(["--device", "cpu", "--models", "auto", "--steps", "4", "--seconds", "0.1"]) == 0
    assert capsys.readouterr().out.count("passed") == 2
