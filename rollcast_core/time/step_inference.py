"""Finds the step of a series from its timestamps, through jitter and gaps."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rollcast_core.arrays import Ints
from rollcast_core.time.clock import DAY, HOUR, MINUTE, SECOND
from rollcast_core.time.steps import MEAN_MONTH, Step

_USUAL_SPACINGS = np.array(
    [n * SECOND for n in (1, 2, 5, 10, 15, 20, 30)]
    + [n * MINUTE for n in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [n * HOUR for n in (1, 2, 3, 4, 6, 8, 12)]
    + [n * DAY for n in (1, 7, 14)]
)
ROUND_STEPS = [Step.parse(text) for text in ("1s", "5s", "15s", "1min", "5min", "15min", "1h", "1d", "1w", "1mo", "1y")]
_REGULAR_SHARE = 0.65
_FULLEST_SPARSE_GRID = 0.25
_FEWEST_IRREGULAR_POINTS = 6
_WEEKDAY = Step(1, "weekdays")
_VOTERS = 200


def infer_step(times: Ints, zone: str) -> Step | None:
    """The step of ascending, distinct instants. Fewer than two have none."""
    if len(times) < 2:
        return None
    spacing = typical_spacing(times)
    step = Step.lasting(spacing)
    months = round(spacing / MEAN_MONTH)
    if months and abs(spacing - months * MEAN_MONTH) < 3.5 * DAY:
        # Four-weekly data is not monthly: take whichever calendar the points keep to.
        return min(Step(months, "months"), step, key=lambda option: _misfit(times, option, zone))
    if spacing == DAY and len(times) >= 8 and _WEEKDAY.skips(times, zone).mean() < 0.01:
        return _WEEKDAY
    if len(times) < _FEWEST_IRREGULAR_POINTS or (
        spacing < 10 * DAY and times[-1] - times[0] == spacing * (len(times) - 1)
    ):
        return step
    if (halves := _half_months(times, zone)) and _misfit(times, halves, zone) < _misfit(times, step, zone):
        return halves
    gaps = np.diff(times)
    if is_regular(gaps, spacing) or (keep_to(gaps, spacing) and spacing > _FULLEST_SPARSE_GRID * mean_gap(gaps)):
        return step
    return round_step(2 * mean_gap(gaps))


def is_regular(gaps: Ints, spacing: int) -> bool:
    """Whether most points come one spacing after the last."""
    return on_time_share(gaps, spacing) >= _REGULAR_SHARE


def on_time_share(gaps: Ints, spacing: int) -> float:
    """Returns the share of the gaps that are about one spacing long."""
    return np.count_nonzero(np.abs(gaps - spacing) <= 0.4 * spacing) / len(gaps)


def mean_gap(gaps: Ints) -> int:
    """Returns the mean of the gaps without the longest, which may be an outage or lead to a stray."""
    return int((gaps.sum() - gaps.max()) // (len(gaps) - 1)) if len(gaps) > 1 else int(gaps[0])


def round_step(at_most: int) -> Step:
    """The longest step that people would choose, of up to so many microseconds."""
    return next((step for step in reversed(ROUND_STEPS) if step.duration <= at_most), ROUND_STEPS[0])


def _half_months(times: Ints, zone: str) -> Step | None:
    """The step of points on two fixed days of each month."""
    if not 13 * DAY < mean_gap(np.diff(times)) < 20 * DAY:
        return None
    month = Step(1, "months")
    days, counts = np.unique(month.to_axis(times, zone) % month.width // DAY, return_counts=True)
    if len(days) < 2:
        return None
    commonest = counts.argsort()[-2:]
    split = int(np.ptp(days[commonest]))
    fits = 13 <= split <= 17 and days[commonest].min() < split and counts[commonest].sum() >= 0.9 * len(times)
    return Step(1, "halfmonths", split) if fits else None


def infer_shared_step(all_times: Sequence[Ints], zone: str) -> Step | None:
    """The step that most points keep to, judged on an even sample of the series."""
    votes: Counter[Step] = Counter()
    for times in all_times[:: len(all_times) // _VOTERS + 1]:
        if step := infer_step(times, zone):
            votes[step] += len(times)
    return votes.most_common(1)[0][0] if votes else None


def typical_spacing(times: Ints) -> int:
    """The usual distance between two or more ascending instants, rid of jitter."""
    gaps = times[1:] - times[:-1]
    gaps.sort()
    median = int(gaps[(len(gaps) - 1) // 2])
    if gaps[0] == gaps[-1] and len(gaps) > 2:
        return median
    # Where most points are missing the median is a multiple of the step, and a shorter gap shows the step.
    for gap in (median, int(gaps[len(gaps) // 5]), int(gaps[len(gaps) // 50])):
        spacing = _without_jitter(gap, gaps)
        if keep_to(gaps, spacing):
            return spacing
    return _without_jitter(median, gaps)


def keep_to(gaps: Ints, spacing: int) -> bool:
    """Whether the gaps are whole numbers of the spacing, however many points are missing."""
    multiples = gaps / spacing
    return bool(np.mean(np.abs(multiples - np.maximum(np.rint(multiples), 1)) < 0.15) >= 0.9)


def _without_jitter(gap: int, gaps: Ints) -> int:
    alike = gaps[np.abs(gaps - gap) <= 0.4 * gap]
    if len(alike) > 2 and np.mean(alike == gap) > 0.9:
        return gap
    mean = float(alike.mean())
    usual = int(_USUAL_SPACINGS[np.abs(np.log(_USUAL_SPACINGS / mean)).argmin()])
    if abs(mean - usual) <= 0.1 * usual:
        return usual
    unit = next((unit for unit in (DAY, MINUTE, SECOND, 1000) if mean >= 1.9 * unit), 1)
    return round(mean / unit) * unit


def _misfit(times: Ints, step: Step, zone: str) -> float:
    multiples = np.diff(step.to_axis(times, zone)) / step.width
    return float(np.abs(multiples - np.rint(multiples)).mean())
