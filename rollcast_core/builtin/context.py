"""How much history the built-in model reads."""

from rollcast_core.history.tiers import DAYS, FINE_SPAN, FINEST_SLOT, HOURS
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_core.time.clock import DAY, HOUR, MINUTE
from rollcast_core.time.steps import Step

MIN_READINGS = 8
"""With fewer, the baseline answers."""


def context_for(step: Step) -> int:
    """Returns the steps that a series' history remembers at this step, and at least a buffer's worth."""
    if step.duration < FINEST_SLOT:
        return DEFAULT_BUFFER
    span = FINE_SPAN if step.duration < 30 * MINUTE else HOURS * HOUR if step.duration < DAY else DAYS * DAY
    return max(span // step.duration, DEFAULT_BUFFER)
