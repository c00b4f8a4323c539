"""Settles the step and the horizon from what the user asked for."""

from forecast_core.errors import RollcastError
from forecast_core.file_options import FileOptions
from forecast_core.spec import MAX_HORIZON
from forecast_core.steps import Step


def resolve_step(native: Step, options: FileOptions) -> Step:
    """The step to forecast a file at, whose points come at `native`."""
    step = Step.parse(options.step) if options.step else native
    if step.duration < 0.75 * native.duration:
        raise RollcastError(f"the points come every {native}, too slowly for steps of {step}: use a longer --step")
    if step.duration > 1.25 * native.duration and not options.aggregate:
        raise RollcastError(
            f"the points come every {native}: say how they make up a step of {step}, with --aggregate "
            "mean (levels), sum (amounts), last (meter readings) or max (peaks)"
        )
    return step


def resolve_horizon(text: str | None, step: Step) -> int:
    horizon = step.default_horizon if text is None else step.steps_in(text)
    if not 1 <= horizon <= MAX_HORIZON:
        raise RollcastError(f"a horizon of {horizon} steps is out of range: choose 1 to {MAX_HORIZON}")
    return horizon
