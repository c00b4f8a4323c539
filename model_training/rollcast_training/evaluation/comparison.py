"""What a model is compared with, to tell whether training has paid: the built-in model and the best naive forecast."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from rollcast_core.arrays import Floats
from rollcast_core.time.clock import DAY, WEEK
from rollcast_core.time.steps import Step
from rollcast_training.data.splits import Part
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.evaluation.scores import PointErrors, Scores, point_errors, score

_YEAR = 364 * DAY
_SMALLEST_GAIN = 0.01


class NaiveErrors(PointErrors):
    """The errors of seasonal naive at the better of the step's two main seasons."""

    season: int
    """In steps."""
    label: str
    """Such as "same as last week"."""
    by_target: dict[str, PointErrors] = Field(default_factory=dict)
    """Where there are several. The other figures then pool them."""


class References(NamedTuple):
    """The scores of what needs no training, on the windows of one part."""

    builtin: Scores
    best_naive: NaiveErrors

    def gain(self, model: Scores) -> float | None:
        """Returns the share by which a model's pinball loss on the same windows is below the built-in model's.

        It is 0 where the model is worse or as good as level, and None where there was nothing to score.
        """
        own, builtin = model.pinball, self.builtin.pinball
        if own is None or builtin is None:
            return None
        return 1 - own / builtin if own < (1 - _SMALLEST_GAIN) * builtin else 0.0

    def verdict(self, model: Scores) -> str | None:
        """Returns a sentence if the model, scored on the same windows, does not beat the built-in one."""
        own, builtin = model.pinball, self.builtin.pinball
        if self.gain(model) != 0:
            return None
        return (
            "This model does not beat the built-in one, which needs no training: "
            f"its pinball loss is {own:.4g}, against {builtin:.4g}."
        )


class Comparison(NamedTuple):
    """A model's scores and the references', on the same windows of the named part."""

    part: str
    model: Scores
    references: References


def score_references(part: Part, scale_end: int) -> References:
    """Backtests and scores the references on a forecaster's part. MASE is scaled by the readings up to `scale_end`.

    Example:
        references = score_references(part, part.end)
        print(references.verdict(score(Backtest.of(part, network), part.end)))
    """
    backtest = Backtest.of_builtin(part)
    builtin = score(backtest, scale_end)
    assert isinstance(builtin, Scores), "a classifier has no references"
    return References(builtin, _best_naive(backtest, scale_end))


def _best_naive(backtest: Backtest, scale_end: int) -> NaiveErrors:
    spec, deviations = backtest.spec, backtest.part.deviations()[..., None]
    points = {season: _repeated(backtest, season) for season in spec.step.seasons[:2] or (1,)}
    season = min(points, key=lambda one: np.nansum(np.abs(backtest.actual - points[one]) / deviations))
    pooled, *by_target = point_errors(backtest, points[season], scale_end)
    return NaiveErrors(
        **dict(pooled),
        season=season,
        label=_label(season, spec.step),
        by_target=dict(zip(spec.targets, by_target, strict=True)) if spec.targets[1:] else {},
    )


def _repeated(backtest: Backtest, season: int) -> Floats:
    """The last season, which may lie beyond a window. Where it has no reading, the usual seasonal naive."""
    spec, part = backtest.spec, backtest.part
    earlier = part.panel.looking_back(part.origins, -np.arange(spec.first_lead, spec.horizon + 1) % season)
    return np.where(np.isnan(earlier), backtest.naive, earlier)


def _label(season: int, step: Step) -> str:
    duration = season * step.duration
    if step.unit == "weekdays" and season > 1:
        duration = WEEK
    if _YEAR <= duration <= _YEAR + 2 * DAY:
        return "same as last year"
    names = {DAY: "same as yesterday", WEEK: "same as last week"}
    return names.get(duration, f"same as {season} steps ago" if season > 1 else "last value")
