"""Every setting of a training run. The defaults are those of `auto`, and a named model's preset overrides them."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rollcast_core.spec import MAX_BUFFER, Record

Task = Literal["forecast", "classify"]
LossName = Literal["pinball", "mse", "mae", "huber", "three-scale", "cross-entropy"]


def _check_ratios(ratios: tuple[float, float, float]) -> tuple[float, float, float]:
    if min(ratios) <= 0 or abs(sum(ratios) - 1) > 1e-6:
        raise ValueError("ratios must be positive and add up to 1")
    return ratios


Ratios = Annotated[tuple[float, float, float], AfterValidator(_check_ratios)]


class SplitConfig(Record):
    """The `[split]` table: how the data is divided by time."""

    ratios: Ratios = (0.7, 0.15, 0.15)
    """The shares of the readings, in time order, for training, validation and test."""
    dates: tuple[datetime, datetime] | None = None
    """Where validation and test begin, in place of `ratios`."""
    stride: int = Field(1, ge=1)
    """Steps between the origins of training windows."""


class FeatureConfig(Record):
    """The `[features]` table: how the inputs are scaled, and what is derived from them."""

    scaling: Literal["window", "standard", "min-max", "none"] = "window"
    calendar: bool = True
    """Time of day, day of week and weekend."""
    pca_components: int | None = Field(None, ge=1)
    """The covariates are reduced to this many."""
    wavelet: str | None = None
    """A wavelet such as `db4`: the window's trend and detail become inputs."""
    wavelet_level: int = Field(2, ge=1)


class NetworkConfig(Record):
    """The `[network]` table: the shape of the named networks."""

    width: int = Field(64, ge=2, multiple_of=2)
    layers: int = Field(2, ge=1)
    heads: int = Field(4, ge=1)
    feed_forward: int = Field(128, ge=1)
    dropout: float = Field(0.1, ge=0, lt=1)
    attention_dropout: float | None = Field(None, ge=0, lt=1)
    feed_forward_dropout: float | None = Field(None, ge=0, lt=1)
    activation: Literal["gelu", "relu"] = "gelu"
    norm: Literal["post", "pre"] = "post"
    positions: Literal["sinusoidal", "learned"] = "sinusoidal"
    readout: Literal["last", "mean"] = "last"
    recurrent: Literal["lstm", "gru"] = "lstm"
    recurrent_layers: int = Field(2, ge=1)
    gated_fusion: bool = True
    bigru: bool = True

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self


class FitConfig(Record):
    """The `[fit]` table: the loss, the optimiser, and when training stops."""

    max_steps: int = Field(3000, ge=1)
    """Fewer are taken on small data, so that no window is seen more than `max_epochs` times."""
    max_epochs: int = Field(40, ge=1)
    batch_size: int = Field(256, ge=1)
    loss: LossName = "pinball"
    huber_beta: float = Field(0.5, gt=0)
    label_noise: float = Field(0, ge=0, lt=1)
    """The deviation of noise on scaled targets, or the share of labels that are drawn at random."""
    covariate_drift: float | None = Field(None, ge=0)
    """Each numeric covariate of a training window is shifted by about this many times its own wander.

    By default a forecaster has none, and a classifier has 2 unless that costs it accuracy in validation.
    """
    learning_rate: float = Field(2e-3, gt=0)
    final_learning_rate: float = Field(0, ge=0)
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    warm_up: Literal["brief", "by-depth", "none"] = "brief"
    weight_decay: float = Field(0.05, ge=0)
    clipping: Literal["fixed", "adaptive"] = "fixed"
    clip_norm: float = Field(1.0, gt=0)
    validations: int = Field(20, ge=1)
    """How often in a run the validation loss is taken."""
    validation_windows: int = Field(4096, ge=1)
    patience: int = Field(6, ge=1)
    """Validations without a new best before the run stops."""
    watch_direction: bool = False
    """Whether a new best direction accuracy also keeps the run going."""
    refit: bool = False
    """Whether the network goes on to learn from all the data, once it has been scored."""
    time_budget_seconds: float = Field(100, gt=0)
    pace: Literal["steps", "clock"] = "steps"
    """By the clock, the whole schedule fits into the time budget, but a run is no longer exactly repeatable."""
    mixed_precision: bool | None = None
    """bfloat16. The default is to use it on a GPU that has it."""


class TuneConfig(Record):
    """The `[tune]` table: the budget of `rollcast tune`."""

    time_budget_seconds: float = Field(600, gt=0)
    """For the search. The training that follows has its own."""
    trials: int = Field(6, ge=1)
    """In each of the first two stages."""
    max_micros_per_window: float | None = Field(None, gt=0)


class FinetuneConfig(Record):
    """The `[finetune]` table: how `rollcast finetune` updates a model, and when it keeps the result."""

    learning_rate: float = Field(5e-4, gt=0)
    epochs: int = Field(20, ge=1)
    ratios: Ratios = (0.7, 0.15, 0.15)
    """The shares of the recent file to learn from, to validate on, and to compare the two models on."""
    min_gain: float = Field(0.001, gt=0, lt=1)
    """The share by which the candidate's error must be lower."""


class ReportConfig(Record):
    """The `[report]` table: how much is scored, and which optional files a run gets."""

    windows: int = Field(8192, ge=1)
    """The most that are scored in each part."""
    workbook: bool = False
    copy_input: bool = False


class TrainConfig(Record):
    """A whole config file: the task, and a table of settings for each stage."""

    model: str = "auto"
    task: Task = "forecast"
    horizon: int | str | None = None
    """Steps, or a duration such as `48h`. The default follows the step."""
    last_step_only: bool = False
    """Sequence-to-one: only the point `horizon` steps ahead."""
    context: int | None = Field(None, ge=2, le=MAX_BUFFER)
    holidays: str | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    split: SplitConfig = SplitConfig()
    features: FeatureConfig = FeatureConfig()
    network: NetworkConfig = NetworkConfig()
    fit: FitConfig = FitConfig()
    tune: TuneConfig = TuneConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    report: ReportConfig = ReportConfig()

    def over(self, preset: Mapping[str, Any]) -> Self:
        """Returns these settings, with whatever was not set here taken from the preset."""
        return self.model_validate(_merged(preset, self.model_dump(exclude_unset=True, exclude_none=True)))

    def with_overrides(self, changes: Mapping[str, Any]) -> Self:
        """Returns these settings with some changed. `changes` is shaped like a config file."""
        return self.model_validate(_merged(self.model_dump(exclude_unset=True), changes))


def _merged(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    tables = {name for name, value in upper.items() if isinstance(value, Mapping) and name in lower}
    return {**lower, **upper, **{name: _merged(lower[name], upper[name]) for name in tables}}
