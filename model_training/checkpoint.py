"""A run folder: the weights, and the real windows that export calibrates and checks on. Nothing is pickled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
import safetensors.torch

from forecast_core.arrays import Floats
from forecast_core.file_options import FileOptions
from forecast_core.folders import checksum, read_intact, read_record, write_atomically
from forecast_core.frames import Frames
from forecast_core.spec import ModelSpec, Record
from model_training.config import TrainConfig
from model_training.networks import find_network
from model_training.networks.base import Network
from model_training.splits import Part

CHECKPOINT_FORMAT = 1
RUN_FILE = "run.json"
_WEIGHTS_FILE = "weights.safetensors"
_SAMPLE_FILES = ("train_windows.safetensors", "validation_windows.safetensors")


@dataclass(frozen=True)
class Sample:
    frames: Frames
    future: Floats
    deviations: Floats
    """[B, targets]: the standard deviation of each window's whole series."""

    @classmethod
    def of(cls, part: Part, most: int) -> Self:
        part = part.thinned(most)
        return cls(*part.cut(slice(None)), part.panel.deviations()[part.panel.series[part.origins]])

    def to_bytes(self) -> bytes:
        arrays = {**vars(self.frames), "future": self.future, "deviations": self.deviations}
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        future, deviations = arrays.pop("future"), arrays.pop("deviations")
        return cls(Frames(**arrays), future, deviations)


@dataclass(frozen=True)
class Trained:
    network: Network
    train_sample: Sample
    validation_sample: Sample


class _RunRecord(Record):
    format: int = CHECKPOINT_FORMAT
    spec: ModelSpec
    file_options: FileOptions
    config: TrainConfig
    checksums: dict[str, str]


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    file_options: FileOptions
    config: TrainConfig
    trained: Trained | None
    """None where the data was too short for a network, and the baseline stands in."""

    def save(self, folder: Path) -> None:
        files: dict[str, bytes] = {}
        if trained := self.trained:
            files[_WEIGHTS_FILE] = safetensors.torch.save(trained.network.state_dict())
            samples = trained.train_sample.to_bytes(), trained.validation_sample.to_bytes()
            files |= zip(_SAMPLE_FILES, samples, strict=True)
        checksums = {name: checksum(content) for name, content in files.items()}
        record = _RunRecord(spec=self.spec, file_options=self.file_options, config=self.config, checksums=checksums)
        for name, content in (*files.items(), (RUN_FILE, record.model_dump_json(indent=2).encode())):
            write_atomically(folder / name, content)

    @classmethod
    def load(cls, folder: Path) -> Self:
        record = read_record(folder / RUN_FILE, _RunRecord, CHECKPOINT_FORMAT, "run", "make one with `rollcast train`")
        files = read_intact(folder, record.checksums, "copy the whole run again, or train again")
        trained = None
        if files:
            network = find_network(record.config.model)(record.spec, record.config)
            network.load_state_dict(safetensors.torch.load(files[_WEIGHTS_FILE]))
            trained = Trained(network.eval(), *(Sample.from_bytes(files[name]) for name in _SAMPLE_FILES))
        return cls(record.spec, record.file_options, record.config, trained)
