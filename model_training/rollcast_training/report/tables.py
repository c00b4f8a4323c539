"""Scores as tables, for the terminal, the page and the workbook. A table's first row is its header."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from rollcast_core.time.clock import to_datetime, to_wall
from rollcast_training.data.splits import Parts
from rollcast_training.evaluation.comparison import Comparison, NaiveErrors
from rollcast_training.evaluation.scores import HIDDEN_SHARE, ClassScores, PointErrors, Scores

Cell: TypeAlias = str | float | None
Rows: TypeAlias = list[list[Cell]]

_LABELS = {
    "mae": "MAE",
    "mse": "MSE",
    "rmse": "RMSE",
    "mape": "MAPE, %",
    "zeros_left_out": "zeros left out of MAPE",
    "smape": "sMAPE, %",
    "mase": "MASE",
    "r2": "R²",
    "p90_error": "90th percentile of the error",
    "direction_accuracy": "direction accuracy",
    "pinball": "pinball loss",
    "coverage": "share in the 80% band",
    "mae_with_hidden_inputs": f"MAE with {HIDDEN_SHARE:.0%} of the inputs hidden",
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "weighted_f1": "weighted F1",
    "commonest_class_share": "share of the commonest class",
    "accuracy_with_hidden_inputs": f"accuracy with {HIDDEN_SHARE:.0%} of the inputs hidden",
    "windows": "windows scored",
}
_COMPARED = ("mae", "rmse", "pinball", "coverage", "windows")


def score_table(columns: Mapping[str, PointErrors | ClassScores], corner: str = "") -> Rows:
    """Returns a table with a row for each score that some column has."""
    rows: Rows = [[label, *(getattr(one, name, None) for one in columns.values())] for name, label in _LABELS.items()]
    return [[corner, *columns], *(row for row in rows if any(cell is not None for cell in row[1:]))]


def beside_naive(scores: Mapping[str, Scores]) -> dict[str, PointErrors]:
    """Returns each part's scores, followed by those of seasonal naive on the same part."""
    return {
        name: errors
        for part, one in scores.items()
        for name, errors in ((part, one), (f"{part}, naive", one.seasonal_naive))
    }


def comparison_table(comparison: Comparison, target: str) -> Rows:
    """Returns one target's main scores, beside those of the built-in model and the best naive forecast."""
    model, (builtin, naive) = comparison.model, comparison.references
    columns: dict[str, Scores | NaiveErrors] = {"model": model, "built-in model": builtin, naive.label: naive}
    rows = score_table({name: one.by_target.get(target, one) for name, one in columns.items()}, target)
    return [rows[0], *(row for row in rows if row[0] in [_LABELS[name] for name in _COMPARED])]


def by_target(scores: Mapping[str, Scores | ClassScores], targets: tuple[str, ...]) -> dict[str, dict[str, Scores]]:
    """Regroups each part's scores by target. A classifier has no targets, so its result is empty."""
    forecasts = {part: one for part, one in scores.items() if isinstance(one, Scores)}
    return {target: {part: one.by_target.get(target, one) for part, one in forecasts.items()} for target in targets}


def confusion_table(scores: ClassScores) -> Rows:
    rows: Rows = [[name, *counts] for name, counts in zip(scores.classes, scores.confusion, strict=True)]
    return [["actual \\ predicted", *scores.classes], *rows]


def series_table(scores: Scores) -> Rows:
    """Returns a table of each series' error, the worst first."""
    ranked = sorted(scores.by_series.items(), key=lambda item: -item[1].model)
    rows: Rows = [[name, mae.model, mae.seasonal_naive] for name, mae in ranked]
    return [["series", "MAE", "seasonal naive MAE"], *rows]


def parts_table(parts: Parts) -> Rows:
    """The first and last reading of each part, in local time."""
    panel, spec = parts.train.panel, parts.train.panel.spec
    rows: Rows = [["part", "from", "to", "readings", "windows"]]
    for number, (name, part) in enumerate(parts._asdict().items()):
        if len(axis := panel.axis[parts.of_readings() == number]):
            edges = to_wall(spec.step.from_axis(np.array([axis.min(), axis.max()]), spec.zone), spec.zone)
            rows.append(
                [name, *(f"{to_datetime(edge):%Y-%m-%d %H:%M}" for edge in edges.tolist()), len(axis), len(part)]
            )
    return rows


def as_strings(rows: Rows) -> list[list[str]]:
    return [[cell_text(cell) for cell in row] for row in rows]


def cell_text(cell: Cell) -> str:
    """Formats a cell for reading, with about four significant digits."""
    if cell is None or isinstance(cell, str):
        return cell or ""
    return f"{cell:,.0f}" if 1000 <= abs(cell) < 1e12 else f"{cell:.4g}"
