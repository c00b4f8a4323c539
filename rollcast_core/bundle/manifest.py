"""A bundle's manifest: the model's spec, and what export found out about each graph."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from rollcast_core.bundle.folders import read_record
from rollcast_core.file_options import FileOptions
from rollcast_core.spec import ModelSpec, Record

BUNDLE_FORMAT = 2
MANIFEST_FILE = "manifest.json"

Precision = Literal["fp32", "fp16", "int8"]
MEAN_LIMITS: dict[Precision, float] = {"fp32": 1e-5, "fp16": 0.005, "int8": 0.02}


class Parity(Record):
    """Differences from PyTorch in the final forecast, in standard deviations of the series.

    FP32's unit grows where the numbers being rounded are larger.
    """

    mean: float | None = None
    worst: float | None = None
    error_change: float | None = None
    """The relative change in validation error from FP32's."""
    micros_per_window: float | None = None
    """On one CPU thread, at batch 64."""
    speedup: float | None = None
    """Over FP32, on the device this precision is for. None if export had no such device."""
    failure: str | None = None


class Manifest(Record):
    """The content of a bundle's `manifest.json`."""

    format: int = BUNDLE_FORMAT
    version: str = Field(pattern=r"^[0-9a-f]{6,64}$")
    network: str
    spec: ModelSpec
    file_options: FileOptions
    graphs: dict[Precision, Parity]
    """Empty where the run has no network of its own, and is the built-in model or the baseline."""
    checksums: dict[str, str]
    """SHA-256 by file name."""


def read_manifest(folder: Path, name: str = MANIFEST_FILE) -> Manifest:
    """Reads a bundle's manifest, or raises `RollcastError` if it is missing, damaged or of a newer format."""
    return read_record(folder / name, Manifest, BUNDLE_FORMAT, "bundle", "make one with `rollcast export`")


def graph_file(version: str, precision: Precision) -> str:
    """Returns a graph's file name.

    It holds the version, so replacing the manifest switches the whole bundle at once.
    """
    return f"{version}.{precision}.onnx"


def probes_file(version: str) -> str:
    """Returns the name of the file of sample inputs and outputs that a graph is checked on when it is opened."""
    return f"{version}.probes.npz"
