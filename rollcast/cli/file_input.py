"""Reads the file that a command's arguments name, and finds the forecaster for it."""

import logging
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.cli.options import given
from rollcast.readers import ColumnNotFound, ParsedFile, read_file
from rollcast.readers.formats import read_cells
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.forecast.any_step import AnyStepForecaster
from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.series_options import SeriesOptions, resolve_step
from rollcast_core.spec import Covariate, ModelSpec
from rollcast_core.table import Series
from rollcast_core.time.calendar_features import holiday_table
from rollcast_core.time.steps import Step

if TYPE_CHECKING:
    from rollcast_core.bundle.loading import Bundle  # loads ONNX Runtime

log = logging.getLogger(__name__)


def file_options(args: Namespace) -> FileOptions:
    """Returns the file options that were given on the command line."""
    return FileOptions.model_validate(given(args, FileOptions))


def load(args: Namespace, defaults: FileOptions | None = None, *, text_target: bool = False) -> ParsedFile:
    """Reads the file and logs what was understood. `defaults` supplies the options that were not given."""
    return _read(args.file, file_options(args).over(defaults or FileOptions()), text_target)


def load_for(args: Namespace, spec: ModelSpec, trained: FileOptions, *, labelled: bool = True) -> ParsedFile:
    """Reads the file as the model's training file was read, and gives its columns the model's names.

    With `labelled=False`, a classifier's file needs no label column.
    """
    options = file_options(args).over(trained)
    if spec.any_step:
        return _read_for_zero_shot(args.file, options, spec)
    _require_same_columns(options, trained)
    options = options.model_copy(update={"feature": trained.feature, "known": trained.known})
    model_names = (*trained.target_names[1:], *trained.feature, *trained.known)
    lacks_label = bool(spec.classes) and not labelled
    if lacks_label:  # the reader wants a target, so the first feature stands in
        options = options.model_copy(update={"target": trained.feature[:1], "feature": trained.feature[1:]})
    parsed = _read(args.file, options, text_target=bool(spec.classes), stand_in=lacks_label)

    def renamed(series: Series) -> Series:
        columns = list(series.features.values())
        if lacks_label:
            columns.insert(0, series.target)
        return Series(series.target, dict(zip(model_names, columns, strict=True)))

    all_series = {name: renamed(series) for name, series in parsed.table.series.items()}
    return replace(parsed, table=replace(parsed.table, series=all_series))


def require_same_step(parsed: ParsedFile, trained: FileOptions, step: Step) -> None:
    """Raises `RollcastError` if `--step` or `--aggregate` contradicts the model.

    A model that was trained on one point to a step has no aggregate of its own, and takes the user's.
    """
    options = parsed.options
    if options.step and Step.parse(options.step) != step:
        raise RollcastError("--step is fixed by the model: leave it out, or train again")
    if trained.aggregate and options.aggregate != trained.aggregate:
        raise RollcastError("--aggregate is fixed by the model: leave it out, or train again")


def forecaster_for(parsed: ParsedFile, bundle: "Bundle | None", horizon: str | None) -> ModelForecaster:
    """Returns the bundle's model. A zero-shot model, or the baseline if there is no bundle, runs at the file's step."""
    options = parsed.options
    own = SeriesOptions(aggregate=options.aggregate, kind=options.kind, timezone=options.timezone)
    if bundle and not bundle.manifest.spec.any_step:
        require_same_step(parsed, bundle.manifest.file_options, bundle.manifest.spec.step)
        return bundle.under(own.replacing(horizon=horizon, timezone=bundle.zone_in(options.timezone)))
    step = resolve_step(parsed.table, options)
    own = own.replacing(step=options.step, horizon=horizon)
    forecaster = AnyStepForecaster(bundle.forecaster if bundle else None, own).at(step)
    assert isinstance(forecaster, ModelForecaster)
    if bundle and options.target_names[1:]:
        raise RollcastError("a zero-shot model takes one target: add --wide to forecast each column as a series")
    return replace(forecaster, spec=forecaster.spec.replacing(targets=options.target_names))


def builtin_for(parsed: ParsedFile, horizon: str | None, holidays: str | None) -> BuiltinForecaster:
    """Returns the built-in model at the file's step. It reads the `--known` columns ahead, and no others."""
    options, baseline = parsed.options, forecaster_for(parsed, None, horizon)
    if holidays:
        holiday_table(holidays)  # refuses an unknown region
        if parsed.stamps_have_offsets and not options.timezone:
            raise RollcastError("holidays are local days, and the file's times are UTC: name its zone with --timezone")
    names = (*options.feature, *options.known)
    covariates = tuple(Covariate(name=name, known_ahead=name in options.known) for name in names)
    return BuiltinForecaster(baseline.spec.replacing(covariates=covariates, holidays=holidays), note=baseline.note)


def _read(file: Path, options: FileOptions, text_target: bool, stand_in: bool = False) -> ParsedFile:
    parsed = read_file(file, options, text_target=text_target, stand_in=stand_in)
    log.info("%s", parsed.summary())
    parsed.require_settled()
    return parsed


def _read_for_zero_shot(file: Path, options: FileOptions, spec: ModelSpec) -> ParsedFile:
    """Also reads those of the model's features that the file has, unless the options give them another use."""
    if not spec.covariates:
        return _read(file, options, text_target=False)
    cells, model_names = read_cells(file, options, []), {}
    used = {cells.find(name) for name in (*options.target, *options.feature, *options.known, *options.id_columns)}
    for covariate in spec.covariates:
        with suppress(ColumnNotFound):  # the forecast's notes say that it is missing
            column = cells.find(covariate.name)
            model_names[column] = covariate.name
            if column not in used:
                role = "known" if covariate.known_ahead else "feature"
                options = options.model_copy(update={role: (*getattr(options, role), column)})
    parsed = _read(file, options, text_target=False)
    all_series = {
        series_id: Series(one.target, {model_names.get(name, name): points for name, points in one.features.items()})
        for series_id, one in parsed.table.series.items()
    }
    return replace(parsed, table=replace(parsed.table, series=all_series))


def _require_same_columns(options: FileOptions, trained: FileOptions) -> None:
    """A model's one target may go by any name. Where there are more columns, names are all that tells them apart."""
    if options.target_names != trained.target_names and len(options.target_names + trained.target_names) > 2:
        wanted = " ".join(f"--target {name!r}" for name in trained.target_names)
        remedy = "leave --target out" if trained.target_names[1:] else "give one, or add --wide"
        raise RollcastError(f"the model was trained with {wanted}, and the targets given do not match: {remedy}")
    for role in ("feature", "known"):
        if set(getattr(options, role)) != set(names := getattr(trained, role)):
            raise RollcastError(
                f"the model's --{role} columns are {', '.join(map(repr, names)) or 'none'}: "
                f"leave --{role} out, and name the file's columns as they were named in training"
            )
