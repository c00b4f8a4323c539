"""One set's results, and the tables that they make."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, geometric_mean, median
from typing import Self

from benchmarks.accuracy.dirt import DIRT, dirtied
from benchmarks.accuracy.hardships import SHORT_HISTORY, after_change_of_level, unseen_over_seen
from benchmarks.accuracy.served import Served
from benchmarks.accuracy.sets import HELD_ASIDE, SPLIT_BY_SERIES
from benchmarks.accuracy.task import Score, Task
from rollcast_core.spec import Record


class Result(Record):
    name: str
    is_held_aside: bool
    precision: str | None
    scores: dict[str, Score]
    """By model, as are the next two."""
    short_history: dict[str, Score]
    changed_level: dict[str, Score]
    unseen_over_seen: float | None
    dirtied: dict[str, dict[str, Score]]
    """By model, and then by the kind of dirt."""

    @classmethod
    def measure(cls, task: Task, peers: dict[str, Score]) -> Self:
        ours = {"auto": Served.trained(task.data, task.training), "baseline": Served.baseline(task.data)}
        changed = after_change_of_level(task)
        return cls(
            name=task.data.name,
            is_held_aside=task.data in HELD_ASIDE,
            precision=ours["auto"].precision,
            scores={name: served.score(task) for name, served in ours.items()} | peers,
            short_history={name: served.score(task, SHORT_HISTORY) for name, served in ours.items()},
            changed_level={name: served.score(changed) for name, served in ours.items()},
            unseen_over_seen=unseen_over_seen(task, ours["auto"]) if task.data.name in SPLIT_BY_SERIES else None,
            dirtied={
                name: {
                    kind: task.score(served.quantiles(dirtied(task.histories(), dirt))) for kind, dirt in DIRT.items()
                }
                for name, served in ours.items()
            },
        )


def overall_table(results: Sequence[Result]) -> str:
    aside = [result for result in results if result.is_held_aside]

    def row(model: str) -> list[str]:
        scores = [result.scores[model] for result in results]
        fits = [score.fit_seconds for score in scores]
        return [
            model,
            _errors(scores),
            _errors([result.scores[model] for result in aside]),
            f"{fmean(score.coverage for score in scores):.1%}",
            f"{median(fits):.0f} / {max(fits):.0f}",
            f"{median(score.windows_per_second for score in scores):,.0f}",
        ]

    header = "model", "MAE / pinball", "held aside alone", "80% band", "fit, median / most (s)", "windows/s"
    return markdown(header, map(row, results[0].scores))


def table_by_set(results: Sequence[Result]) -> str:
    def column(model: str) -> Callable[[Result], str]:
        return lambda result: _errors([result.scores[model]])

    return _by_set(results, {model: column(model) for model in results[0].scores})


def hardship_table(results: Sequence[Result]) -> str:
    return (
        _by_set(
            results,
            {
                "precision": lambda result: str(result.precision),
                "80% band": lambda result: f"{result.scores['auto'].coverage:.0%}",
                "changed level": lambda result: _errors([result.changed_level["auto"]]),
                f"{SHORT_HISTORY} points": lambda result: _errors([result.short_history["auto"]]),
                "the baseline on them": lambda result: _errors([result.short_history["baseline"]]),
                "unseen / seen": lambda result: f"{result.unseen_over_seen:.3f}" if result.unseen_over_seen else "",
            },
        )
        + "\n"
        + _line(["geometric mean", "", "", *_hardship_means(results), ""])
    )


def dirt_table(results: Sequence[Result]) -> str:
    """The rise in error over the clean histories'."""

    def cells(model: str, kind: str) -> list[str]:
        pairs = [(result.dirtied[model][kind], result.scores[model]) for result in results]
        maes, pinballs = zip(*((one.mae / clean.mae, one.pinball / clean.pinball) for one, clean in pairs), strict=True)
        worst = results[maes.index(max(maes))].name
        return [
            f"{geometric_mean(maes) - 1:+.1%} / {geometric_mean(pinballs) - 1:+.1%}",
            f"{max(maes) - 1:+.1%}, {worst}",
        ]

    models = list(results[0].dirtied)
    header = ["dirt", *(title for model in models for title in (model, "its worst MAE"))]
    return markdown(header, ([kind, *(cell for model in models for cell in cells(model, kind))] for kind in DIRT))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(map(_line, [header, ["---"] * len(header), *rows]))


def _hardship_means(results: Sequence[Result]) -> list[str]:
    short = (_errors([result.short_history[model] for result in results]) for model in ("auto", "baseline"))
    return [_errors([result.changed_level["auto"] for result in results]), *short]


def _by_set(results: Sequence[Result], columns: dict[str, Callable[[Result], str]]) -> str:
    rows = ([one.name + " †" * one.is_held_aside, *(cell(one) for cell in columns.values())] for one in results)
    return markdown(["set († held aside)", *columns], rows)


def _errors(scores: Sequence[Score]) -> str:
    if not scores:
        return ""
    mae, pinball = (geometric_mean(errors) for errors in zip(*((one.mae, one.pinball) for one in scores), strict=True))
    return f"{mae:.3f} / {pinball:.3f}"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
