"""Scoring a batch at once gives what a plain loop over one series gives."""

from itertools import cycle

import numpy as np
import pytest

from rollcast_core.forecast.results import Forecasts, Leads
from rollcast_core.time.steps import Step
from rollcast_service.engine.scoring import Scorecards

STEP, SEASON, CONTEXT, HORIZON = Step.parse("1d"), 7, 30, 5


def forecast(values, origin, rng, horizon=HORIZON):
    quantiles = np.sort(rng.normal(size=(1, 1, 7, horizon)), axis=2)
    history = np.pad(values[: origin + 1], (CONTEXT, 0), constant_values=np.nan)[-CONTEXT:]
    return Forecasts(
        Leads(STEP, 1, horizon),
        np.array([origin * STEP.width]),
        np.zeros(1),
        ["model"],
        ["level"],
        [()],
        quantiles,
        history[None, None],
    )


def plain_sums(values, forecasts):
    sums, held, counted = np.zeros(4), forecasts[0], set()
    for newest in forecasts[1:]:
        start, now = held.origins[0] // STEP.width, newest.origins[0] // STEP.width
        for at in range(max(start, now - CONTEXT) + 1, min(start + HORIZON, now) + 1):
            earlier = [values[back] for back in range(at - SEASON, max(now - CONTEXT, -1), -SEASON)]
            naive = next((value for value in earlier if not np.isnan(value)), None)
            if at not in counted and naive is not None and not np.isnan(values[at]):
                low, median, high = held.bands[0, 0, :, at - start - 1]
                sums += 1, low <= values[at] <= high, abs(values[at] - median), abs(values[at] - naive)
            counted.add(at)
        if now == start or now >= start + HORIZON:
            held = newest
    return sums


@pytest.mark.parametrize("seed", range(3))
def test_the_sums_equal_a_plain_loop_through_gaps_jumps_and_repeats(seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((40, 1000)) < rng.choice([0, 0.3], (40, 1)), np.nan, rng.normal(size=(40, 1000)))
    origins = rng.choice([0, 1, 1, 1, 2, 6, 28, 40], (40, 20)).cumsum(axis=1)
    issued = [[forecast(row, origin, rng) for origin in some] for row, some in zip(values, origins, strict=True)]
    packed, added = [b""] * 40, 0
    for batch in zip(*issued, strict=True):
        cards = Scorecards(packed, Leads(STEP, 1, HORIZON))
        added += cards.update(batch, np.zeros(40, bool)).added[:, :4]
        packed = [card for card, _ in cards.pack()]
    expected = list(map(plain_sums, values, issued))
    np.testing.assert_allclose(cards.recent_sums, expected, rtol=1e-5)
    np.testing.assert_allclose(added[:, :2], np.array(expected)[:, :2])


def scored_in_turn(values, origins, horizons):
    rng, packed = np.random.default_rng(0), b""
    for origin, horizon in zip(origins, cycle(horizons)):
        cards = Scorecards([packed], Leads(STEP, 1, horizon))
        cards.update([forecast(values, origin, rng, horizon)], np.zeros(1, bool))
        [(packed, _)] = cards.pack()
    return cards


def test_replicas_with_different_horizons_score_every_step():
    values = np.random.default_rng(0).normal(size=100)
    assert scored_in_turn(values, range(30, 91), [5, 9]).recent_sums[0, 0] == 60


def test_old_errors_are_forgotten():
    values = np.random.default_rng(0).normal(size=700) * np.where(np.arange(700) < 300, 1000, 1)
    cards = scored_in_turn(values, range(30, 700), [HORIZON])
    steps, _, error, _ = cards.recent_sums[0]
    assert (steps + cards.cards["forgotten"][0], 168 <= steps < 345, error / steps < 2) == (669, True, True)
