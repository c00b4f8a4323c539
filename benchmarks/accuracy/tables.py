"""The tables that the sets' results make, in Markdown. Means over sets are geometric, but for coverage."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from statistics import fmean, geometric_mean, median
from typing import get_args

from benchmarks.accuracy.data import Group
from benchmarks.accuracy.dirt import DIRT
from benchmarks.accuracy.hardships import SHORT_HISTORY
from benchmarks.accuracy.peers import STATISTICAL
from benchmarks.accuracy.results import Result
from benchmarks.accuracy.task import Score

_SET = "set († held aside)"
_COMPARISONS: tuple[tuple[Group, tuple[str, ...]], ...] = (
    ("no covariates", ("Bolt-small",)),
    ("no covariates", ("Chronos-2",)),
    ("covariates", ("Chronos-2",)),
    ("competitions", STATISTICAL),
    ("competitions", ("Chronos-2",)),
)


def comparison_table(results: Sequence[Result]) -> str:
    """The pinball loss of `builtin` and `auto` over their peers' and the baseline's, and their bands' coverage."""

    def rows(model: str) -> Iterator[list[str]]:
        parts = [[result for result in results if result.is_held_aside == is_aside] for is_aside in (False, True)]
        for title, figure in _measures(model).items():
            if any(cells := [figure(part) if part else "" for part in parts]):
                yield [model, title, *cells]

    models = [model for model in results[0].on_all_windows if model != "baseline"]
    return markdown(("model", "measure", "development", "held aside"), (row for one in models for row in rows(one)))


def _measures(model: str) -> dict[str, Callable[[Sequence[Result]], str]]:
    def over_peers(group: Group, peers: tuple[str, ...], results: Sequence[Result]) -> str:
        ratios = [
            result.scores[model].pinball / min(result.scores[peer].pinball for peer in peers)
            for result in results
            if result.group == group and result.scores.keys() >= set(peers)
        ]
        return f"{geometric_mean(ratios):.3f} ({len(ratios)} set{'s' if len(ratios) > 1 else ''})" if ratios else ""

    def coverages(results: Sequence[Result]) -> list[float]:
        return [result.on_all_windows[model].coverage for result in results]

    def worst_over_baseline(results: Sequence[Result]) -> str:
        ratios = {
            result.name: result.on_all_windows[model].pinball / baseline.pinball
            for result in results
            if (baseline := result.on_all_windows.get("baseline"))
        }
        return f"{max(ratios.values()):.3f}, {max(ratios, key=ratios.__getitem__)}" if ratios else ""

    measures: dict[str, Callable[[Sequence[Result]], str]] = {}
    for group, peers in _COMPARISONS:
        name = f"the better of {' and '.join(peers)}" if len(peers) > 1 else peers[0]
        measures[f"pinball loss over {name}, {group}"] = partial(over_peers, group, peers)
    return measures | {
        "80% band, overall": lambda results: f"{fmean(coverages(results)):.1%}",
        "80% band, by set": lambda results: f"{min(coverages(results)):.1%} to {max(coverages(results)):.1%}",
        "pinball loss over the baseline, worst set": worst_over_baseline,
    }


def overall_table(results: Sequence[Result]) -> str:
    """For every model alike, this leaves out the sets that lack some peer's score."""
    in_group = {group: _models([result for result in results if result.group == group]) for group in get_args(Group)}
    complete = [result for result in results if len(result.scores) == len(in_group[result.group])]

    def row(model: str) -> list[str]:
        own = [result for result in complete if model in result.scores]
        scores = [result.scores[model] for result in own]
        fits = [score.fit_seconds for score in scores]
        return [
            model,
            *(_errors([result.scores[model] for result in own if result.group == group]) for group in get_args(Group)),
            f"{fmean(score.coverage for score in scores):.1%}",
            f"{median(fits):.0f} / {max(fits):.0f}",
            f"{median(score.windows_per_second for score in scores):,.0f}",
        ]

    header = "MAE / pinball", *get_args(Group), "80% band", "fit, median / most (s)", "windows/s"
    return markdown(header, map(row, _models(complete)))


def table_by_set(results: Sequence[Result]) -> str:
    models = _models(results)

    def row(result: Result) -> list[str]:
        errors = (_errors([result.scores[model]]) if model in result.scores else "" for model in models)
        return [_marked(result), str(result.windows), *errors]

    return markdown([_SET, "windows", *models], map(row, results))


def band_table(results: Sequence[Result]) -> str:
    """On all windows: how much the 80% band held, and the pinball loss."""

    def row(result: Result) -> list[str]:
        scores = result.on_all_windows.values()
        return [_marked(result), *(cell for one in scores for cell in (f"{one.coverage:.1%}", f"{one.pinball:.3f}"))]

    titles = (f"{model}: {title}" for model in results[0].on_all_windows for title in ("80% band", "pinball"))
    return markdown([_SET, *titles], map(row, results))


def hardship_table(results: Sequence[Result]) -> str:
    results = [result for result in results if result.hardships]
    models = list(results[0].hardships) if results else []

    def cells(some: Sequence[Result]) -> Iterator[str]:
        yield from (_errors([result.hardships[model].changed_level for result in some]) for model in models)
        yield from (_errors([result.hardships[model].short_history for result in some]) for model in models)
        ratios = [ratio for result in some for one in result.hardships.values() if (ratio := one.unseen_over_seen)]
        yield f"{geometric_mean(ratios):.3f}" if ratios else ""

    titles = (f"{model}: {title}" for title in ("changed level", f"{SHORT_HISTORY} points") for model in models)
    rows = [[_marked(result), *cells([result])] for result in results]
    if results:
        rows.append(["geometric mean", *cells(results)])
    return markdown([_SET, *titles, "auto: unseen / seen"], rows)


def dirt_table(results: Sequence[Result]) -> str:
    """The rise in error over the clean histories'."""
    results = [result for result in results if result.hardships]
    if not results:
        return ""

    def cells(model: str, kind: str) -> list[str]:
        pairs = [(result.hardships[model].dirtied[kind], result.on_all_windows[model]) for result in results]
        maes, pinballs = zip(*((one.mae / clean.mae, one.pinball / clean.pinball) for one, clean in pairs), strict=True)
        worst = results[maes.index(max(maes))].name
        return [
            f"{geometric_mean(maes) - 1:+.1%} / {geometric_mean(pinballs) - 1:+.1%}",
            f"{max(maes) - 1:+.1%}, {worst}",
        ]

    models = list(results[0].hardships)
    header = ["dirt", *(title for model in models for title in (model, "its worst MAE"))]
    return markdown(header, ([kind, *(cell for model in models for cell in cells(model, kind))] for kind in DIRT))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table with no rows is left out."""
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    return "\n".join(lines) if len(lines) > 2 else ""


def _models(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(model for result in results for model in result.scores))


def _marked(result: Result) -> str:
    return f"{result.name} †" if result.is_held_aside else result.name


def _errors(scores: Sequence[Score]) -> str:
    if not scores:
        return ""
    return f"{geometric_mean(one.mae for one in scores):.3f} / {geometric_mean(one.pinball for one in scores):.3f}"
