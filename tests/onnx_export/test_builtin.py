import onnx
import pytest

from rollcast_core.builtin.model import GRAPH_FILE
from rollcast_export.builtin import check_parity, to_graphs
from rollcast_training.networks.builtin.blender import Blender
from rollcast_training.networks.builtin.network import Builtin


def test_the_graph_in_the_package_is_small():
    assert GRAPH_FILE.stat().st_size < 2_000_000


@pytest.mark.slow
def test_the_graph_in_the_package_and_its_reduced_forms_pass_the_gate():
    network = Builtin(Blender.pretrained())
    graphs = to_graphs(network) | {"fp32": onnx.load(GRAPH_FILE)}
    for step in ("1h", "1mo"):
        assert [parity.failure for parity in check_parity(network, graphs, step).values()] == [None] * 3
