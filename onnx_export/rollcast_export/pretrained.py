"""Loads a pretrained Chronos-2 or Chronos-Bolt as a checkpoint, which exports like any other."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from chronos import Chronos2Model
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from transformers import T5Config

from rollcast_core.bundle.manifest import Manifest
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.spec import DEFAULT_BUFFER, Covariate, ModelSpec
from rollcast_core.table import Series, SeriesTable, make_points
from rollcast_export.export import export
from rollcast_export.parity import FULL_CHECK, CheckSize
from rollcast_export.pretrained_bolt import Bolt
from rollcast_export.pretrained_chronos2 import Chronos2
from rollcast_training.checkpoint import Checkpoint, TrainedNetwork, WindowSample
from rollcast_training.config import TrainConfig
from rollcast_training.data.panel import Panel
from rollcast_training.data.splits import Part, split

log = logging.getLogger(__name__)

_MIN_HISTORY = 16
_SHORTEST_CONTEXT = 2 * _MIN_HISTORY
_REMEDY = "name amazon/chronos-2, amazon/chronos-bolt-small or amazon/chronos-bolt-tiny, or a folder that holds one"


@dataclass(frozen=True)
class ZeroShotOptions:
    """What fixes the shapes of a pretrained model's graph. None stands for the model's default."""

    feature: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    context: int | None = None
    horizon: int | None = None


class _Family(NamedTuple):
    """A kind of pretrained model, with its defaults."""

    name: str
    context: int
    horizon: int
    real_windows: int
    """For the parity check. Far fewer than for a trained run, as each costs a thousand times as much or more."""
    check_size: CheckSize


_BOLT = _Family("chronos-bolt", DEFAULT_BUFFER, 64, 64, FULL_CHECK)
# A history keeps 1,024 hours, quarter hours or days in full. 192 steps are a week of hours, or two days of quarters.
_CHRONOS_2 = _Family("chronos-2", 1024, 192, 16, CheckSize(per_extreme=1, in_small_batches=4, batch=4, probes=4))


def export_pretrained(source: str, options: ZeroShotOptions, sample: SeriesTable, folder: Path) -> Manifest:
    """Exports the model that `load_pretrained` gives as a bundle, and returns its manifest.

    Example:
        export_pretrained("amazon/chronos-2", ZeroShotOptions(known=("temperature",)), table, Path("models/any"))
    """
    checkpoint = load_pretrained(source, options, sample)
    log.info("Converting %s and checking its graphs, which takes some minutes", source)
    family = _BOLT if checkpoint.model_name == _BOLT.name else _CHRONOS_2
    return export(checkpoint, folder, family.check_size)


def load_pretrained(source: str, options: ZeroShotOptions, sample: SeriesTable) -> Checkpoint:
    """Loads a model from a hub name or a folder. Export checks it on windows of `sample`, which needs no features.

    Raises `RollcastError` if the source is no such model, or the options do not suit it.
    """
    covariates, model = _covariates(options), _load(source)
    settings = model.chronos_config
    if isinstance(model, Chronos2Model):
        family, reach = _CHRONOS_2, settings.max_output_patches * settings.output_patch_size
    elif covariates:
        raise RollcastError("Chronos-Bolt reads no features: leave --feature and --known out, or use amazon/chronos-2")
    else:
        family, reach = _BOLT, settings.prediction_length
    context = _steps("--context", options.context, family.context, _SHORTEST_CONTEXT, settings.context_length)
    spec = ModelSpec(
        step=sample.step,
        any_step=True,
        context=context,
        buffer_steps=min(context, DEFAULT_BUFFER),
        horizon=_steps("--horizon", options.horizon, family.horizon, 1, reach),
        min_history=_MIN_HISTORY,
        covariates=covariates,
    )
    config = TrainConfig(model=family.name)
    network = (Bolt if family is _BOLT else Chronos2)(spec, config, model).eval()
    parts = split(Panel.build(_with_features(sample, spec.feature_names), spec), config.split)
    train, validation = (_windows(part, family.real_windows) for part in (parts.train, parts.validation))
    return Checkpoint(spec, FileOptions(), config, TrainedNetwork(network, train, validation))


def _load(source: str) -> Chronos2Model | ChronosBoltModelForForecasting:
    try:
        settings, _ = T5Config.get_config_dict(source)
        for architecture in (Chronos2Model, ChronosBoltModelForForecasting):
            if settings.get("architectures") == [architecture.__name__]:
                return architecture.from_pretrained(
                    source, use_safetensors=True, attn_implementation="eager", dtype=torch.float32
                )
    except OSError as error:
        raise RollcastError(f"cannot load {source} ({str(error).splitlines()[0]}): {_REMEDY}") from None
    raise RollcastError(f"{source} is neither Chronos-2 nor Chronos-Bolt: {_REMEDY}")


def _covariates(options: ZeroShotOptions) -> tuple[Covariate, ...]:
    names = (*options.feature, *options.known)
    for name in names:
        if not name.strip():
            raise RollcastError("a feature's name cannot be empty: check --feature and --known")
        if names.count(name) > 1:
            raise RollcastError(f"feature {name!r} is named twice: give it once, to --feature or to --known")
    return tuple(Covariate(name=name, known_ahead=name in options.known) for name in names)


def _steps(option: str, given: int | None, default: int, fewest: int, most: int) -> int:
    if given is None:
        return min(default, most)
    if not fewest <= given <= most:
        raise RollcastError(f"{option} must be from {fewest} to {most} steps for this model")
    return given


def _with_features(sample: SeriesTable, names: tuple[str, ...]) -> SeriesTable:
    """Gives each series the sample's others as features, each at a lag of its own so that no two are alike."""
    columns = [series.target for series in sample.series.values()]
    all_series = {}
    for number, series_id in enumerate(sample.series):
        features = {}
        for lag, name in enumerate(names, start=1):
            points = columns[(number + lag) % len(columns)]
            features[name] = make_points(points["time"], np.roll(points["value"], lag))
        all_series[series_id] = Series(columns[number], features)
    return replace(sample, series=all_series)


def _windows(part: Part, count: int) -> WindowSample:
    """As many at any context, where `WindowSample.of` would thin long windows to a handful."""
    part = part.drawn(count)
    return WindowSample(*part.cut(slice(None)), part.deviations())
