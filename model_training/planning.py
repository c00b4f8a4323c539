"""Settles a model's spec from the data and the settings."""

from collections import Counter

import numpy as np

from forecast_core.calendar_features import holiday_table
from forecast_core.errors import RollcastError
from forecast_core.file_options import FileOptions
from forecast_core.spec import DEFAULT_BUFFER, Covariate, ModelSpec
from forecast_core.table import SeriesTable
from forecast_core.timing import resolve_horizon, resolve_step
from model_training.config import TrainConfig
from model_training.splits import Part

MIN_STEPS = 12
MAX_CATEGORIES = 32
_MIN_HISTORY = 48


def plan(table: SeriesTable, options: FileOptions, config: TrainConfig) -> ModelSpec:
    """The spec before anything is fitted."""
    step = resolve_step(table.step, options)
    points_per_step = 1.0 if step == table.step else max(step.duration / table.step.duration, 1.0)
    longest = int(max(len(series.target) for series in table.series.values()) / points_per_step)
    if longest < MIN_STEPS:
        raise RollcastError(f"too short to train on: it takes {MIN_STEPS} steps of {step}, and there are {longest}")
    if config.holidays:
        holiday_table(config.holidays)
    context = config.context or min(DEFAULT_BUFFER, longest // 2)
    return ModelSpec(
        step=step,
        zone=options.zone,
        aggregate=options.aggregate,
        context=context,
        horizon=resolve_horizon(None if config.horizon is None else str(config.horizon), step),
        min_history=min(_MIN_HISTORY, context // 2),
        points_per_step=points_per_step,
        targets=options.target_names,
        covariates=tuple(
            Covariate(name=name, known_ahead=name in options.known)
            for name in dict.fromkeys((*options.feature, *options.known))
        ),
        holidays=config.holidays,
    )


def with_fitted_covariates(spec: ModelSpec, table: SeriesTable, train: Part) -> ModelSpec:
    """Scales and categories, from the training period alone."""
    panel = train.panel
    columns = panel.cells[len(spec.targets) :, panel.positions[panel.axis <= train.end]]
    fitted = []
    for covariate, cells in zip(spec.covariates, columns, strict=True):
        values = cells[~np.isnan(cells)]
        if not len(values):
            raise RollcastError(f"column {covariate.name!r} is empty in the training part: leave it out")
        if texts := table.categories.get(covariate.name):
            commonest = Counter(values.tolist()).most_common(MAX_CATEGORIES)
            fit: dict[str, object] = {"categories": tuple(sorted(texts[code] for code, _ in commonest))}
        else:
            fit = {"mean": float(values.mean()), "deviation": float(values.std()) if np.ptp(values) else 1.0}
        fitted.append(covariate.replacing(**fit))
    return spec.replacing(covariates=tuple(fitted))
