import logging
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain
from typing import Any

from tqdm import tqdm

from forecast_core.errors import RollcastError
from forecast_core.file_options import FileOptions
from forecast_core.table import NO_POINTS, Series
from rollcast.client import Client
from rollcast.file_input import file_options
from rollcast.pushing import count_observations, to_observations, within_buffer
from rollcast.reading import ColumnNotFound, Reading, read_file

log = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    with Client(args.url) as client:
        service = client.models()
        reading, is_labelled = _read(args, service)
        log.info("%s", reading.summary())
        reading.require_settled()
        table = reading.table
        if args.series_id is not None and len(table.series) > 1:
            raise RollcastError(f"--series-id names one series, and the file has {len(table.series):,}: leave it out")
        kept = {
            args.series_id or name: within_buffer(
                Series(NO_POINTS, one.features) if is_labelled else one, service["buffer"]
            )
            for name, one in table.series.items()
        }
        observations = chain.from_iterable(to_observations(name, one, table.categories) for name, one in kept.items())
        with tqdm(desc="pushing", total=sum(map(count_observations, kept.values())), unit="point") as progress:
            sent = client.push_many(observations, progress=progress.update)
    where = repr(next(iter(kept))) if len(kept) == 1 else f"{len(kept):,} series"
    print(f"Pushed {sent:,} points to {where} (the service keeps the newest {service['buffer']:,} of a series)")


def _read(args: Namespace, service: dict[str, Any]) -> tuple[Reading, bool]:
    """Reads the file as a served model's own was read, if it has those columns. Says if the target is a class."""
    given = file_options(args)
    local = FileOptions(timezone=None if service["timezone"] == "UTC" else service["timezone"])
    for model, options in _trained_options(service, given):
        is_classifier = bool(model["classes"])
        try:
            reading = read_file(args.file, given.over(options.over(local)), text_target=is_classifier)
        except ColumnNotFound:
            continue
        log.info("Reading the file with the options of model %s", model["name"])
        return reading, is_classifier
    return read_file(args.file, given.over(local)), False


def _trained_options(service: dict[str, Any], given: FileOptions) -> Iterator[tuple[dict[str, Any], FileOptions]]:
    for model in service["models"]:
        if model["file_options"]:
            options = FileOptions.model_validate(model["file_options"])
            if given.target in ((), options.target):
                yield model, options
                if options.series:  # a file of one series has no such column
                    yield model, options.model_copy(update={"series": None})
