"""The same origins under harder conditions."""

from dataclasses import replace
from typing import Self

import numpy as np

from benchmarks.accuracy.dirt import DIRT, dirtied
from benchmarks.accuracy.served import Served
from benchmarks.accuracy.sets import SPLIT_BY_SERIES
from benchmarks.accuracy.task import Score, Task
from rollcast_core.spec import Record

SHORT_HISTORY = 100
_JUMP = 3.0  # standard deviations
_OLDEST_JUMP = 400


class Hardships(Record):
    """One model's scores on one set."""

    short_history: Score
    changed_level: Score
    dirtied: dict[str, Score]
    """By the kind of dirt."""
    unseen_over_seen: float | None

    @classmethod
    def measure(cls, task: Task, served: Served) -> Self:
        histories = task.histories()
        is_split = served.fit_seconds > 0 and task.data.name in SPLIT_BY_SERIES
        return cls(
            short_history=served.score(task, task.histories(SHORT_HISTORY)),
            changed_level=served.score(after_change_of_level(task)),
            dirtied={kind: served.score(task, dirtied(histories, dirt)) for kind, dirt in DIRT.items()},
            unseen_over_seen=unseen_over_seen(task, served) if is_split else None,
        )


def after_change_of_level(task: Task) -> Task:
    """Each window's series jumps up or down for good, 1 to 400 steps before its origin."""
    rng, tracks = np.random.default_rng(0), []
    for number, first in task.origins:
        track = task.tracks[number]
        is_after = np.arange(len(track.cells)) >= first - rng.integers(1, _OLDEST_JUMP + 1)
        # A fall is made by raising what came before, which keeps a positive series positive.
        is_raised = is_after if rng.random() < 0.5 else ~is_after
        tracks.append(replace(track, cells=track.cells + _JUMP * task.units[number] * is_raised))
    origins = [(row, first) for row, (_, first) in enumerate(task.origins)]
    return Task(task.data, tracks, origins, task.units[[number for number, _ in task.origins]])


def unseen_over_seen(task: Task, knows_all: Served) -> float:
    """The MAE on every other series of a model that was trained without them, over that of one trained on all."""
    others = replace(task, origins=[(number, first) for number, first in task.origins if number % 2])
    return Served.trained(task.data, task.training[::2]).score(others).mae / knows_all.score(others).mae
