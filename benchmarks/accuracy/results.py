"""What is measured on one set."""

import time
from collections.abc import Callable, Sequence
from typing import Self

from benchmarks.accuracy.data import Group
from benchmarks.accuracy.hardships import Hardships
from benchmarks.accuracy.served import Served
from benchmarks.accuracy.sets import HELD_ASIDE
from benchmarks.accuracy.task import Score, Task
from rollcast_core.spec import Record

MODELS: dict[str, Callable[[Task], Served]] = {
    "builtin": lambda task: Served.builtin(task.data),
    "auto": lambda task: Served.trained(task.data, task.training),
    "baseline": lambda task: Served.baseline(task.data),
}


class Result(Record):
    name: str
    group: Group
    is_held_aside: bool
    windows: int
    """How many of them `scores` covers."""
    scores: dict[str, Score]
    """By model, on the windows that all of them answered."""
    on_all_windows: dict[str, Score]
    """Rollcast's models alone. The peers' windows are too few to measure a band's coverage."""
    hardships: dict[str, Hardships]

    @classmethod
    def measure(cls, task: Task, models: Sequence[str], peers: dict[str, Score], *, hardships: bool = False) -> Self:
        shared, rows = (task.for_peers(), task.peer_rows) if peers else (task, list(range(len(task.origins))))
        scores, on_all_windows, harder = {}, {}, {}
        for model in models:
            served = MODELS[model](task)
            histories = served.stored(task.histories())
            served.quantiles(histories[:1])  # the first call fills caches
            start = time.process_time()
            quantiles = served.quantiles(histories)
            rate = len(histories) / (time.process_time() - start)
            scores[model] = shared.score(quantiles[rows], served.fit_seconds, rate)
            on_all_windows[model] = task.score(quantiles, served.fit_seconds, rate)
            if hardships and task.data.group == "no covariates":
                harder[model] = Hardships.measure(task, served)
        return cls(
            name=task.data.name,
            group=task.data.group,
            is_held_aside=task.data in HELD_ASIDE,
            windows=len(rows),
            scores=scores | peers,
            on_all_windows=on_all_windows,
            hardships=harder,
        )
