"""Opens a bundle on this host, in the fastest precision that can be trusted here."""

import io
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from rollcast_core.bundle.folders import read_intact
from rollcast_core.bundle.manifest import MEAN_LIMITS, Manifest, Precision, graph_file, probes_file, read_manifest
from rollcast_core.bundle.runtime import PADDED_SIZES, Device, DeviceUnavailableError, is_installed, open_graph
from rollcast_core.errors import RollcastError
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.preprocess.windows import Inputs, Predictor
from rollcast_core.series_options import SeriesOptions
from rollcast_core.time.steps import Step

log = logging.getLogger(__name__)


class UnusableGraphError(RollcastError):
    """One graph cannot be used. Another precision of the same bundle may still serve."""


@dataclass(frozen=True)
class Bundle:
    """An exported model that has been opened and is ready to forecast."""

    name: str
    manifest: Manifest
    forecaster: ModelForecaster
    device: Device
    precision: Precision | None
    """None where the bundle holds no graph."""

    def under(self, options: SeriesOptions) -> ModelForecaster:
        """Returns the model's forecaster with a route's or a command's options applied.

        This is for a model with a step of its own. It raises `RollcastError` for another step, or too long a horizon.
        """
        spec = self.forecaster.spec
        if options.step and Step.parse(options.step) != spec.step:
            raise RollcastError(f"model {self.name} has steps of {spec.step}, not {options.step}: leave step out")
        changes = options.spec_fields | ({"zone": options.timezone} if options.timezone else {})
        if options.kind and not options.aggregate and options.kind != spec.kind:
            changes["aggregate"] = None
        reach = spec.step.steps_in(options.horizon) if options.horizon else None
        if reach is not None and not spec.first_lead <= reach <= spec.horizon:
            raise RollcastError(
                f"horizon {reach} is beyond the model's reach: {spec.first_lead} to {spec.horizon} steps"
            )
        return ModelForecaster(spec.replacing(**changes), self.forecaster.network, reach)

    def zone_in(self, zone: str | None) -> str | None:
        """Returns the zone that the model was trained in or, if its training times had none, the given one."""
        return self.manifest.file_options.timezone or zone


def open_bundle(
    folder: Path, device: Device | Literal["auto"] = "auto", precision: Precision | Literal["auto"] = "auto"
) -> Bundle:
    """Opens a bundle's folder, after checking its files and the graph's output on the stored probe windows.

    `auto` prefers a GPU and a reduced precision, and falls back to the CPU and to FP32. `RollcastError` is raised if
    the bundle is damaged, or no graph can be used on this machine.
    """
    manifest = read_manifest(folder)
    name = folder.resolve().name
    files = read_intact(folder, manifest.checksums, "copy the whole bundle again, or export it again")
    if not manifest.graphs:
        return Bundle(name, manifest, ModelForecaster(manifest.spec, None), "cpu", None)

    devices: list[Device] = [device] if device != "auto" else ["cuda", "cpu"] if is_installed("cuda") else ["cpu"]
    choices = [(each, choice) for each in devices for choice in _precisions(manifest, each, precision)]
    for choice in choices:
        try:
            graph = _open_graph(manifest, files, *choice)
        except (UnusableGraphError, DeviceUnavailableError) as error:
            if choice == choices[-1]:
                raise RollcastError(f"{folder}: {error}") from None
            log.warning("%s: %s", folder, error)
        else:
            break
    return Bundle(name, manifest, ModelForecaster(manifest.spec, graph), *choice)


def _precisions(manifest: Manifest, device: Device, wanted: Precision | Literal["auto"]) -> list[Precision]:
    if wanted != "auto":
        return [wanted]
    reduced: Precision = "int8" if device == "cpu" else "fp16"
    parity = manifest.graphs[reduced]
    is_worth_trying = not parity.failure and (parity.speedup is None or parity.speedup > 1)
    return [reduced, "fp32"] if is_worth_trying else ["fp32"]


def _open_graph(manifest: Manifest, files: dict[str, bytes], device: Device, precision: Precision) -> Predictor:
    if failure := manifest.graphs[precision].failure:
        raise UnusableGraphError(f"the {precision} graph failed at export ({failure}): use --precision auto")
    graph = open_graph(files[graph_file(manifest.version, precision)], device, precision == "fp16")
    try:
        probes = np.load(io.BytesIO(files[probes_file(manifest.version)]), allow_pickle=False)
        inputs, expected = Inputs(*(probes[name] for name in Inputs._fields)), probes[precision]
    except (ValueError, KeyError) as error:
        raise UnusableGraphError(f"its probe windows cannot be read ({error}): export it again") from None
    # On a GPU each batch size is a graph of its own.
    batches = [np.arange(size) % len(expected) for size in ([len(expected)] if device == "cpu" else PADDED_SIZES)]
    drift = np.max([np.abs(graph(inputs.take(rows)) - expected[rows]).mean() for rows in batches])
    if not drift <= MEAN_LIMITS[precision]:
        raise UnusableGraphError(
            f"the {precision} graph's probe windows are off by {drift:.2g} on this {device}: "
            "use another --precision, or export again on this kind of machine"
        )
    return graph
