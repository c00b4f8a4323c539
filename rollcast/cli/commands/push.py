"""`rollcast push`: loads a file's history into a running service."""

import logging
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rollcast.cli.file_input import file_options, load, load_for
from rollcast.client import Client
from rollcast.client.client import POINTS_PER_REQUEST
from rollcast.client.results import RejectedPoint, RejectedPointsError
from rollcast.pushing import count_observations, in_whole_days, within_memory
from rollcast.readers.formats import read_cells
from rollcast.readers.names import folded
from rollcast.readers.roles import UnclearTargetError, with_target
from rollcast.readers.rows import read_rows
from rollcast.readers.wording import listed
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.spec import ModelSpec
from rollcast_core.table import NO_POINTS, Series, SeriesTable
from rollcast_core.time.steps import Step

log = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    if args.step or args.aggregate:
        log.warning("Note: points are pushed as the file has them. The model, or `rollcast serve`, sets the step")
    with Client(args.url) as client, _rereadable(args.file) as file:
        service = client.models()
        models = _routed_first(service, args.series_id)
        table = _read_as_routed(file, file_options(args), args.series_id, models, service)
        if args.series_id is not None and len(table.series) > 1:
            raise RollcastError(f"--series-id names one series, and the file has {len(table.series):,}: leave it out")
        spellings = {folded(name): name for model in reversed(models) for name in chain(*model["inputs"].values())}
        kept = {
            args.series_id or name: within_memory(_respelt(series, spellings), service["buffer"])
            for name, series in table.series.items()
        }
        texts = {code: text for column in table.categories.values() for code, text in column.items()}
        batches = in_whole_days(kept, {name: _zone_of(service, name) for name in kept}, texts, POINTS_PER_REQUEST)
        total = sum(map(count_observations, kept.values()))
        with tqdm(desc="pushing", total=total, unit="point") as progress:
            stored = _send(client, batches, progress.update)
    where = repr(next(iter(kept))) if len(kept) == 1 else f"{len(kept):,} series"
    too_old = f" ({total - stored:,} more were too old for the history to take)" if stored < total else ""
    print(f"Pushed {stored:,} points to {where}{too_old}")


def _send(client: Client, batches: Iterable[list[dict[str, Any]]], progress: Callable[[int], object]) -> int:
    """Rejections are raised once all is sent, as the client does."""
    sent = stored = 0
    rejected: list[RejectedPoint] = []
    for batch in batches:
        try:
            stored += client.push_many(batch, progress=progress)
        except RejectedPointsError as error:
            stored += error.accepted
            rejected += (point._replace(position=sent + point.position) for point in error.rejected)
        sent += len(batch)
    if rejected:
        raise RejectedPointsError(stored, rejected)
    return stored


@contextmanager
def _rereadable(file: Path) -> Iterator[Path]:
    """A pipe gives its content once, and the columns are looked at before the rows."""
    if not file.is_fifo():
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        with file.open("rb") as pipe, (copy := Path(folder, file.name)).open("wb") as target:
            shutil.copyfileobj(pipe, target)
        yield copy


def _route_of(service: dict[str, Any], series_id: str | None) -> str | None:
    return next((pattern for pattern in service["routes"] if fnmatchcase(series_id or "", pattern)), None)


def _zone_of(service: dict[str, Any], series_id: str) -> str:
    pattern = _route_of(service, series_id)
    of_model = (model["timezone"] for model in service["models"] if model["name"] == service["routes"].get(pattern))
    return str(service["route_options"].get(pattern, {}).get("timezone") or next(of_model, service["timezone"]))


def _routed_first(service: dict[str, Any], series_id: str | None) -> list[dict[str, Any]]:
    """Classifiers come last, since they fit any file that has their features."""
    routed = service["routes"].get(_route_of(service, series_id))
    return sorted(service["models"], key=lambda model: (model["name"] != routed, bool(model["classes"])))


def _served_as(service: dict[str, Any], series_id: str | None) -> FileOptions:
    """The service's settings for this series that bear on how its rows are read."""
    pattern = _route_of(service, series_id)
    has_own_step = any(
        one["name"] == service["routes"].get(pattern) and one["file_options"] for one in service["models"]
    )
    settings = ({} if has_own_step else service["options"]) | service["route_options"].get(pattern, {})
    return FileOptions(**{name: settings.get(name) for name in ("aggregate", "kind", "timezone")})


def _read_as_routed(
    file: Path, given: FileOptions, series_id: str | None, models: list[dict[str, Any]], service: dict[str, Any]
) -> SeriesTable:
    """Only a reading tells the ids, so the file is read again for each route that has other settings."""
    usual = _served_as(service, series_id)
    parsed = _read(file, given, usual, models, service["timezone"])
    series = dict(parsed.series)
    settings = {name: _served_as(service, series_id or name) for name in series} if service["route_options"] else {}
    for other in set(settings.values()) - {usual}:
        again = _read(file, given, other, models, service["timezone"]).series
        series |= {name: one for name, one in again.items() if settings.get(name) == other}
    return replace(parsed, series=series)


def _read(file: Path, given: FileOptions, served: FileOptions, models: list[dict[str, Any]], zone: str) -> SeriesTable:
    """Reads the file as the first served model that it fits had its own read."""
    source, local = Namespace(file=file), FileOptions(timezone=None if zone == "UTC" else zone)
    for model in models:
        if not (trained := _fitted(file, given, model)):
            continue
        log.info("Reading the file with the options of model %s", model["name"])
        options = given.over(served.over(trained.over(local)))
        if not model["classes"]:
            return load(source, options).table
        spec = ModelSpec(step=Step(1, "days"), horizon=0, classes=model["classes"])  # only its classes are read
        table = load_for(source, spec, options, labelled=False).table
        # A feature stood in for the label, also as the name of a lone series.
        is_lone = len(table.series) == 1 and folded(next(iter(table.series))) == folded(options.feature[0])
        ids = options.target[:1] if is_lone else table.series
        unlabelled = [Series(NO_POINTS, series.features) for series in table.series.values()]
        return replace(table, series=dict(zip(ids, unlabelled, strict=True)))
    if served.kind == "events" and not (given.target or given.kind or given.count or given.wide):
        # The service's kind is no request to count rows, where the file has one plain target.
        with suppress(UnclearTargetError):
            rows = read_rows(file, given)
            target = with_target(rows.cells, rows.time_columns, rows.options, [], text_target=False).target
            given = given.model_copy(update={"target": target})
    return load(source, given.over(served.over(local))).table


def _fitted(file: Path, given: FileOptions, model: dict[str, Any]) -> FileOptions | None:
    """A model's file options without the columns that this file lacks, or None if it lacks what the model forecasts."""
    if not model["file_options"]:
        return None
    trained = FileOptions.model_validate(model["file_options"])
    if not set(map(folded, given.target)) <= set(map(folded, trained.target)):
        return None
    try:
        columns = set(map(folded, read_cells(file, given.over(trained), []).names))
    except RollcastError:  # such as a sheet or an encoding that this file does not have
        return None
    present = {
        role: tuple(name for name in getattr(trained, role) if folded(name) in columns)
        for role in ("time", "target", "feature", "known")
    }
    if trained.count:  # the reader makes that column
        present["target"] = trained.target
    if model["classes"]:
        fits = present["feature"] and (present["target"] or present["feature"] == trained.feature)
        present["target"] = trained.target
    else:
        fits = present["target"] if trained.wide else present["target"][:1] == trained.target[:1]
    if not fits:
        return None
    inputs = (*trained.target_names[1:], *trained.feature, *trained.known)
    if absent := [name for name in inputs if folded(name) not in columns]:
        log.warning("Note: the file has no column %s, which model %s reads", listed(absent), model["name"])
    if present["time"] != trained.time:
        present["time"] = ()
    series = trained.series if columns.issuperset(map(folded, trained.id_columns)) else ()
    return trained.model_copy(update={**present, "series": series})


def _respelt(series: Series, spellings: dict[str, str]) -> Series:
    """The file's `Temp` is the model's `temp`: the reader ignores letter case, and the service does not."""

    names = [spellings.get(folded(name), name) for name in series.features]
    if len(set(names)) < len(names):  # the file tells columns apart by case alone
        return series
    return Series(series.target, dict(zip(names, series.features.values(), strict=True)))
