"""Checks observations one by one, so that a bad point costs no good one."""

from collections import defaultdict
from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.kinds import repeats_add_up
from rollcast_core.table import LARGEST_NUMBER, MAX_ID_BYTES, POINT, category_code
from rollcast_core.time import clock
from rollcast_core.wire import MAX_TEXT, Observation, Rejection
from rollcast_service.engine.registry import Lineup
from rollcast_service.ingest.merge import Refusals, Writes
from rollcast_service.ingest.timestamps import parse_timestamp
from rollcast_service.ingest.writer import Writer
from rollcast_service.metrics import Metrics
from rollcast_service.stores.contract import VALUE

_validate_all = TypeAdapter(list[Observation]).validator.validate_python
_validate_one = TypeAdapter(Observation).validator.validate_python
_RULES = {
    "series_id": f"series_id must be text of 1 to {MAX_ID_BYTES} bytes",
    "timestamp": "timestamp must be ISO 8601 text, or epoch seconds or milliseconds",
    "value": f"value must be a finite number within ±{LARGEST_NUMBER:g}, or null for a missing reading",
    "features": f"features must map names to finite numbers or to text, each name and text up to {MAX_TEXT} characters",
}


class Intake:
    """Observations, sorted into points to write and rejections."""

    __slots__ = ("_lineup", "_now", "_observations", "_withdrawn", "_writes", "rejections")

    def __init__(self, items: list[Any], lineup: Lineup, requests: Sequence[range] = ()) -> None:
        """`requests` are the rows of each, where the items come from several."""
        self._lineup, self._now = lineup, clock.now()
        self._writes = Writes({}, {})
        self._withdrawn: dict[str, set[int]] = {}
        """The times ahead of the clock for which a series was sent null."""
        self.rejections: dict[int, tuple[str, str]] = {}
        """By index: the kind, for the metrics, and the reason."""
        self._observations = self._validated(items)
        points, now, repeating = self._writes.points, self._now, set()
        zone = None if lineup.has_route_zones else lineup.zone
        for index, observation in enumerate(self._observations):
            if observation is None:
                continue
            series_id, value = observation["series_id"], observation.get("value")
            try:
                time = parse_timestamp(observation["timestamp"], zone or lineup.zone_of(series_id))
            except RollcastError as error:
                self.rejections[index] = "timestamp", str(error)
                continue
            column = points.get((series_id, VALUE))
            if column and time in column:
                repeating.add(series_id)
            if value is None or time > now or len(observation) > 3 or len(series_id) > MAX_ID_BYTES // 4:
                self._take_with_care(index, observation, time)
            elif column:
                column[time] = value
            else:
                points[series_id, VALUE] = {time: value}
        if summed := {series_id for series_id in repeating if lineup.route(series_id).may_hold_events}:
            for rows in requests or [range(len(items))]:
                self._add_up_events(summed, rows)

    def series_ids(self, rows: range | None = None) -> list[str]:
        """Of the accepted observations: all, or those of one request among several."""
        return list({observation["series_id"]: None for _, observation in self._accepted(rows)})

    def reply(self, rows: range | None = None) -> dict[str, Any]:
        """A `WriteReply`."""
        rows, rejections = rows or range(len(self._observations)), self.rejections
        rejected: list[Rejection] = []
        if rejections:
            rejected = [{"index": row - rows.start, "reason": rejections[row][1]} for row in rows if row in rejections]
        return {"accepted": len(rows) - len(rejected), "rejected": rejected}

    async def store(self, writer: Writer, metrics: Metrics, for_sweep: bool = True) -> None:
        self._writes.for_sweep = for_sweep
        if self._withdrawn:
            for series_id, times in (await writer.held_among(self._withdrawn)).items():
                column = self._writes.points.setdefault((series_id, VALUE), {})
                column.update(dict.fromkeys(times - column.keys(), nan))
        if refusals := await writer.write(self._writes):
            self._refuse(refusals)
        metrics.accepted.inc(self.accepted)
        for kind, _ in self.rejections.values():
            metrics.rejected(kind).inc()

    def _refuse(self, refusals: Refusals) -> None:
        """Rejects the observations of which the store refused a part."""
        for index, observation in self._accepted():
            for column in [VALUE] * ("value" in observation) + list(observation.get("features") or ()):
                refusal = refusals.get((observation["series_id"], column))
                time = self._time_of(observation)
                if refusal and (refusal.times is None or time in refusal.times):
                    self.rejections[index] = "limit", refusal.reason

    @property
    def accepted(self) -> int:
        return len(self._observations) - len(self.rejections)

    def _accepted(self, rows: range | None = None) -> list[tuple[int, Observation]]:
        given, rejected = self._observations, self.rejections
        return [(row, one) for row in rows or range(len(given)) if (one := given[row]) and row not in rejected]

    def _time_of(self, observation: Observation) -> int:
        return parse_timestamp(observation["timestamp"], self._lineup.zone_of(observation["series_id"]))

    def _add_up_events(self, series_ids: set[str], rows: range) -> None:
        """Within one request. A later one replaces the sum, so a retry stays safe."""
        sent: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for _, observation in self._accepted(rows):
            if observation["series_id"] in series_ids and (value := observation.get("value")) is not None:
                sent[observation["series_id"]].append((self._time_of(observation), value))
        for series_id, pairs in sent.items():
            points, model = np.array(pairs, POINT), self._lineup.route(series_id)
            if model.kind == "events" or repeats_add_up(points["time"], points["value"], model.aggregate):
                times, places = np.unique(points["time"], return_inverse=True)
                sums = np.bincount(places, points["value"]).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
                self._writes.points[series_id, VALUE].update(zip(times.tolist(), sums.tolist(), strict=True))

    def _validated(self, items: list[Any]) -> list[Observation | None]:
        try:
            observations: list[Observation | None] = _validate_all(items)
        except ValidationError as failure:
            for error in failure.errors(include_url=False, include_context=False, include_input=False):
                index, *field = error["loc"]
                self.rejections.setdefault(int(index), ("invalid", _rule_broken(str(field[0]) if field else None)))
            return [None if index in self.rejections else _validate_one(item) for index, item in enumerate(items)]
        return observations

    def _take_with_care(self, index: int, observation: Observation, time: int) -> None:
        series_id, value, features = observation["series_id"], observation.get("value"), observation.get("features")
        if objection := self._objection(observation, time):
            self.rejections[index] = objection
            return
        points = self._writes.points
        if value is not None:
            points.setdefault((series_id, VALUE), {})[time] = value
        elif "value" in observation and (time <= self._now or time in points.get((series_id, VALUE), ())):
            points.setdefault((series_id, VALUE), {})[time] = nan
        elif "value" in observation:
            # A null that lies ahead is no missed reading, and must take no room. It only removes a value that is there.
            self._withdrawn.setdefault(series_id, set()).add(time)
        for name, reading in features.items() if features else ():
            if isinstance(reading, str):
                self._writes.texts.setdefault((series_id, name), set()).add(reading)
                reading = category_code(reading)
            points.setdefault((series_id, name), {})[time] = nan if reading is None else reading

    def _objection(self, observation: Observation, time: int) -> tuple[str, str] | None:
        if len(observation["series_id"].encode()) > MAX_ID_BYTES:
            return "invalid", _RULES["series_id"]
        if "value" not in observation and not observation.get("features"):
            return "invalid", "an observation needs a value, features, or both"
        ahead = time - self._now
        if ahead > clock.DAY:
            step, reach = self._lineup.route(observation["series_id"]).durations
            if observation.get("value") is not None and ahead > step:
                return "future", f"a value at {clock.to_iso(time)} is too far ahead of the clock: check the timestamp"
            if ahead > max(reach + step, 366 * clock.DAY):
                return "future", f"{clock.to_iso(time)} is too far ahead, even for a feature: check the timestamp"
        return None


def _rule_broken(field: str | None) -> str:
    if field is None:
        return "an observation must be a JSON object"
    return _RULES.get(field) or f"unknown field {field[:60]!r}: the fields are {', '.join(_RULES)}"
