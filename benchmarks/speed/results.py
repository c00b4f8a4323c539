"""Takes measurements in turns, and prints them as Markdown."""

import sys
from collections.abc import Callable, Mapping, Sequence
from statistics import median

Rounds = dict[str, list[float]]


def alternate(title: str, sides: Mapping[str, Callable[[], float]], rounds: int) -> Rounds:
    """Every side is measured once a round, so that a slow minute of the machine slows all alike."""
    figures: Rounds = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            figures[name].append(sides[name]())
            print(f"{title}, {name}: {figures[name][-1]:,.1f}", file=sys.stderr)
    return figures


def ratio(figures: Rounds, ours: str, others: Sequence[str]) -> float:
    """The median, over the rounds, of our figure over the highest of the others'."""
    return median(own / max(figures[name][turn] for name in others) for turn, own in enumerate(figures[ours]))


def report(title: str, figures: Rounds, *remarks: str) -> None:
    medians = (f"{name} {_rounded(median(some))}" for name, some in figures.items())
    print(f"| {title} | {'; '.join(medians)} | {'; '.join(remarks)} |", flush=True)


def _rounded(figure: float) -> str:
    return f"{float(f'{figure:.3g}'):,g}"
