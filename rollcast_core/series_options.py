"""What a user says about some series, on the command line or in a route, and the step and horizon that follow."""

from typing import Self

from pydantic import ConfigDict, FiniteFloat, model_validator

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import Aggregate, FileOptions, SeriesKind
from rollcast_core.preprocess.kinds import shared_kind
from rollcast_core.spec import MAX_HORIZON, Record
from rollcast_core.table import SeriesTable
from rollcast_core.time.clock import find_zone
from rollcast_core.time.steps import Step


class SeriesOptions(Record):
    """Settings for forecasting some series. An empty field is left to the model, or to the series' points."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    step: str | None = None
    horizon: str | None = None
    aggregate: Aggregate | None = None
    kind: SeriesKind | None = None
    timezone: str | None = None
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None

    @property
    def spec_fields(self) -> dict[str, object]:
        """The options that are set, as the fields of a `ModelSpec` that take them unchanged."""
        fields = {"aggregate": self.aggregate, "kind": self.kind, "lowest": self.min, "highest": self.max}
        return {name: value for name, value in fields.items() if value is not None}

    def over(self, defaults: "SeriesOptions") -> "SeriesOptions":
        """Returns these options, with each empty field taken from `defaults` where the two fit together."""
        inherited = defaults.model_dump(exclude={"aggregate"} if self.kind else set())  # it was chosen for another kind
        own = self.model_dump(exclude_none=True)
        try:
            return SeriesOptions(**inherited | own)
        except RollcastError:  # the default horizon, such as 4h, does not suit this step, such as 1mo
            return SeriesOptions(**inherited | {"horizon": None} | own)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.timezone:
            find_zone(self.timezone)
        if self.step:
            resolve_horizon(self.horizon, Step.parse(self.step))
        elif self.horizon and self.horizon.strip().lstrip("-").isdigit():
            resolve_horizon(str(min(int(self.horizon), MAX_HORIZON)), Step.parse("1h"))  # more get a coarser step
        elif self.horizon:
            Step.parse(self.horizon)
        if self.min is not None and self.max is not None and self.min > self.max:
            raise RollcastError(f"min ({self.min:g}) is above max ({self.max:g})")
        return self


def resolve_step(table: SeriesTable, options: FileOptions) -> Step:
    """Returns the step to forecast a file at, or raises `RollcastError` if `--step` does not suit its points."""
    if not options.step:
        return table.step
    step, native = Step.parse(options.step), table.step
    kind = options.kind or shared_kind([series.target for series in table.series.values()], options.aggregate)
    if step.duration < 0.75 * native.duration and kind not in ("state", "events"):
        raise RollcastError(
            f"the points come every {native}, too slowly for steps of {step}: use a longer --step, "
            "or --kind state or events if they are written only when something happens"
        )
    if step.duration > 1.25 * native.duration and kind == "level" and not (options.aggregate or options.kind):
        raise RollcastError(
            f"the points come every {native}: say how they make up a step of {step}, with --kind level (the mean) "
            "or amount (the sum), or with --aggregate mean, sum, last or max"
        )
    return step


def resolve_horizon(text: str | None, step: Step) -> int:
    """Returns a horizon such as `24` or `48h` in steps, or the step's default for None."""
    horizon = step.default_horizon if text is None else step.steps_in(text)
    if not 1 <= horizon <= MAX_HORIZON:
        raise RollcastError(f"a horizon of {horizon} steps is out of range: choose 1 to {MAX_HORIZON}")
    return horizon
