"""History, forecast and band as a picture."""

from collections.abc import Mapping
from functools import partial
from itertools import islice, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from forecast_core.arrays import Ints
from forecast_core.clock import to_wall
from forecast_core.forecast import Forecast, timeline
from forecast_core.forecast_table import Selection
from forecast_core.grid import Grid
from forecast_core.spec import ModelSpec
from forecast_core.table import NO_POINTS, Series
from model_training.report.figures import ACTUAL, MODEL, label_times, to_png

_MOST_PANELS = 8
_HORIZONS_OF_HISTORY = 5


def plot(
    forecasts: Mapping[str, Forecast], series: Mapping[str, Series], spec: ModelSpec, horizon: str | None
) -> bytes:
    panels = list(islice(product(forecasts, range(len(spec.targets))), _MOST_PANELS))

    def draw(figure: Figure) -> None:
        for axes, (name, target) in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
            _panel(axes, forecasts[name], series[name], spec, Selection(horizon, target=target))
            title = ", ".join(
                [name] * (len(series) > 1 or len(spec.targets) == 1) + [spec.targets[target]] * (len(spec.targets) > 1)
            )
            axes.set_title(f"{title}: forecast by the {forecasts[name].method}")
        if len(panels) < (wanted := len(forecasts) * len(spec.targets)):
            figure.suptitle(f"The first {len(panels)} of {wanted:,} forecasts")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)

    return to_png(draw, 11, 1 + 2.6 * len(panels))


def _panel(axes: Axes, forecast: Forecast, series: Series, spec: ModelSpec, selection: Selection) -> None:
    step, shown = forecast.step, max(_HORIZONS_OF_HISTORY * spec.horizon, 48)
    local = partial(_local_times, zone=spec.zone)
    points = series.features.get(spec.targets[selection.target], NO_POINTS) if selection.target else series.target
    history = Grid(step, spec.zone, spec.aggregate).steps_around([points], np.array([forecast.origin]), shown, 0)[0]
    past = step.from_axis(forecast.origin + np.arange(1 - shown, 1) * step.width, spec.zone)
    axes.plot(local(past), history, ".-", color=ACTUAL, linewidth=1.1, markersize=2, label="history")

    table = selection.table(forecast, timeline(step, spec.zone, forecast.origin, spec.horizon))
    ahead = local(np.asarray(table["timestamp"]).astype(np.int64))
    axes.plot(ahead, table["value"], ".-", color=MODEL, markersize=2 if len(ahead) > 1 else 8, label="forecast")
    edge = 0 if len(ahead) > 1 else 6  # a band of one step has no area
    axes.fill_between(ahead, table["p10"], table["p90"], color=MODEL, alpha=0.18, linewidth=edge, label="80% band")
    label_times(axes, spec.zone)


def _local_times(instants: Ints, zone: str) -> NDArray[np.datetime64]:
    return to_wall(instants, zone).astype("datetime64[us]")
