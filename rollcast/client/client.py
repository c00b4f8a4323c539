"""The client of a Rollcast service."""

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
from rollcast_core.spec import MAX_HORIZON
from rollcast_core.wire import MAX_BODY_BYTES, MAX_REPLY_NUMBERS

if TYPE_CHECKING:
    import pandas as pd

# Well under the service's limits, so that no request holds a worker for long.
POINTS_PER_REQUEST = 10_000
_BYTES_PER_REQUEST = MAX_BODY_BYTES // 4
_FORECASTS_PER_REQUEST = 2000


class Client:
    """Sends readings to a Rollcast service, and fetches its forecasts.

    The client keeps its connections open, so use it in a `with` block or call `close`. Every method that talks to the
    service raises `ServiceError` if the service refuses the request or cannot be reached.

    Args:
        url: The address of the service. `http://` is assumed if it has no scheme.
        api_key: The service's key. The default is `ROLLCAST_API_KEY`, or else `ROLLCAST_READ_KEY`.
        timeout: The seconds to wait for each connect, write and read.
        retries: How often to repeat a request after a failed connection, a timeout, or the status 429, 502, 503 or 504.
            The pause starts at 0.2 seconds and doubles.

    Raises:
        ServiceError: The URL cannot be read.

    Example:
        with Client("http://127.0.0.1:8000") as client:
            client.push("boiler", [("2025-03-01T10:00Z", 41.5), ("2025-03-01T11:00Z", 43.0)])
            print(client.forecast("boiler", horizon="6h").to_pandas())
    """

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
        """Closes the connections. A `with` block does this when it ends."""
        self._transport.close()

    def push(self, series_id: str, readings: Readings, value: Hashable | None = None) -> int:
        """Stores the readings of one series. The first reading creates the series.

        A reading replaces an earlier one of the same time, so the call is safe to repeat. `None` and NaN are missing
        readings. A time with no zone is read in the service's zone.

        Args:
            series_id: The name of the series.
            readings: A pandas Series indexed by time, `(time, value)` pairs, a dictionary by time, or a DataFrame with
                its times in a `timestamp` column or in its index.
            value: The DataFrame's column to forecast. Its other columns are features, and with `False` all are. The
                default is the column `value`, or else the only column, unless a model reads that as a feature.

        Returns:
            The number of points stored, which leaves out any that are too old for the history.

        Raises:
            RejectedPointsError: The service rejected some points. The others are stored.
            RollcastError: The table has no times, holds several series, or does not show which column to forecast.

        Example:
            client.push("boiler", [("2025-03-01T10:00Z", 41.5), ("2025-03-01T11:00Z", 43.0)])
            client.push("bikes", table, value="rentals")
        """
        return self.push_many(to_observations(series_id, readings, value, self._is_feature))

    def push_many(
        self,
        observations: "Iterable[Observation] | pd.DataFrame",
        value: Hashable | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> int:
        """Stores the readings of any number of series, in as many requests as that takes.

        If a request fails, the earlier ones stay stored, and the whole call is safe to repeat.

        Args:
            observations: A DataFrame with a `series_id` column, or dictionaries with the keys `series_id` and
                `timestamp`, and `value`, `features` or both. An iterator is read as it is sent.
            value: The DataFrame's column to forecast, as for `push`.
            progress: Is called after each request, with the number of points in it.

        Returns:
            The number of points stored, which leaves out any that are too old for the history.

        Raises:
            RejectedPointsError: The service rejected some points. It is raised after all were sent, and the others are
                stored.
            RollcastError: The table has no ids or no times, or does not show which column to forecast.

        Example:
            client.push_many([{"series_id": "boiler", "timestamp": "2025-03-01T12:00Z", "value": 42.0}])
        """
        if hasattr(observations, "columns"):
            observations = from_frame(observations, None, value, self._is_feature)  # type: ignore[arg-type]
        sent = too_old = 0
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
            too_old += min(reply.get("too_old", 0), len(chunk))
            if progress:
                progress(len(chunk))
        if rejected:
            raise RejectedPointsError(sent - too_old - len(rejected), rejected)
        return sent - too_old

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
        """Fetches the forecast of one series. It reflects every push that has returned.

        Args:
            series_id: The name of the series.
            horizon: How far ahead to go, as a number of steps or a duration such as `"6h"`. A trained model reaches
                as far as it was trained to, and the built-in model and the baseline as far as you ask.
            start: The earliest time to return. Give `start` and `end` in place of `horizon`.
            end: The latest time to return.
            quantiles: The quantiles to return beside the median, from 0.05 to 0.95. The default is 0.1 and 0.9.
            model: The name of a model to use in place of the one that the series is routed to.
            target: The column to return, for a model that forecasts several. The default is the first.

        Returns:
            The forecast. Its `to_pandas` gives a table with a row for each step ahead.

        Raises:
            ServiceError: With status 404 if there is no such series or model. With status 422 if the series cannot be
                forecast yet, or the times asked for are beyond the model's reach.

        Example:
            forecast = client.forecast("boiler", horizon="6h", quantiles=[0.05, 0.95])
            print(forecast.to_pandas())  # timestamp, value, p5, p95
        """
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
        """Fetches the forecasts of any number of series, in as many requests as that takes.

        The keyword arguments are those of `forecast`, and apply to every series.

        Args:
            series_ids: The names of the series. An iterator is read as it is sent.

        Returns:
            The forecasts by series. A series that has none raises no error: it is listed in `errors`, with the reason.

        Example:
            result = client.forecast_many(client.series("meter-"), horizon=2)
            print(result.to_pandas(), result.errors)
        """
        query = _query(horizon, start, end, quantiles, model, target)
        result, remaining = Forecasts({}, {}), iter(series_ids)
        # So that a reply stays within the service's limit at any horizon.
        columns = 5 if quantiles is None else 2 + len(quantiles)
        most = min(_FORECASTS_PER_REQUEST, MAX_REPLY_NUMBERS // (MAX_HORIZON * columns))
        while ids := list(islice(remaining, most)):
            reply = self._transport.request("POST", "/forecast", orjson.dumps({"series_ids": ids}), **query)
            result.forecasts.update((one["series_id"], Forecast.from_reply(one)) for one in reply["forecasts"])
            result.errors.update((error["series_id"], error["reason"]) for error in reply["errors"])
        return result

    def observations(self, series_id: str) -> "pd.DataFrame":
        """Fetches the buffer of a series: its newest points, as they were sent.

        Returns:
            A table with a row for each time, oldest first. `timestamp` is in UTC, or in the series' own zone if the
                points are a day or more apart.

        Raises:
            ServiceError: With status 404 if there is no such series.

        Example:
            print(client.observations("boiler").tail())
        """
        reply = self._transport.request("GET", _path("observations", series_id))
        return _table(reply["observations"], reply["timezone"])

    def history(
        self,
        series_id: str,
        *,
        step: str | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
    ) -> "pd.DataFrame":
        """Fetches all that the service remembers of a series. Older points are combined by the rules of its kind.

        Args:
            series_id: The name of the series.
            step: Gives a row for each such step, such as `"1d"`. By default the rows are as fine as they are kept.
            start: The earliest time to return.
            end: The latest time to return.

        Returns:
            A table like that of `observations`.

        Raises:
            ServiceError: With status 404 if there is no such series.

        Example:
            print(client.history("boiler", step="1d").tail())
        """
        reply = self._transport.request("GET", _path("history", series_id), None, step=step, start=start, end=end)
        return _table(reply["history"], reply["timezone"])

    def delete(self, series_id: str) -> None:
        """Deletes a series, with its history, its forecast and its scores.

        Raises:
            ServiceError: With status 404 if there is no such series, unless an earlier attempt of this call may have
                deleted it.

        Example:
            client.delete("boiler")
        """
        self._transport.request("DELETE", _path("observations", series_id))

    def series(self, prefix: str = "") -> Iterator[str]:
        """Yields the ids of the stored series. They are fetched a page at a time, as they are needed.

        Args:
            prefix: Only ids that start with this are listed.

        Example:
            meters = list(client.series("meter-"))
        """
        after = ""
        while after is not None:
            page = self._transport.request("GET", "/series", None, prefix=prefix, after=after, limit=10_000)
            yield from page["series"]
            after = page["next"]

    def scores(self, series_id: str) -> dict[str, Any]:
        """Fetches how well the earlier forecasts of a series matched the readings that have arrived since.

        Returns:
            The reply of `GET /scores/{series_id}`. Among its keys are `scored` (the number of readings), `mae`,
                `seasonal_naive_mae`, `skill`, `coverage` and `anomalous`. The errors are None until a reading is
                scored.

        Raises:
            ServiceError: With status 404 if there is no such series. It is also raised if scoring is switched off.

        Example:
            print(client.scores("boiler")["mae"])
        """
        return dict(self._transport.request("GET", _path("scores", series_id)))

    def models(self) -> dict[str, Any]:
        """Fetches the models in service, and the service's settings.

        Returns:
            The reply of `GET /models`. Among its keys are `models`, `routes`, `timezone`, `buffer` and `refused`, which
                says why a model on disk is not in service.

        Example:
            print([model["name"] for model in client.models()["models"]])
        """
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
    while chunk := list(islice(observations, POINTS_PER_REQUEST)):
        yield from _split(chunk)


def _split(chunk: list[Observation]) -> Iterator[tuple[list[Observation], bytes]]:
    body = encode(chunk)
    if len(body) <= _BYTES_PER_REQUEST or len(chunk) == 1:
        yield chunk, body
    else:
        yield from _split(chunk[: len(chunk) // 2])
        yield from _split(chunk[len(chunk) // 2 :])


def _table(columns: dict[str, list[Any]], zone: str) -> "pd.DataFrame":
    table = to_frame(columns, "UTC")
    is_daily = len(table) > 1 and table["timestamp"].diff().min() >= timedelta(hours=23)
    return to_frame(columns, zone) if is_daily else table


def _path(route: str, series_id: str) -> str:
    # Dots too, or the ids `.` and `..` would be taken for steps along the path.
    return f"/{route}/{quote(series_id, safe='').replace('.', '%2E')}"


def _query(
    horizon: object, start: object, end: object, quantiles: Sequence[float] | None, model: object, target: object
) -> dict[str, object]:
    levels = None if quantiles is None else ",".join(map(str, quantiles))
    return {"horizon": horizon, "start": start, "end": end, "quantiles": levels, "model": model, "target": target}
