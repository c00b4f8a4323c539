"""What a model reads and predicts: all that is needed to turn raw points into its inputs."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from rollcast_core.file_options import Aggregate, SeriesKind
from rollcast_core.time.steps import Step

LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
"""The quantiles of every forecast."""
MEDIAN = LEVELS.index(0.5)
DEFAULT_BUFFER = 500
MAX_BUFFER = 50_000
MAX_HORIZON = 2_000

StepField = Annotated[
    Step,
    PlainValidator(lambda step: step if isinstance(step, Step) else Step.parse(step), json_schema_input_type=str),
    PlainSerializer(str, return_type=str),
]


class Record(BaseModel):
    """An immutable pydantic model that refuses unknown fields. The fields' names are keys in stored JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    def replacing(self, **changes: object) -> Self:
        """Returns a validated copy with these fields changed. `model_copy` would carry cached properties over."""
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)


class Covariate(Record):
    """An input column other than the targets, with the scaling or the categories that training found for it."""

    name: str
    known_ahead: bool = False
    mean: float = 0.0
    deviation: float = 1.0
    categories: tuple[str, ...] = ()
    """One input channel each. Empty for a numeric column."""

    @property
    def channels(self) -> int:
        """How many input channels the column takes."""
        return len(self.categories) or 1

    @property
    def is_fitted(self) -> bool:
        """Whether training has described the column. The built-in model takes its features as they come."""
        return bool(self.categories) or (self.mean, self.deviation) != (0.0, 1.0)


class FittedScale(Record):
    """A target's scaling, where it is fitted on the training part and not on each window."""

    level: float
    scale: float
    lowest: float
    highest: float
    """The range of the training part."""


class ModelSpec(Record):
    """What a model reads and predicts.

    A run and a bundle each store one, so training and serving prepare data alike.
    """

    step: StepField
    any_step: bool = False
    """A zero-shot model. It takes its step and zone from where it runs, and `horizon` is the most it can reach."""
    runs_builtin: bool = False
    """A run that has no network of its own, as training did not pay. The built-in model answers under this spec."""
    zone: str = "UTC"
    aggregate: Aggregate | None = None
    kind: SeriesKind | None = None
    """None to tell each series' kind from its points."""
    lowest: float | None = None
    highest: float | None = None
    """Bounds on the first target's forecast."""
    context: int = DEFAULT_BUFFER
    """The steps of history that the model reads."""
    buffer_steps: int | None = None
    """How many of them a buffer is to hold, where the rest may come from the series' history."""
    horizon: int
    """The steps ahead that it forecasts."""
    min_history: int = 1
    """With fewer readings than this in the window, the baseline answers."""
    points_per_step: float = 1.0
    """Above 1 where training aggregated finer points."""
    targets: tuple[str, ...] = ("value",)
    """The first arrives as `value`, the others among the features. A classifier has none."""
    fitted_scales: tuple[FittedScale, ...] = ()
    """One for each target, or none to scale each window by itself."""
    last_step_only: bool = False
    classes: tuple[str, ...] = ()
    past_calendar: bool = False
    """Whether the calendar input covers the context too."""
    covariates: tuple[Covariate, ...] = ()
    holidays: str | None = None
    regression: bool = False
    """Whether the effect of the covariates and holidays is fitted in each window, and the network given the rest."""

    @cached_property
    def baseline(self) -> "ModelSpec":
        """The spec under which the baseline stands in for this model."""
        shared = {"step", "zone", "aggregate", "kind", "lowest", "highest", "context", "horizon", "targets"}
        return ModelSpec(**{name: getattr(self, name) for name in shared})

    @property
    def first_lead(self) -> int:
        """The first step ahead that is predicted: 1, or the horizon for a model that predicts only its last step."""
        return self.horizon if self.last_step_only or self.classes else 1

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The columns that arrive as features: any further targets, and then the covariates."""
        return (*self.targets[1:], *(covariate.name for covariate in self.covariates))

    @cached_property
    def seasons(self) -> tuple[int, ...]:
        """The lengths of the step's usual cycles that fit into the context, the most telling first."""
        return tuple(season for season in self.step.seasons if season < self.context)

    @cached_property
    def known_channels(self) -> tuple[bool, ...]:
        """For each covariate channel, whether it extends over the horizon. Holidays come last."""
        channels = [column.known_ahead for column in self.covariates for _ in range(column.channels)]
        if self.holidays:
            channels.append(True)
        return tuple(channels)

    @property
    def buffer_points(self) -> int:
        """The raw points that a buffer must hold for this model."""
        steps = (self.buffer_steps or self.context) + (self.points_per_step > 1)
        return min(round(steps * self.points_per_step), MAX_BUFFER)
