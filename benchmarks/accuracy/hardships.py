"""The same origins under harder conditions."""

from dataclasses import replace

import numpy as np

from benchmarks.accuracy.served import Served
from benchmarks.accuracy.sets import Track
from benchmarks.accuracy.task import Task

SHORT_HISTORY = 100
_JUMP = 3.0  # standard deviations
_OLDEST_JUMP = 400


def after_change_of_level(task: Task) -> Task:
    """Each window's series jumps up or down for good, 1 to 400 steps before its origin."""
    rng, tracks = np.random.default_rng(0), []
    for number, first in task.origins:
        times, cells = task.tracks[number]
        is_after = np.arange(len(cells)) >= first - rng.integers(1, _OLDEST_JUMP + 1)
        # A fall is made by raising what came before, which keeps a positive series positive.
        is_raised = is_after if rng.random() < 0.5 else ~is_after
        tracks.append(Track(times, cells + _JUMP * task.deviations[number] * is_raised))
    origins = [(row, first) for row, (_, first) in enumerate(task.origins)]
    return Task(task.data, tracks, origins, task.deviations[[number for number, _ in task.origins]])


def unseen_over_seen(task: Task, knows_all: Served) -> float:
    """The MAE on every other series of a model that was trained without them, over that of one trained on all."""
    others = replace(task, origins=[(number, first) for number, first in task.origins if number % 2])
    return Served.trained(task.data, task.training[::2]).score(others).mae / knows_all.score(others).mae
