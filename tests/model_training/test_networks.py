"""Each mechanism of the named networks, against a plain version of it."""

import numpy as np
import pytest
import pywt
import torch
from torch import nn

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_training.config import NetworkConfig, TrainConfig
from rollcast_training.data.batches import BatchMaker
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.fit.training import resolve
from rollcast_training.networks.encoder import Attention, Encoder, sinusoids
from rollcast_training.networks.lstm_transformer import DistanceBias, forget_gate
from rollcast_training.networks.transformer_bigru import FeatureEmbeddings
from tests.model_training.tiny import NAMED, table_of, trained, untrained
from tests.series import daily_wave

SHAPE = NetworkConfig(width=8, heads=2, feed_forward=16, layers=2)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def inputs_of(parts):
    return BatchMaker(parts.validation, "cpu").batch(slice(5)).inputs


def test_the_recovered_forget_gate_equals_a_hand_stepped_lstm_cells():
    layer, steps = nn.LSTM(3, 4, batch_first=True), torch.randn(2, 7, 3)
    state = memory = torch.zeros(2, 4)
    gates = []
    for step in steps.unbind(1):
        sums = step @ layer.weight_ih_l0.T + layer.bias_ih_l0 + state @ layer.weight_hh_l0.T + layer.bias_hh_l0
        let_in, forget, fresh, let_out = sums.chunk(4, 1)
        memory = forget.sigmoid() * memory + let_in.sigmoid() * fresh.tanh()
        state = let_out.sigmoid() * memory.tanh()
        gates.append(forget.sigmoid())
    outputs = layer(steps)[0]
    torch.testing.assert_close(outputs[:, -1], state)
    torch.testing.assert_close(forget_gate(layer, steps, outputs), torch.stack(gates, 1))


def test_the_recovered_update_gate_equals_a_hand_stepped_gru_cells():
    layer, steps = nn.GRU(3, 4, batch_first=True), torch.randn(2, 7, 3)
    state, gates = torch.zeros(2, 4), []
    for step in steps.unbind(1):
        from_input = (step @ layer.weight_ih_l0.T + layer.bias_ih_l0).chunk(3, 1)
        from_state = (state @ layer.weight_hh_l0.T + layer.bias_hh_l0).chunk(3, 1)
        reset, update = ((from_input[block] + from_state[block]).sigmoid() for block in (0, 1))
        state = (1 - update) * (from_input[2] + reset * from_state[2]).tanh() + update * state
        gates.append(update)
    outputs = layer(steps)[0]
    torch.testing.assert_close(outputs[:, -1], state)
    torch.testing.assert_close(forget_gate(layer, steps, outputs), torch.stack(gates, 1))


@pytest.mark.parametrize("recurrent", ["lstm", "gru"])
def test_gated_fusion_weights_the_attention_along_its_keys(recurrent):
    network, parts, _ = untrained("lstm-transformer", network={"recurrent": recurrent, "readout": "mean"})
    for weights in network.recurrent.parameters():
        nn.init.normal_(weights)
    attention, inputs, calls = network.encoder.layers[0].attention, inputs_of(parts), []
    attention.register_forward_hook(lambda _, given, output: calls.append((given[0], output)))
    network(*inputs)
    network.gated_fusion = False
    network(*inputs)
    (steps, fused), (_, unfused) = calls

    queries, keys, values = (part.unflatten(2, (2, 8)).transpose(1, 2) for part in attention.project(steps).chunk(3, 2))
    plain = (queries @ keys.mT / 8**0.5 + network.distance_bias()).softmax(3)
    weighted = plain * network.gate_weights(*inputs)[:, None, None]
    for matrix, output in ((plain, unfused), (weighted / weighted.sum(3, keepdim=True), fused)):
        torch.testing.assert_close(attention.merge((matrix @ values).transpose(1, 2).flatten(2)), output)
    assert (fused - unfused).abs().max() > 1e-4


def test_the_attention_bias_depends_on_the_distance_alone():
    bias = DistanceBias(10, 2)()[0]
    torch.testing.assert_close(bias[:, 1:, 1:], bias[:, :-1, :-1])
    assert len(bias[0].unique()) == 19


def test_attention_equals_pytorchs_own():
    ours, theirs = Attention(SHAPE).eval(), nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.in_proj_weight, theirs.in_proj_bias, theirs.out_proj = ours.project.weight, ours.project.bias, ours.merge
    steps = torch.randn(3, 5, 8)
    torch.testing.assert_close(ours(steps, None, slice(None)), theirs(steps, steps, steps)[0])


@pytest.mark.parametrize("norm", ["post", "pre"])
def test_skipping_unread_steps_does_not_change_the_last_one(norm):
    whole, last = (Encoder(SHAPE.replacing(norm=norm, readout=readout)).eval() for readout in ("mean", "last"))
    last.load_state_dict(whole.state_dict())
    given = torch.randn(3, 5, 8), torch.randn(3, 2, 5, 5), torch.randn(5, 8)
    torch.testing.assert_close(last(*given), whole(*given)[:, -1:])


def test_positions_are_added_after_each_sublayer():
    encoder = Encoder(SHAPE.replacing(norm="pre", readout="mean")).eval()
    for weights in encoder.layers.parameters():
        nn.init.zeros_(weights)
    steps, positions = torch.randn(3, 5, 8), torch.randn(5, 8)
    torch.testing.assert_close(encoder(steps, None, positions), encoder.norm(steps + 4 * positions))


def test_sinusoidal_positions_follow_the_usual_formula():
    expected = [np.sin(3), np.cos(3), np.sin(0.03), np.cos(0.03)]
    assert sinusoids(torch.arange(4), 4)[3].tolist() == pytest.approx(expected, abs=1e-6)


def test_recurrent_weights_start_orthogonal_with_zero_biases():
    for layer in untrained("lstm-transformer")[0].recurrent:
        torch.testing.assert_close(layer.weight_hh_l0.T @ layer.weight_hh_l0, torch.eye(16))
        assert not torch.cat([layer.bias_ih_l0, layer.bias_hh_l0]).any()


def test_each_feature_has_an_embedding_of_its_own():
    embed, steps = FeatureEmbeddings(3, 0), torch.ones(1, 1, 3)
    before, after = (embed(given).view(3, -1) for given in (steps, steps * torch.tensor([1, 2, 1])))
    assert (before != after).any(1).tolist() == [False, True, False]
    assert (before[0] != before[2]).all()


@pytest.mark.parametrize("model", NAMED)
def test_every_weight_takes_part_in_the_forecast(model):
    table = table_of(ahead=daily_wave(400, seed=1))
    network, parts, _ = untrained(model, table, FileOptions(target=("value",), known=("ahead",)))
    network(*inputs_of(parts)).square().sum().backward()
    idle = [name for name, weights in network.named_parameters() if weights.grad is None or not weights.grad.any()]
    # The backward GRU has read one step when it reaches the last, so its state is still zero there.
    assert idle == ["gru.weight_hh_l0_reverse"] * (model == "transformer-bigru")


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("transformer", {"network": {"activation": "relu"}}),
        ("transformer", {"network": {"norm": "pre"}}),
        ("transformer", {"network": {"readout": "mean"}}),
        ("transformer", {"network": {"positions": "learned"}}),
        ("transformer", {"features": {"calendar": False}}),
        ("lstm-transformer", {"network": {"recurrent_layers": 1}}),
        ("transformer-bigru", {"network": {"bigru": False}}),
        ("transformer-bigru", {"network": {"readout": "mean"}}),
    ],
)
def test_a_setting_of_the_shape_changes_the_forecast(model, changes):
    (usual, parts, _), (changed, _, _) = untrained(model), untrained(model, **changes)
    assert not torch.allclose(usual(*inputs_of(parts)), changed(*inputs_of(parts)))


def test_the_wavelet_inputs_are_the_windows_trend_and_detail():
    network, parts, _ = untrained(features={"wavelet": "db2", "calendar": False})
    history, _, calendar, covariates = inputs_of(parts)
    window, trend, detail = network.features(history, calendar, covariates)[0].T.numpy()
    approximation, *details = pywt.wavedec(window, "db2", level=2)
    np.testing.assert_allclose(trend, pywt.waverec([approximation, *map(np.zeros_like, details)], "db2"), atol=1e-5)
    np.testing.assert_allclose(trend + detail, window, atol=1e-6)


def test_pca_keeps_what_copies_of_a_covariate_share():
    signal = daily_wave(400, seed=1)
    options = FileOptions(target=("value",), feature=("one", "twice", "negated"))
    table = table_of(one=signal, twice=2 * signal, negated=-signal)
    network, parts, _ = untrained(table=table, options=options, features={"pca_components": 2, "calendar": False})
    history, _, calendar, covariates = inputs_of(parts)
    _, first, second = network.features(history, calendar, covariates).flatten(0, 1).std(0).tolist()
    assert first == pytest.approx(3**0.5, rel=0.1)
    assert second < 1e-4


def test_what_is_known_ahead_reaches_the_step_it_is_known_for():
    network, parts, _ = untrained(table=table_of(ahead=daily_wave(400)), options=FileOptions(known=("ahead",)))
    inputs = inputs_of(parts)
    before = network(*inputs)
    inputs[3][..., 30 + 2] += 1
    assert (network(*inputs) != before)[0, 0, 3].tolist() == [False, False, True, False, False, False]


def test_a_point_model_gets_its_band_from_its_validation_errors():
    run = trained(table=table_of(daily_wave(1500, noise=3)), fit={"max_steps": 60, "validation_windows": 256})
    assert run.checkpoint.config.fit.loss == "mse"
    assert run.scores["validation"].coverage == pytest.approx(0.8, abs=0.06)
    assert run.scores["test"].coverage == pytest.approx(0.8, abs=0.1)


def test_a_fitted_scaler_gives_way_to_the_built_in_model_far_outside_its_range():
    run = trained(table=table_of(daily_wave(400) + 1000 * (np.arange(400) >= 340)))
    last = run.parts.test.thinned(10**6)
    ours, builtin = Backtest.of(last, run.predictor).point, Backtest.of_builtin(last).point
    np.testing.assert_allclose(ours[-1], builtin[-1], atol=1e-3)
    assert (ours[0] != builtin[0]).all()


def test_a_classifier_never_reads_its_label():
    light = np.random.default_rng(0).normal(size=400)
    options = FileOptions(target=("label",), feature=("light",))

    def inputs(labels):
        return inputs_of(untrained("auto", table_of(labels * 1.0, light=light), options, task="classify", horizon=0)[1])

    assert all(map(torch.equal, inputs(light > 0), inputs(light < 0)))


def test_the_presets_are_the_documented_ones():
    plain, lstm, bigru = (resolve(TrainConfig(model=model)) for model in NAMED)
    assert {config.context for config in (plain, lstm, bigru)} == {96}
    assert (plain.features.scaling, plain.fit.loss, plain.fit.learning_rate) == ("min-max", "mse", 1e-3)
    assert (plain.network.width, plain.network.layers, plain.fit.batch_size, plain.fit.max_epochs) == (64, 2, 256, 50)
    assert (lstm.network.width, lstm.network.layers, lstm.fit.loss) == (128, 4, "three-scale")
    assert (lstm.fit.clipping, lstm.fit.warm_up, lstm.fit.watch_direction) == ("adaptive", "by-depth", True)
    assert (bigru.fit.loss, bigru.fit.learning_rate, bigru.fit.final_learning_rate) == ("huber", 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"features": {"wavelet": "wobble"}}, "such as haar"),
        ({"features": {"wavelet": "db8"}}, "lower wavelet_level"),
        ({"features": {"pca_components": 1}}, "lower it"),
        ({"fit": {"loss": "cross-entropy"}}, "leave fit.loss out"),
        ({"model": "auto", "network": {"width": 32}}, r"leave out \[network\]"),
        ({"task": "classify"}, "name its inputs with --feature"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_a_remedy(changes, remedy):
    with pytest.raises(RollcastError, match=remedy):
        untrained(**changes)
