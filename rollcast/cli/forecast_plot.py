"""History, forecast and band as a picture."""

from collections.abc import Sequence
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from rollcast_core.arrays import Ints
from rollcast_core.forecast.results import Forecasts, timeline
from rollcast_core.preprocess.wild import wild_readings
from rollcast_core.spec import ModelSpec
from rollcast_core.time.clock import to_wall
from rollcast_training.report.figures import ACTUAL, MODEL, label_times, to_png

_MOST_PANELS = 8
_HORIZONS_OF_HISTORY = 5


class PlottedSeries(NamedTuple):
    """A series to draw: its name, and the row of `forecasts` that belongs to it."""

    name: str
    forecasts: Forecasts
    row: int


def plot(plotted: Sequence[PlottedSeries], spec: ModelSpec) -> bytes:
    """Returns a PNG with a panel for each series and target, up to eight."""
    panels = list(islice(product(plotted, range(len(spec.targets))), _MOST_PANELS))

    def draw(figure: Figure) -> None:
        for axes, (series, target) in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
            forecast = series.forecasts.take([series.row])
            _panel(axes, forecast, spec, target)
            title = [series.name] if len(plotted) > 1 or len(spec.targets) == 1 else []
            if len(spec.targets) > 1:
                title.append(spec.targets[target])
            axes.set_title(f"{', '.join(title)}: forecast by the {forecast.methods[0]}")
        if len(panels) < (wanted := len(plotted) * len(spec.targets)):
            figure.suptitle(f"The first {len(panels)} of {wanted:,} forecasts")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)

    return to_png(draw, 11, 1 + 2.6 * len(panels))


def _panel(axes: Axes, forecast: Forecasts, spec: ModelSpec, target: int) -> None:
    step, cells = forecast.leads.step, forecast.histories[0, target].copy()
    local = partial(_local_times, zone=spec.zone)
    shown = min(max(_HORIZONS_OF_HISTORY * forecast.leads.last, 48), len(cells))
    past = local(step.from_axis(forecast.origins + np.arange(1 - len(cells), 1) * step.width, spec.zone))
    # At the top edge, or one of them would flatten everything else.
    wild = wild_readings(cells, step.seasons)
    cells[wild] = np.nan
    if len(wild := wild[wild >= len(cells) - shown]):
        edge_of_axes = axes.get_xaxis_transform()
        axes.plot(past[wild], [0.97] * len(wild), "x", color=ACTUAL, transform=edge_of_axes, label="wild reading")
    axes.plot(past[-shown:], cells[-shown:], ".-", color=ACTUAL, linewidth=1.1, markersize=2, label="history")

    timestamps = timeline(forecast.leads, spec.zone, forecast.origins.item())[1:]
    band = forecast.bands[0, target].copy()
    band[:, list(forecast.closed.get(0, ()))] = np.nan
    ahead, (low, median, high) = local(timestamps.astype(np.int64)), band
    axes.plot(ahead, median, ".-", color=MODEL, markersize=2 if len(ahead) > 1 else 8, label="forecast")
    edge = 0 if len(ahead) > 1 else 6  # a band of one step has no area
    axes.fill_between(ahead, low, high, color=MODEL, alpha=0.18, linewidth=edge, label="80% band")
    label_times(axes, spec.zone)


def _local_times(instants: Ints, zone: str) -> NDArray[np.datetime64]:
    return to_wall(instants, zone).astype("datetime64[us]")
