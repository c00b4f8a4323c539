"""The report's pictures."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import LEVELS
from rollcast_training.data.batches import to_tensors
from rollcast_training.data.splits import Part
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.evaluation.scores import ClassScores, Mae, Scores
from rollcast_training.fit.history import History
from rollcast_training.fit.training import TrainingResult
from rollcast_training.networks.lstm_transformer import LstmTransformer
from rollcast_training.report.figures import ACTUAL, MODEL, NAIVE, label_times, to_png

PICTURE_FILE_NAME = (
    r"\d+-(forecast-against-actual|parts-compared|residuals|rmse-by-part|error-by-steps-ahead|error-by-hour-of-day"
    r"|confusion-matrix|loss|gate-weights)\.png"
)
"""Matches the file of every picture below. Any other picture in a run's folder is the user's."""
_STEPS_SHOWN = 336
_POINTS_SHOWN = 4000


@dataclass(frozen=True)
class Picture:
    """A PNG of the report. Its name becomes part of a file name that `PICTURE_FILE_NAME` must match."""

    name: str
    png: bytes
    is_wide: bool = False


def target_pictures(run: TrainingResult, target: int, name: str, scores: dict[str, Scores]) -> Iterator[Picture]:
    """Yields the pictures of one target. Those that show a single part show the newest that has windows."""
    backtests = {part: backtest.of_target(target) for part, backtest in run.backtests.items()}
    part = list(backtests)[-1]
    recent = Backtest.of(_end_to_end(getattr(run.parts, part)), run.predictor).of_target(target)
    yield Picture("forecast against actual", to_png(partial(_forecasts, recent, name, part), 11), is_wide=True)
    yield Picture("parts compared", to_png(partial(_parts_compared, backtests, name), 11), is_wide=True)
    yield Picture("residuals", to_png(partial(_residuals, backtests[part], part)))
    yield Picture("rmse by part", to_png(partial(_rmse_by_part, scores)))
    for label, errors in (("steps ahead", scores[part].by_step), ("hour of day", scores[part].by_hour)):
        if len(errors) > 1:
            yield Picture(f"error by {label}", to_png(partial(_errors_by, label, errors, part)))


def confusion_picture(scores: ClassScores, part: str) -> Picture:
    side = min(3 + 0.4 * len(scores.classes), 16)
    return Picture("confusion matrix", to_png(partial(_confusion, scores, part), side + 1.7, side))


def training_pictures(run: TrainingResult) -> Iterator[Picture]:
    """Yields the loss curve and, for a network that has them, the gate weights."""
    if trained := run.checkpoint.trained:
        yield Picture("loss", to_png(partial(_loss, run.history, run.checkpoint.config.fit.loss)))
        if isinstance(network := trained.network, LstmTransformer) and network.gated_fusion:
            yield Picture("gate weights", to_png(partial(_gate_weights, network, run.parts.validation)))


def _end_to_end(part: Part) -> Part:
    """The newest windows of the first series, each starting where the one before it ends."""
    panel, spec = part.panel, part.panel.spec
    origins = part.origins[panel.series[part.origins] == panel.series[part.origins[0]]]
    age = (panel.axis[origins[-1]] - panel.axis[origins]) // spec.step.width
    leads = spec.horizon + 1 - spec.first_lead
    return Part(panel, origins[(age % leads == 0) & (age < max(_STEPS_SHOWN, 3 * leads))], part.end)


def _forecasts(backtest: Backtest, name: str, part: str, figure: Figure) -> None:
    axes, spec, ids = figure.subplots(), backtest.spec, backtest.part.panel.series_ids
    wall, leads = backtest.wall_times().ravel(), backtest.actual.shape[2]
    # A line breaks where a forecast is missing.
    origins = backtest.part.panel.axis[backtest.part.origins]
    breaks = leads * (1 + np.flatnonzero(np.diff(origins) > leads * spec.step.width))
    times = np.insert(wall, breaks, wall[breaks]).astype("datetime64[us]")
    band = (backtest.output[:, 0, LEVELS.index(level)] for level in (0.1, 0.9))
    actual, point, low, high = (np.insert(line, breaks, np.nan) for line in (backtest.actual, backtest.point, *band))
    axes.plot(times, actual, ".-", color=ACTUAL, linewidth=1.1, markersize=1.5, label="actual")
    axes.plot(times, point, ".-", color=MODEL, linewidth=1.3, markersize=1.5, label="forecast")
    axes.fill_between(times, low, high, color=MODEL, alpha=0.15, linewidth=0, label="80% band")
    issued = f"{spec.horizon} steps ahead" if spec.last_step_only else f"issued every {spec.horizon} steps"
    series = f", series {ids[backtest.series[0]]}" if ids[1:] else ""
    axes.set(title=f"Forecast against actual at the end of the {part} part{series} ({issued})", ylabel=name)
    label_times(axes, spec.zone)
    figure.legend(loc="outside lower center", ncols=3)


def _parts_compared(backtests: dict[str, Backtest], name: str, figure: Figure) -> None:
    panels = figure.subplots(1, len(backtests), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (part, backtest) in zip(panels, backtests.items(), strict=True):
        shown = np.random.default_rng(0).permutation(backtest.actual.size)[:_POINTS_SHOWN]
        actual = backtest.actual.ravel()[shown]
        axes.scatter(actual, backtest.point.ravel()[shown], s=5, color=MODEL, alpha=0.25, linewidth=0)
        axes.axline((np.nanmean(actual),) * 2, slope=1, color=ACTUAL, linewidth=0.8)
        axes.set(title=part.capitalize(), xlabel=f"actual {name}")
    panels[0].set_ylabel("forecast")


def _residuals(backtest: Backtest, part: str, figure: Figure) -> None:
    axes, residuals = figure.subplots(), (backtest.actual - backtest.point)[~np.isnan(backtest.actual)]
    axes.hist(residuals, bins=50, color=MODEL)
    axes.axvline(0, color=ACTUAL, linewidth=0.8)
    axes.set(title=f"Residuals in the {part} part", xlabel="actual minus forecast", ylabel="forecast points")


def _rmse_by_part(scores: dict[str, Scores], figure: Figure) -> None:
    axes, places = figure.subplots(), np.arange(len(scores))
    for shift, colour, label, heights in (
        (-0.2, MODEL, "model", [one.rmse or 0 for one in scores.values()]),
        (0.2, NAIVE, "seasonal naive", [one.seasonal_naive.rmse or 0 for one in scores.values()]),
    ):
        axes.bar_label(axes.bar(places + shift, heights, 0.38, color=colour, label=label), fmt="{:,.4g}", padding=2)
    axes.set_xticks(places, list(scores))
    axes.set(title="RMSE by part", ymargin=0.1)
    figure.legend(loc="outside lower center", ncols=2)


def _errors_by(label: str, errors: dict[str, Mae], part: str, figure: Figure) -> None:
    axes, places = figure.subplots(), list(map(int, errors))
    axes.plot(places, [mae.model for mae in errors.values()], color=MODEL, label="model")
    axes.plot(places, [mae.seasonal_naive for mae in errors.values()], color=NAIVE, label="seasonal naive")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(
        title=f"Error by {label} in the {part} part", xlabel=label, ylabel="MAE", ylim=(0, 1.05 * axes.get_ylim()[1])
    )
    figure.legend(loc="outside lower center", ncols=2)


def _confusion(scores: ClassScores, part: str, figure: Figure) -> None:
    axes, counts = figure.subplots(), np.array(scores.confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.ndindex(counts.shape):
        colour = "white" if shares[row, column] > 0.5 else ACTUAL
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(counts)), scores.classes, rotation=90 if len(counts) > 4 else 0)
    axes.set_yticks(range(len(counts)), scores.classes)
    axes.set(title=f"Confusion matrix of the {part} part", xlabel="predicted", ylabel="actual")
    axes.grid(False)


def _loss(history: History, loss: str, figure: Figure) -> None:
    axes, taken = figure.subplots(), history.validations[1:] or history.validations
    steps = [one.step for one in taken]
    axes.plot(steps, [one.train_loss or np.nan for one in taken], ".-", color=NAIVE, label="training")
    axes.plot(steps, [one.loss for one in taken], ".-", color=MODEL, label="validation")
    axes.plot(history.best.step, history.best.loss, "o", color=ACTUAL, fillstyle="none", markersize=9, label="kept")
    axes.set(title="Loss during training", xlabel="step", ylabel=f"{loss} loss")
    figure.legend(loc="outside lower center", ncols=3)


def _gate_weights(network: LstmTransformer, part: Part, figure: Figure) -> None:
    inputs = Windows(part.thinned(128).cut(slice(None))[0], network.spec).inputs
    with torch.inference_mode():
        weights = network.eval().gate_weights(*to_tensors(inputs, torch.device("cpu"))).numpy()
    axes, steps = figure.subplots(), np.arange(1 - network.spec.context, 1)
    axes.plot(steps, weights.mean(axis=0), color=MODEL, label="mean")
    low, high = np.quantile(weights, (0.1, 0.9), axis=0)
    axes.fill_between(steps, low, high, color=MODEL, alpha=0.15, linewidth=0, label="80% of windows")
    axes.axhline(1 / len(steps), color=ACTUAL, linewidth=0.8, linestyle="--", label="equal weights")
    axes.set(title="Weights of the gated fusion", xlabel="steps from the origin", ylabel="weight")
    figure.legend(loc="outside lower center", ncols=3)
