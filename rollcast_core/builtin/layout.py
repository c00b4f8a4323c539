"""Where the built-in network looks in a window. Its graph takes this as input, and so fits any step and horizon.

Times are steps from the origin: 0 is the newest reading, and 1 the first step ahead. What a row *needs* is the share of
the context that must be real history, and not padding, for the row to count.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.time.clock import DAY, HOUR, MINUTE, WEEK
from rollcast_core.time.steps import Step

RECENT_STEPS = 32
PAST_STEPS = 2 * RECENT_STEPS
"""Tracks are checked against what happened at all the recent steps, and at as many older ones."""
MAIN_CYCLES, LONG_CYCLES, SHORT_CYCLES = 21, 8, 7
CHANGE_LAGS = (1, 2, 4, 12, 32, 96)
BLOCKS_BACK = (1, 2, 4, 8, 24)
"""How many seasons before the newest one each block lies that it is compared with."""
LEAD_CURVES = 8

_LEAD_KNOTS = (1, 3, 10, 40, 300)
_SHORTEST_UNEVEN_SEASON = 12

Array = TypeVar("Array")


class Seasons(NamedTuple):
    """The lengths of three cycles, in steps. They need not be whole numbers."""

    main: float
    long: float
    short: float

    @classmethod
    def of(cls, step: Step, context: int) -> "Seasons":
        """Returns the step's usual cycles that fit into the context."""
        cycles: list[float] = list(step.seasons)
        if step.unit == "micros":
            lengths = (cycle / step.duration for cycle in (DAY, WEEK, HOUR, MINUTE))
            cycles = [length for length in lengths if length in cycles or length > _SHORTEST_UNEVEN_SEASON]
        return cls.around([cycle for cycle in cycles if cycle < context] or [1], context)

    @classmethod
    def around(cls, cycles: list[float], context: int) -> "Seasons":
        """The first of the cycles is the main one. Plain multiples stand in for a longer or shorter that is missing."""
        main = cycles[0]
        multiple = main * (4 if 4 * main < context else 1)
        longer, shorter = [cycle for cycle in cycles if cycle > main], [cycle for cycle in cycles if cycle < main]
        return cls(main, min(longer, default=multiple), max(shorter, default=1))


class Layout(NamedTuple, Generic[Array]):
    """The graph's inputs that depend on the step, the context and the horizon alone."""

    sources: Array
    """[rows, PAST_STEPS + leads]: for each time, places in the window that have the same phase of a season."""
    source_needs: Array
    """[rows, 1]"""
    averages: Array
    """[averages, rows]: the weights of the tracks that are means of those rows."""
    past: Array
    """[PAST_STEPS]: the places at which tracks are checked."""
    past_needs: Array
    """[4, PAST_STEPS, 1]: for tracks of no season, and of the main, long and short one."""
    pairs: Array
    """[3, 1 + CHANGE_LAGS, RECENT_STEPS]: places and those a lag earlier; also a main and a long season before."""
    pair_needs: Array
    """[3, CHANGE_LAGS, RECENT_STEPS, 1]"""
    blocks: Array
    """[2 + BLOCKS_BACK, context]: the means of the whole window, of its newest season, and of earlier ones."""
    block_ages: Array
    """[1 + BLOCKS_BACK, 1]: a block's length, and how far back each earlier one lies, as shares of the context."""
    spans: Array
    """[2, leads, 1]: each lead, and its distance into its cycle, as shares of the context."""
    curves: Array
    """[leads, LEAD_CURVES]: the ways in which something can vary with the lead."""
    shape: Array
    """[5, 1]: the logarithms of the seasons, the context and the step."""


def make_layout(step: Step, context: int, leads: Ints, seasons: Seasons | None = None) -> Layout[np.ndarray]:
    """Returns the layout for these steps ahead, with the step's own seasons unless others are given."""
    seasons = seasons or Seasons.of(step, context)
    main, long, _ = seasons
    oldest = max(min(max(170, 4 * main, 1.5 * min(long, 7 * main)), context // 2), RECENT_STEPS)
    older = np.geomspace(oldest, RECENT_STEPS, PAST_STEPS - RECENT_STEPS).round().astype(np.int64)
    past = np.concatenate([-older, np.arange(1 - RECENT_STEPS, 1)])
    sources, ages, averages = _seasonal_rows(np.concatenate([past, leads]), seasons, context)

    lags = np.array([0, *CHANGE_LAGS])[:, None]
    pairs = past[1::2] - lags - np.array([0, round(main), round(long)])[:, None, None]
    block = round(main) if main > 3 else 4
    ends = np.minimum(block * np.array([0, *BLOCKS_BACK]), max(context - block, 0))[:, None]
    in_block = (np.arange(context)[::-1] >= ends) & (np.arange(context)[::-1] < ends + block)
    in_block = np.concatenate([np.ones((1, context)), in_block])

    def places(times: Ints) -> Ints:
        return (context - 1 + times).clip(min=0)

    def needs(steps: Floats | Ints) -> Floats:
        return (steps[..., None] - 0.5) / context

    layout = Layout(
        sources=places(sources),
        source_needs=needs(ages),
        averages=averages,
        past=places(past),
        past_needs=needs(1 - past + np.array([0, *seasons]).round()[:, None]),
        pairs=places(pairs),
        pair_needs=needs(1 - pairs[:, 1:]),
        blocks=in_block / in_block.sum(axis=1, keepdims=True),
        block_ages=np.concatenate([[[block]], ends[1:]]) / context,
        spans=np.stack([leads, (leads - 1) % main + 1])[..., None] / context,
        curves=_lead_curves(leads, seasons),
        shape=np.log([*seasons, context, (step.duration / HOUR) ** 0.4 * 50])[:, None] / 2 - 2,
    )
    return Layout(*(np.ascontiguousarray(part, np.float32 if part.dtype.kind == "f" else np.int64) for part in layout))


def _seasonal_rows(times: Ints, seasons: Seasons, context: int) -> tuple[Ints, Floats, Floats]:
    """The rows' times, the history that each takes, and the weights that average them."""
    main, long, short = seasons
    sources: list[Ints] = []
    ages: list[float] = []

    def add(at: Ints, season: float, cycles: int) -> Ints:
        sources.extend(_same_phase(at, season, cycles, context))
        ages.extend([0, *(season * np.arange(2, cycles + 1)).round()])
        return np.arange(len(sources) - cycles, len(sources))

    def smoothed(rows: Ints, season: float, stride: int, reach: int) -> dict[int, float]:
        weights = dict.fromkeys(rows.tolist(), 1.0)
        for distance in range(1, reach + 1):
            for offset in (-distance * stride, distance * stride) if distance * stride < season else ():
                nearby = add(times + offset, season, len(rows))
                weights |= dict.fromkeys(nearby.tolist(), 1 - distance / (reach + 1))
        return weights

    def fading(rows: Ints, rate: float) -> dict[int, float]:
        return dict(zip(rows.tolist(), rate ** np.arange(len(rows)), strict=True))

    of_main, of_long = add(times, main, MAIN_CYCLES), add(times, long, LONG_CYCLES)
    of_short, before_last = add(times, short, SHORT_CYCLES), add(sources[0], long, 3)
    reach = min(max(round(main / 40), 1), 8)
    tracks = [
        *(fading(of_main[:1], 1), fading(of_main, 0.6), fading(of_main, 1), smoothed(of_main[:6], main, 1, reach)),
        *(fading(of_long[:1], 1), fading(of_long, 0.65), fading(of_long, 1)),
        # A year of days is smoothed over the same weekdays.
        smoothed(of_long[:3], long, *((round(main), 2) if long > 10 * main else (1, reach))),
        fading(of_short, 0.9),
        fading(before_last, 1),
    ]
    averages = np.zeros((len(tracks), len(sources)))
    for row, weights in zip(averages, tracks, strict=True):
        row[list(weights)] = list(weights.values())
    return np.array(sources), np.array(ages), averages


def _same_phase(times: Ints, season: float, cycles: int, context: int) -> Ints:
    """[cycles, times], the newest first. Where the window has too few cycles, the later ones count again."""
    nearest = np.ceil(times / season).clip(min=1)
    held = (np.floor((times + context - 1) / season) - nearest + 1).clip(min=1)
    lags: Ints = ((nearest + np.arange(cycles)[:, None] % held) * season).round().astype(np.int64)
    return times - lags


def _lead_curves(leads: Ints, seasons: Seasons) -> Floats:
    curves = [np.interp(np.log(leads), np.log(_LEAD_KNOTS), row) for row in np.eye(len(_LEAD_KNOTS))]
    curves.append(np.cos(2 * np.pi * leads / seasons.main) / 2)
    curves += [np.log1p(((leads - 1) // season).clip(max=8)) / 2 for season in seasons[:2]]
    return np.stack(curves, axis=1)
