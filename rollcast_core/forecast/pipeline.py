"""The steps from stored series to described forecasts, which every model shares."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import NamedTuple, TypeAlias

import numpy as np

from rollcast_core.forecast.groups import Forecaster, ForecastGroup, HistoryNeededError, NotForecastableError
from rollcast_core.forecast.long_view import LongViews
from rollcast_core.forecast.notes import closed_note, feature_notes, history_notes, silence_notes
from rollcast_core.forecast.prediction import Networks, predict_windows, prepare
from rollcast_core.forecast.results import Forecasts, Leads, Method, without_noise
from rollcast_core.history.recall import needs_history, recall
from rollcast_core.preprocess.frames import Frames, leading_columns
from rollcast_core.preprocess.grid import Grid
from rollcast_core.preprocess.kinds import detect_kind, own_step
from rollcast_core.spec import DEFAULT_BUFFER, ModelSpec
from rollcast_core.table import Series
from rollcast_core.time.schedules import usually_closed

_FULLEST_WITH_CLOSED_HOURS = 0.95
_POINTS_FOR_CLOSED_HOURS = 5000

Replacements: TypeAlias = Mapping[int, Forecasts | NotForecastableError]
"""By row, what takes the place of its forecast."""


class WindowForecasts(NamedTuple):
    """A batch's forecasts at the model's step, and the rows that another forecaster may answer better."""

    forecasts: Forecasts
    sparse: list[int]
    """The rows that lack so many readings that their own step may be a slower one."""
    refused: list[int]
    """The rows that the network is not meant for. They hold the baseline's forecast."""


def forecast_ready_rows(
    batch: Sequence[Series], reach: ModelSpec, forecast: Callable[[list[Series]], tuple[Forecasts, Replacements]]
) -> list[ForecastGroup]:
    """Calls `forecast` with the series that have a reading, and have the histories that `reach` takes."""
    usable = Grid(reach.step, reach.zone).have_readings(leading_columns(batch, reach))
    groups = [ForecastGroup([row], _nothing_to_read(reach)) for row, can in enumerate(usable) if not can]
    if unfetched := [
        row for row, one in enumerate(batch) if one.histories is None and usable[row] and needs_history(one, reach)
    ]:
        groups.append(ForecastGroup(unfetched, HistoryNeededError()))
        for row in unfetched:
            usable[row] = False
    if rows := list(compress(range(len(batch)), usable)):
        forecasts, replacements = forecast(list(compress(batch, usable)))
        if replacements:
            groups += [ForecastGroup([rows[at]], result) for at, result in replacements.items()]
            others = [at for at in range(len(rows)) if at not in replacements]
            rows, forecasts = [rows[at] for at in others], forecasts.take(others)
        if rows:
            groups.append(ForecastGroup(rows, forecasts))
    return groups


def forecast_windows(
    stored: Sequence[Series],
    spec: ModelSpec,
    leads: Leads,
    networks: Networks,
    long_spec: ModelSpec | None,
    note: str | None,
) -> WindowForecasts:
    """Forecasts each series from its window or, given a `long_spec`, from its long view where that knows better."""
    batch, network = [recall(series, spec) for series in stored], networks(spec)
    frames = Frames.from_series(batch, spec)
    windows = prepare(frames, spec, network)
    long_views = LongViews(stored, frames, windows, spec, long_spec, networks)
    prediction = predict_windows(frames, windows, spec, network, skipped=long_views.replaced)

    kinds, steps, readings = windows.kinds[:: len(spec.targets)], windows.steps[:, 0], windows.readings[:, 0]
    gappy = (readings < _FULLEST_WITH_CLOSED_HOURS * spec.context).nonzero()[0].tolist()
    closed = {
        row: places
        for row in gappy
        if kinds[row] == "level" and (places := _closed_leads(batch[row], frames.origins[row], leads, spec.zone))
    }
    methods: list[Method] = ["model" if network else "baseline"] * len(batch)
    forecasts = Forecasts(
        leads,
        frames.origins,
        windows.imputed.sum(axis=1),
        methods,
        kinds,
        [],
        prediction.quantiles[..., leads.first - spec.first_lead : leads.last + 1 - spec.first_lead],
        frames.targets,
        closed=closed,
        zone=spec.zone,
    )
    fallbacks = long_views.apply(forecasts) | prediction.fallbacks
    for row in fallbacks:
        methods[row] = "baseline"
    forecasts.quantiles = without_noise(forecasts.quantiles)
    notes = chain(
        ((row, note) for row in range(len(batch))) if note else (),
        fallbacks.items(),
        history_notes(frames, windows, spec),
        ((row, text) for row, text in silence_notes(batch, frames, windows, spec) if row not in long_views.rows),
        ((row, closed_note(len(places))) for row, places in forecasts.closed.items()),
        feature_notes(batch, frames, spec),
    )
    forecasts.notes = notes_by_row(len(batch), notes)
    sparse = (1.5 * readings <= np.maximum(steps, 2)).nonzero()[0].tolist()
    return WindowForecasts(forecasts, sparse, prediction.refused)


def forecast_slower_rows(
    batch: Sequence[Series], rows: list[int], model: Forecaster, stand_in: Callable[[ModelSpec], Forecaster]
) -> dict[int, Forecasts | NotForecastableError]:
    """Of these rows, forecasts those whose points come more slowly than the model's steps, each at its own step."""
    found: dict[int, Forecasts | NotForecastableError] = {}
    for row in rows:
        if not (own := slower_spec(batch[row], model.spec.replacing(horizon=model.leads.last))):
            continue
        [(_, result)] = stand_in(own).forecast([batch[row]])
        if isinstance(result, Forecasts):
            note = f"points arrive every {own.step}, too slowly for steps of {model.spec.step}: forecast at {own.step}"
            result.notes = [(note, *result.notes[0])]
        if isinstance(result, Forecasts | HistoryNeededError):
            found[row] = result
    return found


def slower_spec(series: Series, spec: ModelSpec) -> ModelSpec | None:
    """Where a series comes more slowly than a model's steps, a stand-in's spec that reaches as far at its own."""
    step = own_step(series.target, spec.zone, spec.kind, spec.aggregate)
    if step is None or step.duration < 1.5 * spec.step.duration:
        return None
    if (spec.kind or detect_kind(series.target, spec.aggregate).kind) in ("state", "events"):
        return None  # their silence has a value, so no step is too fine
    horizon = math.ceil(spec.horizon * spec.step.duration / step.duration - 0.05)
    own = {"step": step, "context": DEFAULT_BUFFER, "horizon": max(horizon, 1)}
    return spec.baseline.replacing(**own, last_step_only=spec.last_step_only)


def notes_by_row(rows: int, notes: Iterable[tuple[int, str]]) -> list[tuple[str, ...]]:
    by_row: list[tuple[str, ...]] = [()] * rows
    for row, note in notes:
        by_row[row] += (note,)
    return by_row


def _closed_leads(series: Series, origin: int, leads: Leads, zone: str) -> tuple[int, ...]:
    """A level has no value while a shop or an exchange is closed: not zero, and not a line across the night."""
    step, times = leads.step, series.target["time"][-_POINTS_FOR_CLOSED_HOURS:]
    if times[-1] - times[0] < len(times) * step.duration / _FULLEST_WITH_CLOSED_HOURS:
        return ()
    ahead = step.from_axis(origin + np.arange(leads.first, leads.last + 1) * step.width, zone)
    return tuple(usually_closed(times, ahead, step, zone).nonzero()[0].tolist())


def _nothing_to_read(spec: ModelSpec) -> NotForecastableError:
    wanted = "a value" if spec.targets else f"the features {', '.join(spec.feature_names)}"
    return NotForecastableError(f"the series has nothing to forecast from yet: send {wanted}")
