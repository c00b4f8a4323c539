"""How a file is to be read. A bundle keeps these, so that later files are read as the first one was."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

Aggregate = Literal["last", "mean", "sum", "max"]
SeriesKind = Literal["level", "amount", "counter", "state", "events"]
"""What a series measures, which decides how it is aggregated, filled and forecast."""


def _read_series(value: object) -> object:
    return () if value is None else (value,) if isinstance(value, str) else value


def _write_series(columns: tuple[str, ...]) -> str | tuple[str, ...] | None:
    """Stored runs and bundles, and clients of the service, know a lone column as a string and none as null."""
    return columns if len(columns) > 1 else next(iter(columns), None)


class FileOptions(BaseModel):
    """One field for each file option of the command line. An empty field is left to the file."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    time: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    series: Annotated[tuple[str, ...], BeforeValidator(_read_series), PlainSerializer(_write_series)] = ()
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
    def id_columns(self) -> tuple[str, ...]:
        """The columns that name the series. `--series none` says that there are none to look for."""
        return () if self.series == ("none",) else self.series

    @property
    def zone(self) -> str:
        """The time zone, which is UTC if none was given."""
        return self.timezone or "UTC"

    @property
    def target_names(self) -> tuple[str, ...]:
        """The targets of each series. In a wide file the columns are series, with one nameless target each."""
        return ("value",) if self.wide or not self.target else self.target

    def over(self, defaults: Self) -> Self:
        """Returns these options, with each empty field taken from `defaults`."""
        return defaults.model_copy(
            update={name: getattr(self, name) for name in self.model_dump(exclude_defaults=True)}
        )
