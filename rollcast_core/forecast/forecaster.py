"""From raw points to forecasts, by a model where it applies and by the baseline elsewhere."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from rollcast_core.errors import RollcastError
from rollcast_core.forecast.long_view import apply_long_view, long_view_spec
from rollcast_core.forecast.notes import closed_note, feature_notes, history_notes, silence_notes
from rollcast_core.forecast.prediction import predict, too_little_history
from rollcast_core.forecast.results import Forecasts, Leads, Method, without_noise
from rollcast_core.history.recall import needs_history, recall
from rollcast_core.preprocess.frames import Frames, leading_columns
from rollcast_core.preprocess.grid import Grid
from rollcast_core.preprocess.kinds import detect_kind, own_step
from rollcast_core.preprocess.windows import Predictor, Windows
from rollcast_core.spec import DEFAULT_BUFFER, LEVELS, ModelSpec
from rollcast_core.table import Series
from rollcast_core.time.schedules import usually_closed

_FULLEST_WITH_CLOSED_HOURS = 0.95
_POINTS_FOR_CLOSED_HOURS = 5000


class NotForecastableError(RollcastError):
    """This series cannot be forecast yet."""


class HistoryNeededError(NotForecastableError):
    """The series' buffer is not enough, and its histories have not been fetched."""


class ForecastGroup(NamedTuple):
    """Some of a batch's rows, and what became of them. Each row is in one group, and mostly all are in the same."""

    rows: list[int]
    result: Forecasts | NotForecastableError


@dataclass(frozen=True)
class ModelForecaster:
    spec: ModelSpec
    network: Predictor | None
    """None where the baseline stands in for a model."""
    horizon: int | None = None
    """The steps to answer, where they are fewer than the model's."""
    note: str | None = None
    """On every forecast."""

    @property
    def leads(self) -> Leads:
        return Leads(self.spec.step, self.spec.first_lead, self.horizon or self.spec.horizon)

    def forecast(self, batch: Sequence[Series]) -> list[ForecastGroup]:
        spec = self.spec
        usable = Grid(spec.step, spec.zone).have_readings(leading_columns(batch, spec))
        groups = [ForecastGroup([row], self._nothing_to_read()) for row, can in enumerate(usable) if not can]
        reach = spec if self.network else long_view_spec(spec) or spec
        if unfetched := [
            row for row, one in enumerate(batch) if one.histories is None and usable[row] and needs_history(one, reach)
        ]:
            groups.append(ForecastGroup(unfetched, HistoryNeededError()))
            for row in unfetched:
                usable[row] = False
        if rows := list(compress(range(len(batch)), usable)):
            ready = list(compress(batch, usable))
            recalled = [recall(series, spec) for series in ready]
            frames = Frames.from_series(recalled, spec)
            forecasts, exceptions = (
                self._classify(recalled, frames) if spec.classes else self._forecast(ready, recalled, frames)
            )
            if exceptions:
                groups += [ForecastGroup([rows[at]], result) for at, result in exceptions.items()]
                others = [at for at in range(len(rows)) if at not in exceptions]
                rows, forecasts = [rows[at] for at in others], forecasts.take(others)
            if rows:
                groups.append(ForecastGroup(rows, forecasts))
        return groups

    def _forecast(
        self, stored: Sequence[Series], batch: Sequence[Series], frames: Frames
    ) -> tuple[Forecasts, Mapping[int, Forecasts | NotForecastableError]]:
        """With what takes the place of some rows. `batch` holds the `stored` series as they are recalled."""
        spec = self.spec
        quantiles, windows, objections = predict(frames, spec, self.network)
        methods: list[Method] = ["model" if self.network else "baseline"] * len(batch)
        for row in objections:
            methods[row] = "baseline"
        kinds, steps, readings = windows.kinds[:: len(spec.targets)], windows.steps[:, 0], windows.readings[:, 0]
        sparse = (1.5 * readings <= np.maximum(steps, 2)).nonzero()[0].tolist()
        slower = {row: own for row in sparse if (own := self._at_own_step(stored[row]))}
        gappy = (readings < _FULLEST_WITH_CLOSED_HOURS * spec.context).nonzero()[0].tolist()
        closed = {
            row: leads
            for row in gappy
            if kinds[row] == "level" and (leads := self._closed_leads(batch[row], frames.origins[row]))
        }
        forecasts = Forecasts(
            self.leads,
            frames.origins,
            windows.imputed.sum(axis=1),
            methods,
            kinds,
            [],
            quantiles[..., : self.leads.last + 1 - spec.first_lead],
            frames.targets,
            closed=closed,
            zone=spec.zone,
        )
        seen_whole = set() if self.network else apply_long_view(forecasts, stored, spec, windows.trends)
        forecasts.quantiles = without_noise(forecasts.quantiles)
        notes = chain(
            ((row, self.note) for row in range(len(batch))) if self.note else (),
            objections.items(),
            history_notes(frames, windows, spec),
            ((row, note) for row, note in silence_notes(batch, frames, windows, spec) if row not in seen_whole),
            ((row, closed_note(len(leads))) for row, leads in forecasts.closed.items()),
            feature_notes(batch, frames, spec),
        )
        forecasts.notes = _by_row(len(batch), notes)
        return forecasts, slower

    def _closed_leads(self, series: Series, origin: int) -> tuple[int, ...]:
        """A level has no value while a shop or an exchange is closed: not zero, and not a line across the night."""
        spec = self.spec
        times = series.target["time"][-_POINTS_FOR_CLOSED_HOURS:]
        if times[-1] - times[0] < len(times) * spec.step.duration / _FULLEST_WITH_CLOSED_HOURS:
            return ()
        ahead = spec.step.from_axis(
            origin + np.arange(spec.first_lead, self.leads.last + 1) * spec.step.width, spec.zone
        )
        return tuple(usually_closed(times, ahead, spec.step, spec.zone).nonzero()[0].tolist())

    def _classify(
        self, batch: Sequence[Series], frames: Frames
    ) -> tuple[Forecasts, Mapping[int, NotForecastableError]]:
        spec = self.spec
        assert self.network, "no baseline stands in for a classifier"
        probabilities = self.network(Windows(frames, spec).inputs)
        has_reading = ~np.isnan(frames.covariates[..., : spec.context]).all(axis=1)
        readings = has_reading.sum(axis=1)
        forecasts = Forecasts(
            Leads(spec.step, spec.horizon, spec.horizon),
            frames.origins,
            spec.context - has_reading.argmax(axis=1) - readings,
            ["model"] * len(batch),
            ["state"] * len(batch),
            _by_row(len(batch), feature_notes(batch, frames, spec)),
            np.empty((len(batch), 0, len(LEVELS), 1)),
            frames.targets,
            [(spec.classes[row.argmax()], float(row.max())) for row in probabilities],
            zone=spec.zone,
        )
        short = np.flatnonzero(readings < spec.min_history).tolist()
        return forecasts, {row: NotForecastableError(too_little_history(spec, readings[row])) for row in short}

    def _nothing_to_read(self) -> NotForecastableError:
        wanted = "a value" if self.spec.targets else f"the features {', '.join(self.spec.feature_names)}"
        return NotForecastableError(f"the series has nothing to forecast from yet: send {wanted}")

    def _at_own_step(self, series: Series) -> Forecasts | HistoryNeededError | None:
        """The baseline's forecast of a series whose points come more slowly than this model's steps."""
        spec = self.spec
        if not (own := slower_spec(series, spec.replacing(horizon=self.leads.last))):
            return None
        [(_, forecast)] = ModelForecaster(own, None).forecast([series])
        if not isinstance(forecast, Forecasts):
            return forecast if isinstance(forecast, HistoryNeededError) else None
        note = f"points arrive every {own.step}, too slowly for steps of {spec.step}: forecast at {own.step}"
        forecast.notes = [(note, *forecast.notes[0])]
        return forecast


def _by_row(rows: int, notes: Iterable[tuple[int, str]]) -> list[tuple[str, ...]]:
    by_row: list[tuple[str, ...]] = [()] * rows
    for row, note in notes:
        by_row[row] += (note,)
    return by_row


def slower_spec(series: Series, spec: ModelSpec) -> ModelSpec | None:
    """Where a series comes more slowly than a model's steps, the baseline's spec that reaches as far at its own."""
    step = own_step(series.target, spec.zone, spec.kind, spec.aggregate)
    if step is None or step.duration < 1.5 * spec.step.duration:
        return None
    if (spec.kind or detect_kind(series.target, spec.aggregate).kind) in ("state", "events"):
        return None  # their silence has a value, so no step is too fine
    horizon = math.ceil(spec.horizon * spec.step.duration / step.duration - 0.05)
    own = {"step": step, "context": DEFAULT_BUFFER, "horizon": max(horizon, 1)}
    return spec.baseline.replacing(**own, last_step_only=spec.last_step_only)
