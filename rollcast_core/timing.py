"""Settles the step and the horizon from what the user asked for."""

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.kinds import shared_kind
from rollcast_core.spec import MAX_HORIZON
from rollcast_core.table import SeriesTable
from rollcast_core.time.steps import Step


def resolve_step(table: SeriesTable, options: FileOptions) -> Step:
    """The step to forecast a file at."""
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
    horizon = step.default_horizon if text is None else step.steps_in(text)
    if not 1 <= horizon <= MAX_HORIZON:
        raise RollcastError(f"a horizon of {horizon} steps is out of range: choose 1 to {MAX_HORIZON}")
    return horizon
