"""The demo's model and feed: a year of hourly bike rentals, with the temperature known a day ahead."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from rollcast.client import Client, ServiceError
from rollcast.pushing import to_observations
from rollcast.readers import ParsedFile, read_file
from rollcast_core.bundle.publishing import require_bundle_folder
from rollcast_core.file_options import FileOptions
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_core.table import Points, Series, make_points
from rollcast_core.time import clock

log = logging.getLogger(__name__)

SAMPLE = Path(__file__).parent / "sample" / "bikes.csv"
SERIES_ID = "bikes"
SECONDS_PER_POINT = 1.0
_REPLAYED_POINTS = 1200  # within the test part, which the model has not seen
_SENT_AHEAD = 2 * clock.DAY  # past the horizon, since the sample lacks some hours


def make_bundle(folder: Path) -> None:
    """Trains a model on the sample and exports it to the folder. This needs the `train` extra.

    Raises `RollcastError`, before training, if the folder holds other files and is not a bundle.
    """
    # The feed alone runs where torch is not installed.
    from rollcast_export.export import export
    from rollcast_training.config import TrainConfig
    from rollcast_training.fit.training import train

    require_bundle_folder(folder)
    log.info("Training on the hourly bike rentals of 2011 in Washington, D.C. (Fanaee-T, UCI, CC BY 4.0)")
    parsed = _read_sample()
    checkpoint = train(parsed.table, parsed.options, TrainConfig(horizon=24)).checkpoint
    log.info("Exporting to ONNX")
    export(checkpoint, folder)


def replay(client: Client) -> Iterator[None]:
    """Sends the sample to the service, one more point each time that the iterator is advanced, without end.

    The sample is moved by whole weeks, so that it ends within a week of now.
    """
    [sample] = _read_sample().table.series.values()
    while True:
        shift = (clock.now() - int(sample.target["time"][-1])) // clock.WEEK * clock.WEEK
        values, temperatures = (
            make_points(points["time"] + shift, points["value"])
            for points in (sample.target, sample.features["temperature"])
        )
        with contextlib.suppress(ServiceError):
            client.delete(SERIES_ID)
        first = len(values) - _REPLAYED_POINTS
        sent_until = int(values["time"][first - DEFAULT_BUFFER])
        known_until = sent_until
        for time in values["time"][first:].tolist():
            ahead = _between(temperatures, known_until, time + _SENT_AHEAD)
            client.push_many(
                to_observations(SERIES_ID, Series(_between(values, sent_until, time), {"temperature": ahead}), {})
            )
            sent_until, known_until = time, time + _SENT_AHEAD
            yield


def _read_sample() -> ParsedFile:
    return read_file(SAMPLE, FileOptions(target=("rentals",), known=("temperature",)))


def _between(points: Points, after: int, until: int) -> Points:
    return points[(points["time"] > after) & (points["time"] <= until)]
