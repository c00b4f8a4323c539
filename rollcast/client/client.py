import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import orjson

from rollcast.client.events import EarlierEvents
from rollcast.client.observations import Observation, Readings, encode, from_frame, to_observations
from rollcast.client.results import Forecast, Forecasts, RejectedPoint, RejectedPointsError, to_frame
from rollcast.client.transport import Transport
from rollcast_core.wire import MAX_BODY_BYTES

if TYPE_CHECKING:
    import pandas as pd

# Well under the service's limits, so that no request holds a worker for long.
_POINTS_PER_REQUEST = 10_000
_BYTES_PER_REQUEST = MAX_BODY_BYTES // 4
_FORECASTS_PER_REQUEST = 2000


class Client:
    """A connection to a Rollcast service. The key defaults to `ROLLCAST_API_KEY`, then `ROLLCAST_READ_KEY`."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, timeout: float = 30.0, retries: int = 4
    ) -> None:
        key = api_key or os.environ.get("ROLLCAST_API_KEY") or os.environ.get("ROLLCAST_READ_KEY")
        self._transport = Transport(url, key, timeout, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def push(self, series_id: str, readings: Readings, value: Hashable | None = None) -> int:
        """Stores one series' readings and returns their number.

        They may be a pandas Series, (time, value) pairs, or a DataFrame. In a DataFrame `value` names the column to
        forecast (False for none), and the others are features.
        """
        return self.push_many(to_observations(series_id, readings, value, self._is_feature))

    def push_many(
        self,
        observations: "Iterable[Observation] | pd.DataFrame",
        value: Hashable | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> int:
        """Stores observations as the API takes them, or a DataFrame with a `series_id` column.

        Raises `RejectedPointsError` after sending all. `progress` is told how many each request held.
        """
        if hasattr(observations, "columns"):
            observations = from_frame(observations, None, value, self._is_feature)  # type: ignore[arg-type]
        sent = 0
        rejected: list[RejectedPoint] = []
        earlier = EarlierEvents(self._may_hold_events)
        for chunk, body in _bodies(iter(observations)):
            again = earlier.sharing_a_time(chunk)
            reply = self._transport.request("POST", "/observations", encode(again + chunk) if again else body)
            rejected += (
                RejectedPoint(sent + index, chunk[index], refusal["reason"])
                for refusal in reply["rejected"]
                if (index := refusal["index"] - len(again)) >= 0
            )
            sent += len(chunk)
            if progress:
                progress(len(chunk))
        if rejected:
            raise RejectedPointsError(sent - len(rejected), rejected)
        return sent

    def forecast(
        self,
        series_id: str,
        *,
        horizon: int | str | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        quantiles: Sequence[float] | None = None,
        model: str | None = None,
        target: str | None = None,
    ) -> Forecast:
        query = _query(horizon, start, end, quantiles, model, target)
        return Forecast.from_reply(self._transport.request("GET", _path("forecast", series_id), None, **query))

    def forecast_many(
        self,
        series_ids: Iterable[str],
        *,
        horizon: int | str | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        quantiles: Sequence[float] | None = None,
        model: str | None = None,
        target: str | None = None,
    ) -> Forecasts:
        """A series that has no forecast raises nothing: it is listed in `errors`."""
        query = _query(horizon, start, end, quantiles, model, target)
        result, remaining = Forecasts({}, {}), iter(series_ids)
        while ids := list(islice(remaining, _FORECASTS_PER_REQUEST)):
            reply = self._transport.request("POST", "/forecast", orjson.dumps({"series_ids": ids}), **query)
            result.forecasts.update((one["series_id"], Forecast.from_reply(one)) for one in reply["forecasts"])
            result.errors.update((error["series_id"], error["reason"]) for error in reply["errors"])
        return result

    def observations(self, series_id: str) -> "pd.DataFrame":
        """The series' buffer, oldest first. `timestamp` is in UTC, but for days or longer in the series' zone."""
        reply = self._transport.request("GET", _path("observations", series_id))
        table = to_frame(reply["observations"], "UTC")
        is_daily = table["timestamp"].diff().min() >= timedelta(hours=23)
        return to_frame(reply["observations"], reply["timezone"]) if is_daily else table

    def delete(self, series_id: str) -> None:
        """Forgets a series, with its forecast and its scores.

        Raises `ServiceError` with status 404 if there is no such series, unless an earlier attempt of this call may
        have deleted it.
        """
        self._transport.request("DELETE", _path("observations", series_id))

    def series(self, prefix: str = "") -> Iterator[str]:
        after = ""
        while after is not None:
            page = self._transport.request("GET", "/series", None, prefix=prefix, after=after, limit=10_000)
            yield from page["series"]
            after = page["next"]

    def scores(self, series_id: str) -> dict[str, Any]:
        return dict(self._transport.request("GET", _path("scores", series_id)))

    def models(self) -> dict[str, Any]:
        return dict(self._transport.request("GET", "/models"))

    def _is_feature(self, name: str) -> bool:
        """Tomorrow's temperatures, sent alone, must not be stored as the series' values."""
        inputs = (model["inputs"] for model in self.models()["models"])
        return any(name in one["features"] + one["known"] + one["targets"][1:] for one in inputs)

    def _may_hold_events(self) -> bool:
        service = self.models()
        trained = (model["file_options"] or {} for model in service["models"])
        settings = service["options"], *service["route_options"].values(), *trained
        return any(one.get("kind") == "events" or one.get("aggregate") == "sum" for one in settings)


def _bodies(observations: Iterator[Observation]) -> Iterator[tuple[list[Observation], bytes]]:
    while chunk := list(islice(observations, _POINTS_PER_REQUEST)):
        yield from _split(chunk)


def _split(chunk: list[Observation]) -> Iterator[tuple[list[Observation], bytes]]:
    body = encode(chunk)
    if len(body) <= _BYTES_PER_REQUEST or len(chunk) == 1:
        yield chunk, body
    else:
        yield from _split(chunk[: len(chunk) // 2])
        yield from _split(chunk[len(chunk) // 2 :])


def _path(route: str, series_id: str) -> str:
    # Dots too, or the ids `.` and `..` would be taken for steps along the path.
    return f"/{route}/{quote(series_id, safe='').replace('.', '%2E')}"


def _query(
    horizon: object, start: object, end: object, quantiles: Sequence[float] | None, model: object, target: object
) -> dict[str, object]:
    levels = None if quantiles is None else ",".join(map(str, quantiles))
    return {"horizon": horizon, "start": start, "end": end, "quantiles": levels, "model": model, "target": target}
