"""The vectorised routes onto the grid give what snapping one series at a time gives."""

import numpy as np
import pytest

from rollcast_core.preprocess.grid import Grid
from rollcast_core.table import NO_POINTS, make_points
from rollcast_core.time.clock import SECOND
from rollcast_core.time.steps import Step
from tests.series import START

GRIDS = [
    Grid(Step.parse(step), zone)
    for step, zone in [
        ("1min", "UTC"),
        ("1h", "Europe/Berlin"),
        ("1d", "America/New_York"),
        ("1weekday", "UTC"),
        ("1w", "Asia/Kolkata"),
        ("1mo", "Australia/Melbourne"),
    ]
]


def feed(grid, rng, end=0):
    """Of any length and phase; perhaps jittered, gappy, or with nulls."""
    width, count = grid.step.width, int(rng.choice([1, 3, 14, 15, 39, 40, 41, 90]))
    steps = np.flatnonzero(rng.random(count) >= rng.choice([0, 0.05, 0.5])) - count + end
    steps = np.append(steps, end)
    axis = grid.step.to_axis(np.array([START * SECOND]), grid.zone) + steps * width
    jitter = rng.normal(0, rng.choice([0, 0, 0.003, 0.1, 0.3]) * min(width, 86_400 * SECOND), len(steps))
    times = np.unique(grid.step.from_axis(axis, grid.zone) + rng.choice([0, 7 * SECOND]) + jitter.astype(np.int64))
    values = np.where(rng.random(len(times)) < rng.choice([0, 0, 0.1]), np.nan, rng.normal(size=len(times)))
    return make_points(times, values)


def one_by_one(grid, points, back, ahead=0, origin=None):
    origin, steps, values, *_ = grid.snap(points, origin)
    by_step = dict(zip(steps.tolist(), values.tolist(), strict=True))
    return origin, [by_step.get(step, np.nan) for step in range(1 - back, ahead + 1)]


@pytest.mark.parametrize("length", [5, 40])
@pytest.mark.parametrize("grid", GRIDS, ids=lambda grid: str(grid.step))
def test_newest_steps_equal_a_plain_loop(grid, length):
    rng = np.random.default_rng(0)
    columns = [points for points in (feed(grid, rng) for _ in range(300)) if len(grid.readings(points))]
    origins, cells, *_ = grid.newest_steps(columns, length)
    expected_origins, expected = zip(*(one_by_one(grid, points, length) for points in columns), strict=True)
    np.testing.assert_array_equal(origins, expected_origins)
    np.testing.assert_array_equal(cells, expected)


@pytest.mark.parametrize("ahead", [0, 6])
@pytest.mark.parametrize("grid", GRIDS, ids=lambda grid: str(grid.step))
def test_steps_around_an_origin_equal_a_plain_loop(grid, ahead):
    rng = np.random.default_rng(1)
    columns = [NO_POINTS, *(feed(grid, rng, int(rng.choice([-50, -2, 0, 0, 6, 6, 9]))) for _ in range(300))]
    origin = grid.step.to_axis(np.array([START * SECOND]), grid.zone).item()
    cells = grid.steps_around(columns, np.full(len(columns), origin), 30, ahead)
    np.testing.assert_array_equal(cells, [one_by_one(grid, points, 30, ahead, origin)[1] for points in columns])


def test_a_stray_point_decades_away_makes_no_giant_grid():
    grid, recent = Grid(Step.parse("1s"), "UTC"), (START + np.arange(30)) * SECOND
    origins, cells, *_ = grid.newest_steps([make_points([0, *recent], np.arange(31))], 40)
    assert origins.tolist() == [recent[-1]]
    np.testing.assert_array_equal(cells, [[*[np.nan] * 10, *range(1, 31)]])
