"""Opens the built-in model's graph, and runs it for any spec."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from rollcast_core.arrays import Floats32
from rollcast_core.builtin.layout import Layout, Seasons, make_layout
from rollcast_core.builtin.periods import find_periods
from rollcast_core.bundle.folders import checksum
from rollcast_core.bundle.manifest import Precision
from rollcast_core.bundle.runtime import Graph
from rollcast_core.preprocess.windows import Inputs
from rollcast_core.spec import LEVELS, ModelSpec
from rollcast_core.time.clock import DAY, WEEK
from rollcast_core.time.steps import Step

GRAPH_FILE = Path(__file__).with_name("builtin.onnx")
INPUT_NAMES = ("history", "coverage", *Layout._fields)
_NO_CYCLE = 1.0
_CELLS_PER_RUN = 400_000
"""Of the graph's largest tensor. Larger runs would leave the processor's cache."""

RunGraph: TypeAlias = Callable[[Mapping[str, np.ndarray]], Floats32]
"""Takes the `INPUT_NAMES`, and gives [rows, Q, leads]."""


@dataclass(frozen=True)
class BuiltinPredictor:
    """The built-in network as the `Predictor` of one spec. Each target of each series is forecast by itself."""

    run: RunGraph
    spec: ModelSpec

    def __call__(self, inputs: Inputs) -> Floats32:
        spec = self.spec
        history, coverage = inputs.history.reshape(-1, spec.context), inputs.coverage.reshape(-1, 1)
        steps = np.rint(coverage.ravel() * spec.context).astype(np.int64)
        seasons = Seasons.of(spec.step, spec.context)
        periods = find_periods(history, steps, seasons)
        if spec.step.duration >= WEEK:  # a few months of weeks show a trend, and nothing of a year's cycle
            periods |= dict.fromkeys((2 * steps < seasons.main).nonzero()[0].tolist(), _NO_CYCLE)
        groups: defaultdict[float | None, list[int]] = defaultdict(list)
        for row in range(len(history)):
            groups[periods.get(row)].append(row)

        output = np.empty((len(history), len(LEVELS), spec.horizon + 1 - spec.first_lead), np.float32)
        for period, rows in groups.items():
            layout = _layout(spec.step, spec.context, spec.first_lead, spec.horizon, period)
            size = max(_CELLS_PER_RUN // layout.sources.size, 8)
            for first in range(0, len(rows), size):
                some = rows[first : first + size] if periods else slice(first, first + size)
                output[some] = self.run(dict(zip(INPUT_NAMES, (history[some], coverage[some], *layout), strict=True)))
        return output.reshape(*inputs.coverage.shape, *output.shape[1:])


@dataclass(frozen=True)
class BuiltinModel:
    """The pretrained model that ships with Rollcast."""

    run: RunGraph
    version: str
    precision: Precision = "fp32"

    def predictor(self, spec: ModelSpec) -> BuiltinPredictor:
        """Returns the model as a `Predictor` for this step, context and horizon."""
        return BuiltinPredictor(self.run, spec)


@cache
def open_builtin() -> BuiltinModel:
    """Loads the built-in model, once for each process. It runs on the CPU."""
    content = GRAPH_FILE.read_bytes()
    return BuiltinModel(Graph(content).run, checksum(content)[:12])


@lru_cache(maxsize=128)
def _layout(step: Step, context: int, first_lead: int, horizon: int, period: float | None) -> Layout[np.ndarray]:
    leads = np.arange(first_lead, horizon + 1)
    if period is None:
        return make_layout(step, context, leads)
    if period == _NO_CYCLE:
        return make_layout(Step.parse("1y"), context, leads)
    # The network knows cycles as days, so it is told of the step that would make this cycle one.
    return make_layout(Step.lasting(round(DAY / period)), context, leads, Seasons.around([period], context))
