"""A pretrained Chronos-Bolt as a checkpoint, which exports like any other."""

import torch
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from transformers import T5Config

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.spec import DEFAULT_BUFFER, ModelSpec
from rollcast_core.table import SeriesTable
from rollcast_export.pretrained_bolt import Bolt
from rollcast_training.checkpoint import Checkpoint, TrainedNetwork, WindowSample
from rollcast_training.config import TrainConfig
from rollcast_training.data.panel import Panel
from rollcast_training.data.splits import split

_MIN_HISTORY = 16
# Far fewer than for a trained run: each window costs a thousand times as much.
_SAMPLE_WINDOWS = 64
_REMEDY = "name amazon/chronos-bolt-small or amazon/chronos-bolt-tiny, or a folder that holds one of them"


def load_pretrained(source: str, sample: SeriesTable) -> Checkpoint:
    """Loads Chronos-Bolt from a hub name or a folder. Export calibrates and checks on windows of `sample`."""
    model = _load(source)
    spec = ModelSpec(
        step=sample.step,
        any_step=True,
        context=min(DEFAULT_BUFFER, model.chronos_config.context_length),
        horizon=model.chronos_config.prediction_length,
        min_history=_MIN_HISTORY,
    )
    config = TrainConfig(model="chronos-bolt")
    parts = split(Panel.build(sample, spec), config.split)
    train, validation = (WindowSample.of(part, _SAMPLE_WINDOWS) for part in (parts.train, parts.validation))
    return Checkpoint(spec, FileOptions(), config, TrainedNetwork(Bolt(spec, config, model).eval(), train, validation))


def _load(source: str) -> ChronosBoltModelForForecasting:
    try:
        settings, _ = T5Config.get_config_dict(source)
        if settings.get("architectures") != [ChronosBoltModelForForecasting.__name__]:
            raise RollcastError(f"{source} is not a Chronos-Bolt model: {_REMEDY}")
        model: ChronosBoltModelForForecasting = ChronosBoltModelForForecasting.from_pretrained(
            source, use_safetensors=True, attn_implementation="eager", dtype=torch.float32
        )
    except OSError as error:
        raise RollcastError(f"cannot load {source} ({str(error).splitlines()[0]}): {_REMEDY}") from None
    return model
