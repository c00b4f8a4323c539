"""The scores of a backtest, in the user's units. A score that the data leaves undefined is None."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from rollcast_core.arrays import Floats, Ints
from rollcast_core.forecast import scores
from rollcast_core.preprocess.windows import Predictor
from rollcast_core.spec import Record
from rollcast_core.time.clock import DAY, HOUR
from rollcast_training.data.splits import Part
from rollcast_training.evaluation.backtest import Backtest

HIDDEN_SHARE = 0.05

Score = Annotated[float | None, AfterValidator(lambda score: None if score is None or np.isnan(score) else score)]


class PointErrors(Record):
    """The errors of a point forecast: the model's median, or seasonal naive."""

    mae: Score
    mse: Score
    rmse: Score
    mape: Score
    """In percent, as is sMAPE."""
    zeros_left_out: int
    smape: Score
    mase: Score
    r2: Score
    p90_error: Score
    direction_accuracy: Score


class Mae(Record):
    """The mean absolute error of the model and of seasonal naive, on the same steps."""

    model: float
    seasonal_naive: float


class Scores(PointErrors):
    """All scores of a forecaster on one part, as `metrics.json` holds them."""

    windows: int
    pinball: Score
    coverage: Score
    """The share of actuals from p10 to p90."""
    seasonal_naive: PointErrors
    mae_with_hidden_inputs: Score = None
    by_step: dict[str, Mae]
    by_hour: dict[str, Mae]
    by_series: dict[str, Mae]
    by_target: dict[str, "Scores"] = Field(default_factory=dict)
    """Where there are several. The other figures then pool them."""

    @property
    def seasonal_naive_mae(self) -> float | None:
        return self.seasonal_naive.mae


class ClassScores(Record):
    """All scores of a classifier on one part, as `metrics.json` holds them."""

    windows: int
    accuracy: float
    macro_f1: float
    weighted_f1: float
    commonest_class_share: float
    accuracy_with_hidden_inputs: float | None = None
    classes: tuple[str, ...]
    confusion: list[list[int]]
    """A row for each actual class, a column for each predicted one."""


def evaluate(part: Part, network: Predictor | None, most: int = 8192) -> Scores | ClassScores | None:
    """Backtests and scores at most `most` of the part's windows. Returns None if it has none."""
    return score(Backtest.of(part.thinned(most), network), part.end) if len(part) else None


def score(backtest: Backtest, scale_end: int, hidden: Backtest | None = None) -> Scores | ClassScores:
    """Scores a backtest.

    MASE is scaled by the readings up to `scale_end`. `hidden` is the same backtest with inputs hidden.
    """
    spec = backtest.spec
    if spec.classes:
        return _score_classes(backtest, hidden)
    unit = backtest.part.panel.seasonal_changes(scale_end)[backtest.series, :, None]
    by_target = {
        name: _score_forecasts(backtest.of_target(index), unit[:, [index]], hidden and hidden.of_target(index))
        for index, name in enumerate(spec.targets if spec.targets[1:] else ())
    }
    return _score_forecasts(backtest, unit, hidden).replacing(by_target=by_target)


def point_errors(backtest: Backtest, point: Floats, scale_end: int) -> list[PointErrors]:
    """Scores another point forecast of a backtest's windows: for all targets together, and then for each."""
    unit = backtest.part.panel.seasonal_changes(scale_end)[backtest.series, :, None]
    each = (_errors(backtest.of_target(at), point[:, [at]], unit[:, [at]]) for at in range(point.shape[1]))
    return [_errors(backtest, point, unit), *each]


def _score_forecasts(backtest: Backtest, unit: Floats, hidden: Backtest | None) -> Scores:
    spec, actual = backtest.spec, backtest.actual
    leads = range(spec.first_lead, spec.horizon + 1)
    hours = backtest.wall_times()[:, None] % DAY // HOUR
    return Scores(
        **dict(_errors(backtest, backtest.point, unit)),
        windows=len(actual),
        pinball=scores.pinball(actual, backtest.output),
        coverage=scores.coverage(actual, backtest.output),
        seasonal_naive=_errors(backtest, backtest.naive, unit),
        mae_with_hidden_inputs=scores.mae(actual, hidden.point) if hidden else None,
        by_step=_mae_by(backtest, np.arange(len(leads)), leads),
        by_hour=_mae_by(backtest, hours, range(24)) if spec.step.duration < DAY else {},
        by_series=_mae_by(backtest, backtest.series[:, None, None], backtest.part.panel.series_ids),
    )


def _errors(backtest: Backtest, point: Floats, unit: Floats) -> PointErrors:
    actual = backtest.actual
    return PointErrors(
        mae=scores.mae(actual, point),
        mse=scores.rmse(actual, point) ** 2,
        rmse=scores.rmse(actual, point),
        mape=scores.mape(actual, point),
        zeros_left_out=int((actual == 0).sum()),
        smape=scores.smape(actual, point),
        mase=scores.mae(actual / unit, point / unit),
        r2=scores.r2(actual, point),
        p90_error=scores.error_percentile(actual, point, 90),
        direction_accuracy=scores.direction_accuracy(actual, point, backtest.last),
    )


def _mae_by(backtest: Backtest, groups: Ints, names: Sequence[object]) -> dict[str, Mae]:
    read = ~np.isnan(backtest.actual)
    groups = np.broadcast_to(groups, read.shape)[read]
    counts = np.bincount(groups)
    model, naive = (
        np.bincount(groups, np.abs(backtest.actual - point)[read]) / np.maximum(counts, 1)
        for point in (backtest.point, backtest.naive)
    )
    return {str(names[at]): Mae(model=model[at], seasonal_naive=naive[at]) for at in np.flatnonzero(counts).tolist()}


def _score_classes(backtest: Backtest, hidden: Backtest | None) -> ClassScores:
    classes, windows = backtest.spec.classes, len(backtest.actual)
    confusion = scores.confusion(backtest.actual, backtest.point, len(classes))
    f1, support = scores.f1_by_class(confusion), confusion.sum(axis=1)
    return ClassScores(
        windows=windows,
        accuracy=confusion.trace() / windows,
        macro_f1=np.nanmean(f1),
        weighted_f1=np.nansum(f1 * support) / windows,
        commonest_class_share=support.max() / windows,
        accuracy_with_hidden_inputs=(hidden.point == hidden.actual).mean() if hidden else None,
        classes=classes,
        confusion=confusion.tolist(),
    )
