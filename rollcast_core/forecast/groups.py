"""What a forecaster gives for a batch: groups of rows, each with its forecasts or with the reason for having none."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from rollcast_core.errors import RollcastError
from rollcast_core.forecast.results import Forecasts, Leads
from rollcast_core.spec import ModelSpec
from rollcast_core.table import Series


class NotForecastableError(RollcastError):
    """This series cannot be forecast yet."""


class HistoryNeededError(NotForecastableError):
    """The series' buffer is not enough, and its histories have not been fetched."""


class ForecastGroup(NamedTuple):
    """Some of a batch's rows, and what became of them. Each row is in one group, and mostly all are in the same."""

    rows: list[int]
    result: Forecasts | NotForecastableError


class Forecaster(Protocol):
    """A model at one step and horizon."""

    @property
    def spec(self) -> ModelSpec: ...

    @property
    def leads(self) -> Leads: ...

    def forecast(self, batch: Sequence[Series]) -> list[ForecastGroup]: ...


def renumbered(groups: Iterable[ForecastGroup], rows: Sequence[int]) -> list[ForecastGroup]:
    """Turns the groups of some `rows` of a batch into groups of the whole batch."""
    return [ForecastGroup([rows[at] for at in some], result) for some, result in groups]


def split_off_needing_history(groups: Iterable[ForecastGroup]) -> tuple[list[ForecastGroup], list[int]]:
    """Returns the groups that are settled, and the rows that must be forecast again with their histories."""
    settled: list[ForecastGroup] = []
    rows: list[int] = []
    for group in groups:
        if isinstance(group.result, HistoryNeededError):
            rows += group.rows
        else:
            settled.append(group)
    return settled, rows
