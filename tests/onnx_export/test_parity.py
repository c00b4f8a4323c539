"""The FP32 gate lets rounding through, and stops a graph that is slightly wrong."""

import copy

import numpy as np
import pytest
import torch

from rollcast_core.bundle.runtime import Graph
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import MEDIAN
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.steps import Step
from rollcast_export import conversion
from rollcast_export.parity import FP32_WORST, ParityCheck
from rollcast_training.data.batches import TorchPredictor
from tests.model_training.tiny import table_of, trained
from tests.series import daily_wave, hourly


def graph_of(run):
    inputs = Windows(run.trained.train_sample.frames, run.spec).inputs
    return Graph(conversion.serialise(conversion.to_fp32(run.trained.network, inputs.take(slice(3)))))


def parity(run, graph, reference, precision="fp32"):
    return ParityCheck(run.spec, reference, run.trained.validation_sample).check({precision: graph})[precision]


@pytest.fixture(scope="module")
def auto():
    """A last-step model, which can answer a spike with a very wide band."""
    settings = {"last_step_only": True, "context": 500, "horizon": 24, "fit": {"max_steps": 60}}
    return trained("auto", table_of(daily_wave(900, noise=2)), **settings).checkpoint


@pytest.fixture(scope="module")
def graph(auto):
    return graph_of(auto)


@pytest.fixture(scope="module")
def network(auto):
    return TorchPredictor(auto.trained.network)


@pytest.fixture(scope="module")
def mixed():
    """One fitted scaler for two series, of which one is 10,000 times the other."""
    series = {str(size): Series(hourly(size * daily_wave(400, noise=2))) for size in (1, 10_000)}
    return trained(table=SeriesTable(series, Step.parse("1h"), {})).checkpoint


def has_spike(inputs):
    return np.abs(inputs.history).max(axis=(1, 2)) > 4


def widened(predictor):
    """The same, but a thousand times as far from the level after a spike."""
    return lambda inputs: predictor(inputs) * np.where(has_spike(inputs), 1000, 1)[:, None, None, None]


def test_a_right_graph_passes_with_room_for_other_processors(auto, graph, network):
    result = parity(auto, graph, network)
    assert result.failure is None
    assert 0 < result.worst < FP32_WORST / 4


def test_rounding_in_a_forecast_far_from_the_readings_passes(auto, graph, network):
    assert parity(auto, widened(graph), widened(network)).failure is None


def test_rounding_in_a_series_far_smaller_than_the_fitted_scale_passes(mixed):
    assert parity(mixed, graph_of(mixed), TorchPredictor(mixed.trained.network)).failure is None


def test_rounding_at_the_fitted_scale_passes_even_if_the_forecast_is_near_the_readings(mixed):
    def last_reading(inputs):
        return np.tile(inputs.history[:, :, -1, None, None], (1, 1, 7, mixed.spec.horizon))

    assert parity(mixed, lambda inputs: last_reading(inputs) + 1e-7, last_reading).failure is None


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_reduced_precision_is_still_held_to_the_series_own_deviation(mixed, precision):
    network = TorchPredictor(mixed.trained.network)
    assert "mean difference" in parity(mixed, lambda inputs: network(inputs) + 1e-4, network, precision).failure


@pytest.mark.parametrize(
    "name", ["blender.trunk.0.weight", "blender.head.1.weight", "blender.controls.weight", "widening"]
)
def test_a_layer_that_is_off_by_a_thousandth_fails(auto, graph, name):
    # Either side may hold the fault, and altering PyTorch's saves a conversion.
    altered = copy.deepcopy(auto.trained.network)
    altered.state_dict()[name].mul_(1.001)
    assert "difference" in parity(auto, graph, TorchPredictor(altered)).failure


def test_weights_that_went_through_half_precision_fail(auto, graph):
    altered = copy.deepcopy(auto.trained.network)
    with torch.no_grad():
        for weights in altered.parameters():
            weights.copy_(weights.half())
    assert "difference" in parity(auto, graph, TorchPredictor(altered)).failure


def test_a_small_error_in_one_value_of_one_window_fails(auto, graph, network):
    window = Windows(auto.trained.validation_sample.frames, auto.spec).inputs.history[1]

    def wrong(inputs):
        output = graph(inputs)
        output[(inputs.history == window).all(axis=(1, 2)), 0, MEDIAN, 0] += 3e-4
        return output

    assert "worst difference" in parity(auto, wrong, network).failure


def test_an_error_of_a_thousandth_in_forecasts_far_from_the_readings_fails(auto, graph, network):
    def wrong(inputs):
        return graph(inputs) * np.where(has_spike(inputs), 1.001, 1)[:, None, None, None]

    assert "difference" in parity(auto, widened(wrong), widened(network)).failure


def test_a_graph_that_mishandles_only_spikes_that_recur_fails(auto, graph, network):
    def wrong(inputs):
        recurs = (inputs.history > 4).sum(axis=(1, 2)) > 2
        return graph(
            inputs._replace(history=np.where(recurs[:, None, None], inputs.history.clip(max=4), inputs.history))
        )

    assert "difference" in parity(auto, wrong, network).failure
