from itertools import islice

import numpy as np
import pytest
import torch

from rollcast_core.builtin.layout import Layout, make_layout
from rollcast_core.spec import MEDIAN
from rollcast_core.time.steps import Step
from rollcast_training.networks.builtin.blender import Blender
from rollcast_training.networks.builtin.features import FeatureExtractor
from rollcast_training.pretraining.corpus import made_up_examples, real_examples
from rollcast_training.pretraining.examples import Examples
from rollcast_training.pretraining.learning import pretrain
from rollcast_training.pretraining.real import RealSet
from rollcast_training.pretraining.synthetic import SeriesGenerator
from tests.series import daily_wave


@pytest.mark.parametrize("step", ["1h", "5min", "11min", "1d", "1mo"])
def test_a_track_never_reads_the_step_that_it_is_checked_against(step):
    history = torch.zeros(1, 500)
    history[0, -1] = 1
    layout = Layout(*map(torch.from_numpy, make_layout(Step.parse(step), 500, np.arange(1, 25))))
    over_the_last_step = FeatureExtractor()(history, torch.ones(1, 1), layout).deviations[:16, 0, 0]
    assert over_the_last_step.tolist() == pytest.approx([1] * 16)


@pytest.mark.parametrize("step", ["5min", "1h", "1d", "1w", "1mo"])
def test_synthetic_series_are_finite_and_some_have_the_steps_season(step):
    generator = SeriesGenerator(Step.parse(step), np.random.default_rng(0))
    series, season = np.array([generator.series() for _ in range(60)]), generator.step.seasons[0]
    assert np.isfinite(series).all()
    whole, half = (np.abs(series[:, lag:] - series[:, :-lag]).mean(axis=1) for lag in (season, season // 2))
    assert np.mean(whole < 0.8 * half) > 0.15


def test_real_series_with_gaps_give_finite_examples_at_coarser_steps_too():
    values = daily_wave(4000)
    values[1000:1300] = np.nan
    cuts = list(islice(real_examples([RealSet("wave", Step.parse("1h"), [values])], np.random.default_rng(0)), 30))
    assert all(tensor.isfinite().all() for tensor in Examples.joined(cuts).features)
    assert len({cut.features.window[0, -4].item() for cut in cuts}) > 1  # the feature that tells the step


@pytest.mark.slow
def test_pretraining_learns_what_holds_for_other_series():
    stream = made_up_examples(np.random.default_rng(0))
    unseen = Examples.joined(list(islice(made_up_examples(np.random.default_rng(1)), 12)))
    features, future = unseen.batch(torch.arange(len(unseen.future)))

    @torch.no_grad()
    def error(blender):
        return ((blender(features)[MEDIAN] - future).abs() / (features.unit + 0.02)).clamp(max=20).nanmean()

    blender = Blender()
    at_first = error(blender)
    assert list(pretrain(blender, stream, 20))[-1] == 20
    assert error(Blender.pretrained()) < error(blender) < 0.97 * at_first
