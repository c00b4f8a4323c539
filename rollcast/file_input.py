"""From a command's arguments to the file they name."""

import logging
from argparse import Namespace
from typing import TYPE_CHECKING

from forecast_core.any_step import AnyStepForecaster
from forecast_core.errors import RollcastError
from forecast_core.file_options import FileOptions
from forecast_core.forecaster import ModelForecaster
from forecast_core.timing import resolve_step
from rollcast.options import given
from rollcast.reading import Reading, read_file

if TYPE_CHECKING:
    from forecast_core.bundle import Bundle  # loads ONNX Runtime

log = logging.getLogger(__name__)


def file_options(args: Namespace) -> FileOptions:
    return FileOptions.model_validate(given(args, FileOptions))


def load(args: Namespace, defaults: FileOptions | None = None) -> Reading:
    """Reads the file with the given options over a bundle's, and says what was understood."""
    reading = read_file(args.file, file_options(args).over(defaults or FileOptions()))
    log.info("%s", reading.summary())
    reading.require_settled()
    return reading


def forecaster_for(reading: Reading, bundle: "Bundle | None", horizon: str | None) -> ModelForecaster:
    """The bundle's model, or a zero-shot model or the baseline at the file's step."""
    options = reading.options
    if bundle and not bundle.manifest.spec.any_step:
        trained = bundle.manifest.file_options
        for name in ("step", "aggregate"):
            if getattr(options, name) != getattr(trained, name):
                raise RollcastError(f"--{name} is fixed by the bundle: leave it out, or train again")
        return bundle.forecaster
    any_step = AnyStepForecaster(bundle.forecaster if bundle else None, options.zone, None, horizon, options.aggregate)
    forecaster = any_step.at(resolve_step(reading.table.step, options))
    if bundle and options.target_names[1:]:
        raise RollcastError("a zero-shot model takes one target: add --wide to forecast each column as a series")
    return ModelForecaster(forecaster.spec.replacing(targets=options.target_names), forecaster.network)
