"""What goes over HTTP, and the limits on it."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from rollcast_core.file_options import SeriesKind
from rollcast_core.table import LARGEST_NUMBER, MAX_ID_BYTES

MAX_BODY_BYTES = 16 * 2**20
MAX_POINTS = 100_000
"""Observations in one request."""
MAX_FORECASTS = 20_000
"""Series to forecast in one request."""
MAX_JSON_CONTAINERS = 1_000_000
"""Objects and arrays in one body. Each takes many times its two bytes once it is parsed."""
MAX_REPLY_NUMBERS = 20_000_000
"""Cells in the tables of one reply."""
MAX_FEATURES = 256
"""Columns of one series, beside its value."""
MAX_TEXT = 256
"""Characters in a feature's name or category."""

SeriesId = Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES)]
Number = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER, allow_inf_nan=False)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
FeatureName = Annotated[str, Field(min_length=1, max_length=MAX_TEXT, pattern=r"^[^\x00]*$")]
Features = Annotated[dict[FeatureName, Number | Text | bool | None], Field(fail_fast=True)]

_STRICT = ConfigDict(strict=True, extra="forbid")


@with_config(_STRICT)
class Observation(TypedDict):
    series_id: SeriesId
    timestamp: str | float
    value: NotRequired[Number | None]
    features: NotRequired[Features | None]


@with_config(_STRICT)
class ForecastRequest(TypedDict):
    series_ids: Annotated[list[str], Field(fail_fast=True)]


class Rejection(TypedDict):
    index: int
    reason: str


class SeriesError(TypedDict):
    series_id: str
    reason: str


class ForecastReply(TypedDict):
    series_id: str
    model: str
    model_version: str
    method: Literal["model", "baseline"]
    kind: SeriesKind
    as_of: datetime
    step: str
    timezone: str
    imputed: int
    notes: list[str]
    forecast: dict[str, list[float] | list[str]]


class ForecastsReply(TypedDict):
    forecasts: list[ForecastReply]
    errors: list[SeriesError]


class WriteReply(TypedDict):
    accepted: int
    rejected: list[Rejection]
    too_old: NotRequired[int]
    forecasts: NotRequired[list[ForecastReply]]
    errors: NotRequired[list[SeriesError]]


class Problem(TypedDict):
    detail: str
