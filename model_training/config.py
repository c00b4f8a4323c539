"""Every setting of a training run."""

from typing import Literal, Self

from pydantic import Field, model_validator

from forecast_core.spec import MAX_BUFFER, Record


class SplitConfig(Record):
    ratios: tuple[float, float, float] = (0.7, 0.15, 0.15)
    """The shares of the readings, in time order, for training, validation and test."""

    @model_validator(mode="after")
    def _check_ratios(self) -> Self:
        if min(self.ratios) <= 0 or abs(sum(self.ratios) - 1) > 1e-6:
            raise ValueError("ratios must be positive and add up to 1")
        return self


class FitConfig(Record):
    max_steps: int = Field(3000, ge=1)
    """Fewer are taken on small data, so that no window is seen more than `max_epochs` times."""
    max_epochs: int = Field(40, ge=1)
    batch_size: int = Field(256, ge=1)
    learning_rate: float = Field(2e-3, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    clip_norm: float = Field(1.0, gt=0)
    validations: int = Field(20, ge=1)
    """How often in a run the validation loss is taken."""
    patience: int = Field(6, ge=1)
    """Validations without a new best before the run stops."""
    time_budget_seconds: float = Field(100, gt=0)


class TrainConfig(Record):
    model: str = "auto"
    horizon: int | str | None = None
    """Steps, or a duration such as `48h`. The default follows the step."""
    context: int | None = Field(None, ge=2, le=MAX_BUFFER)
    holidays: str | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    split: SplitConfig = SplitConfig()
    fit: FitConfig = FitConfig()
