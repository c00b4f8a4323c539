"""Settles a model's spec, and its three parts, from the data and the settings."""

import heapq
from collections import Counter
from dataclasses import replace

import numpy as np

from rollcast_core.builtin.context import context_for
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.grid import Grid
from rollcast_core.preprocess.wild import wild_readings
from rollcast_core.preprocess.windows import Windows
from rollcast_core.series_options import resolve_horizon, resolve_step
from rollcast_core.spec import DEFAULT_BUFFER, Covariate, FittedScale, ModelSpec
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.calendar_features import holiday_table
from rollcast_core.time.steps import Step
from rollcast_training.config import FeatureConfig, TrainConfig
from rollcast_training.data.panel import label_text
from rollcast_training.data.splits import Part, Parts

MIN_STEPS = 12
MAX_CATEGORIES = 32
MAX_CLASSES = 64
_MIN_HISTORY = 48
_SERIES_MEASURED = 20
_MOST_PADDING = 20_000_000
_SCALER_WINDOWS = 4096


def plan(table: SeriesTable, options: FileOptions, config: TrainConfig, like_builtin: bool = False) -> ModelSpec:
    """Returns the model's spec before any scale is fitted, or raises `RollcastError` if the data is too short.

    With `like_builtin`, the model reads as much history as the built-in one does, and has its regression too.
    """
    step = resolve_step(table, options)
    fullest = heapq.nlargest(_SERIES_MEASURED, table.series.values(), key=lambda series: len(series.target))
    longest = max(_steps_of_history(series, step, options) for series in fullest)
    if longest < MIN_STEPS:
        raise RollcastError(f"too short to train on: it takes {MIN_STEPS} steps of {step}, and there are {longest}")
    if config.holidays:
        holiday_table(config.holidays)
    context = config.context or min(DEFAULT_BUFFER, longest // 2)
    min_history, buffer_steps = min(_MIN_HISTORY, context // 2), None
    if like_builtin and not config.context:
        # Each series is padded by a context, which must not take over a table of very many short ones.
        context = max(min(context_for(step), longest, _MOST_PADDING // len(table.series)), context)
        buffer_steps = min(context, DEFAULT_BUFFER)
    spec = ModelSpec(
        step=step,
        zone=options.zone,
        aggregate=options.aggregate,
        kind=options.kind,
        context=context,
        horizon=_horizon(config, step),
        buffer_steps=buffer_steps,
        min_history=min_history,
        points_per_step=max(
            _points_per_step(series, step, buffer_steps or context) for series in table.series.values()
        ),
        targets=options.target_names,
        last_step_only=config.last_step_only,
        covariates=tuple(
            Covariate(name=name, known_ahead=name in options.known)
            for name in dict.fromkeys((*options.feature, *options.known))
        ),
        holidays=config.holidays,
        regression=like_builtin and bool(options.known or config.holidays) and config.features.scaling == "window",
    )
    if config.task == "classify":
        # No baseline can stand in for a classifier, so it answers from the first reading.
        return spec.replacing(targets=(), classes=_classes(table, options), min_history=1)
    return spec


def fitted(parts: Parts, table: SeriesTable, features: FeatureConfig) -> Parts:
    """Returns the same parts, under a spec whose scales and categories come from the training period alone."""
    panel = parts.train.panel
    spec = panel.spec.replacing(
        covariates=_fit_covariates(parts.train, table), fitted_scales=_fit_scales(parts.train, features)
    )
    panel = replace(panel, spec=spec)
    return Parts(*(replace(part, panel=panel) for part in parts))


def baseline_alone(spec: ModelSpec) -> ModelSpec:
    """Returns the baseline's spec for the same task, with all the history that it reads where there is no model."""
    return spec.baseline.replacing(
        context=DEFAULT_BUFFER, last_step_only=spec.last_step_only, points_per_step=spec.points_per_step
    )


def builtin_alone(spec: ModelSpec) -> ModelSpec:
    """Returns the spec of a run that is the built-in model, for the same task and with the same covariates."""
    covariates = tuple(Covariate(name=column.name, known_ahead=column.known_ahead) for column in spec.covariates)
    return baseline_alone(spec).replacing(runs_builtin=True, covariates=covariates, holidays=spec.holidays)


def _steps_of_history(series: Series, step: Step, options: FileOptions) -> int:
    return len(np.unique(Grid(step, options.zone, options.aggregate, options.kind).snap(series.target).steps))


def _points_per_step(series: Series, step: Step, context: int) -> float:
    """Over the newest context, where a series has more than one."""
    times = series.target["time"]
    recent = times[times.searchsorted(times[-1] - context * step.duration) :] if len(times) else times
    density = (len(recent) - 1) * step.duration / max(np.ptp(recent), step.duration) if len(recent) > 1 else 1
    return round(float(density), 3) if density > 1.25 else 1.0


def _horizon(config: TrainConfig, step: Step) -> int:
    if config.task == "classify" and config.horizon in (None, 0, "0"):
        return 0
    return resolve_horizon(None if config.horizon is None else str(config.horizon), step)


def _classes(table: SeriesTable, options: FileOptions) -> tuple[str, ...]:
    if len(options.target) != 1 or options.wide:
        raise RollcastError("a classifier has one label column: give one --target, and no --wide")
    if not set(options.feature) - set(options.known):
        raise RollcastError("a classifier never reads its label: name its inputs with --feature")
    label = options.target[0]
    found = np.unique(np.concatenate([series.target["value"] for series in table.series.values()]))
    texts = table.categories.get(label)
    classes = tuple(sorted(texts.values()) if texts else map(label_text, found[~np.isnan(found)]))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise RollcastError(
            f"{label!r} holds {len(classes)} different labels, and a classifier takes 2 to {MAX_CLASSES}: "
            "choose another --target, or --task forecast"
        )
    return classes


def _fit_covariates(train: Part, table: SeriesTable) -> tuple[Covariate, ...]:
    panel = train.panel
    columns = panel.cells[panel.outputs :, panel.positions[panel.axis <= train.end]]
    covariates = []
    for covariate, cells in zip(panel.spec.covariates, columns, strict=True):
        values = cells[~np.isnan(cells)]
        if not len(values):
            raise RollcastError(f"column {covariate.name!r} is empty in the training part: leave it out")
        if texts := table.categories.get(covariate.name):
            commonest = Counter(values.tolist()).most_common(MAX_CATEGORIES)
            fit: dict[str, object] = {"categories": tuple(sorted(texts[code] for code, _ in commonest))}
        else:
            values = np.delete(values, wild_readings(values, (), beyond_doubt=True))
            fit = {"mean": float(values.mean()), "deviation": float(values.std()) if np.ptp(values) else 1.0}
        covariates.append(covariate.replacing(**fit))
    return tuple(covariates)


def _fit_scales(train: Part, features: FeatureConfig) -> tuple[FittedScale, ...]:
    """Fitted on windows, not on readings: a network sees a counter's increments."""
    spec = train.panel.spec
    if features.scaling == "window" or spec.classes:
        return ()
    windows = Windows(
        train.thinned(_SCALER_WINDOWS).cut(slice(None))[0], spec.baseline.replacing(last_step_only=spec.last_step_only)
    )
    shape = (-1, len(spec.targets), 1)
    seen = windows.inputs.history * windows.scale.reshape(shape) + windows.level.reshape(shape)
    scales = []
    for values in seen.swapaxes(0, 1):
        lowest, highest = values.min(), values.max()
        level, scale = {
            "standard": (values.mean(), values.std()),
            "min-max": (lowest, highest - lowest),
            "none": (0.0, 1.0),
        }[features.scaling]
        scales.append(FittedScale(level=level, scale=scale if highest > lowest else 1, lowest=lowest, highest=highest))
    return tuple(scales)
