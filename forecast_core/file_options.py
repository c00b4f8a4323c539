"""How a file is to be read. A bundle keeps these, so that later files are read as the first one was."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

Aggregate = Literal["last", "mean", "sum", "max"]
SeriesKind = Literal["level", "amount", "counter", "state", "events"]
"""What a series measures, which decides how it is aggregated, filled and forecast."""


class FileOptions(BaseModel):
    """One field for each file option of the command line. An empty field is left to the file."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    time: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    series: str | None = None
    wide: bool = False
    feature: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    step: str | None = None
    aggregate: Aggregate | None = None
    kind: SeriesKind | None = None
    count: bool = False
    timezone: str | None = None
    stamp: Literal["start", "end"] | None = None
    missing: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy"] | None = None
    encoding: str | None = None
    sheet: str | None = None

    @property
    def zone(self) -> str:
        return self.timezone or "UTC"

    @property
    def target_names(self) -> tuple[str, ...]:
        """The targets of each series. In a wide file the columns are series, with one nameless target each."""
        return ("value",) if self.wide or not self.target else self.target

    def over(self, defaults: Self) -> Self:
        return defaults.model_copy(update=self.model_dump(exclude_defaults=True))
