"""A run folder: the weights, and the real windows that export calibrates and checks on. Nothing is pickled."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
import safetensors.torch

from rollcast_core.arrays import Floats
from rollcast_core.bundle.folders import checksum, read_fields, read_intact, read_record, write_atomically
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import ModelSpec, Record
from rollcast_training.config import TrainConfig
from rollcast_training.data.splits import Part
from rollcast_training.networks import find_network
from rollcast_training.networks.auto import Auto
from rollcast_training.networks.auto_format_1.network import AutoFormat1
from rollcast_training.networks.base import Network

CHECKPOINT_FORMAT = 2
RUN_FILE = "run.json"
_FILE_STEMS = ("weights", "train_windows", "validation_windows")
MODEL_FILE_NAME = rf"({'|'.join(_FILE_STEMS)})\.[0-9a-f]{{8}}\.safetensors"
_CALIBRATION_WINDOWS = 512
_PARITY_WINDOWS = 1024
_USUAL_CONTEXT = 1000
"""Of longer windows there are fewer, so that a run's folder stays small."""


@dataclass(frozen=True)
class WindowSample:
    """Some real windows, with what followed each. Export calibrates and checks its graphs on them."""

    frames: Frames
    future: Floats
    deviations: Floats
    """[B, outputs]: the standard deviation of each window's series."""

    @classmethod
    def of(cls, part: Part, most: int) -> Self:
        """Draws at most `most` windows from a part."""
        part = part.thinned(most // math.ceil(part.panel.spec.context / _USUAL_CONTEXT))
        return cls(*part.cut(slice(None)), part.deviations())

    def to_bytes(self) -> bytes:
        arrays = {name: getattr(self.frames, name) for name in ("origins", "targets", "covariates")}
        arrays |= {"future": self.future, "deviations": self.deviations}
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        frames = Frames(arrays["origins"], arrays["targets"], arrays["covariates"])
        return cls(frames, arrays["future"], arrays["deviations"])


@dataclass(frozen=True)
class TrainedNetwork:
    """A network's trained weights, with samples of the windows that it was trained and validated on."""

    network: Network
    train_sample: WindowSample
    validation_sample: WindowSample
    seen_until: int | None = None
    """The axis position of the newest reading that the weights were trained or chosen on."""

    @classmethod
    def of(cls, network: Network, train: Part, validation: Part) -> Self:
        samples = WindowSample.of(train, _CALIBRATION_WINDOWS), WindowSample.of(validation, _PARITY_WINDOWS)
        return cls(network.cpu(), *samples, validation.end)


class _RunRecord(Record):
    format: int = CHECKPOINT_FORMAT
    spec: ModelSpec
    file_options: FileOptions
    config: TrainConfig
    seen_until: int | None = None
    has_format_1_network: bool = False
    """Fine-tuning keeps a run's network, whatever format the run is then saved in."""
    checksums: dict[str, str]


@dataclass(frozen=True)
class Checkpoint:
    """A trained model as a run's folder holds it: all that is needed to export or fine-tune it."""

    spec: ModelSpec
    file_options: FileOptions
    config: TrainConfig
    trained: TrainedNetwork | None
    """None where the run is the built-in model or, in format 1, the baseline."""

    @property
    def model_name(self) -> str:
        """The model that the run holds, which may not be the one that was asked for."""
        return self.config.model if self.trained else "builtin" if self.spec.runs_builtin else "baseline"

    def save(self, folder: Path) -> None:
        """Writes the model into the folder, in place of any earlier one.

        Files are named by their content and the record goes last, so a crash leaves the earlier run whole.
        """
        earlier_files = read_fields(folder / RUN_FILE).get("checksums", {})
        checksums = {}
        if trained := self.trained:
            weights = safetensors.torch.save(trained.network.state_dict())
            contents = weights, trained.train_sample.to_bytes(), trained.validation_sample.to_bytes()
            for stem, content in zip(_FILE_STEMS, contents, strict=True):
                name = f"{stem}.{checksum(content)[:8]}.safetensors"
                checksums[name] = checksum(content)
                write_atomically(folder / name, content)
        record = _RunRecord(
            spec=self.spec,
            file_options=self.file_options,
            config=self.config,
            seen_until=trained.seen_until if trained else None,
            has_format_1_network=bool(trained and isinstance(trained.network, AutoFormat1)),
            checksums=checksums,
        )
        write_atomically(folder / RUN_FILE, record.model_dump_json(indent=2).encode())
        for name in earlier_files:
            if name not in checksums and re.fullmatch(MODEL_FILE_NAME, name):
                (folder / name).unlink(missing_ok=True)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads a run's folder, or raises `RollcastError` if it is damaged or of a newer format."""
        record = read_record(folder / RUN_FILE, _RunRecord, CHECKPOINT_FORMAT, "run", "make one with `rollcast train`")
        files = read_intact(folder, record.checksums, "copy the whole run again, or train again")
        trained = None
        if files:
            network_type = find_network(record.config.model, record.config.task)
            if network_type is Auto and (record.format == 1 or record.has_format_1_network):
                network_type = AutoFormat1
            network = network_type(record.spec, record.config)
            try:
                weights, train, validation = files.values()
                network.load_state_dict(safetensors.torch.load(weights))
                samples = WindowSample.from_bytes(train), WindowSample.from_bytes(validation)
            except (safetensors.SafetensorError, RuntimeError, ValueError, KeyError, TypeError):
                raise RollcastError(f"the files in {folder} are not those of its model: train again") from None
            trained = TrainedNetwork(network.eval(), *samples, record.seen_until)
        return cls(record.spec, record.file_options, record.config, trained)
