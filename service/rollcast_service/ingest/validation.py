"""Checks observations one by one, so that a bad point costs no good one."""

from collections import defaultdict
from collections.abc import Iterator
from math import nan
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.kinds import repeats_add_up
from rollcast_core.table import LARGEST_NUMBER, MAX_ID_BYTES, POINT, VALUE, category_code
from rollcast_core.time import clock
from rollcast_core.wire import MAX_FEATURES, MAX_TEXT, Observation
from rollcast_service.engine.registry import ModelSet
from rollcast_service.ingest.merge import TOO_MANY_FEATURES, Column, ColumnRejections, Writes
from rollcast_service.ingest.timestamps import parse_if_absolute, parse_timestamp

_validate_all = TypeAdapter(list[Observation]).validator.validate_python
_validate_one = TypeAdapter(Observation).validator.validate_python
_BY_TIME = ("timestamp", "future")
"""The kinds of rejection that depend on the zone."""
_RULES = {
    "series_id": f"series_id must be text of 1 to {MAX_ID_BYTES} bytes",
    "timestamp": "timestamp must be ISO 8601 text, or epoch seconds or milliseconds",
    "value": f"value must be a finite number within ±{LARGEST_NUMBER:g}, or null for a missing reading",
    "features": f"features must map names to finite numbers or to text, each name and text up to {MAX_TEXT} characters",
}


class ObservationBatch:
    """One request's observations, sorted into points to write and rejections. Nothing of a rejected one is written."""

    def __init__(self, items: list[Any], models: ModelSet, for_sweep: bool = True) -> None:
        self._models, self._now, self._for_sweep = models, clock.now(), for_sweep
        self.rejections: dict[int, tuple[str, str]] = {}
        """By index: the kind, for the metrics, and the reason."""
        self.too_old = 0
        self.ids_with_local_times: set[str] = set()
        self._own_zones: dict[str, str] = {}
        self._observations = self._validate(items)
        self._collect()

    def __len__(self) -> int:
        return len(self._observations)

    @property
    def accepted(self) -> int:
        return len(self._observations) - len(self.rejections) - self.too_old

    def series_ids(self) -> list[str]:
        """Those of the accepted observations."""
        accepted = [one for _, one in self._accepted()] if self.rejections else self._observations
        return list({observation["series_id"]: None for observation in accepted})

    def reply(self) -> dict[str, Any]:
        """A `WriteReply`."""
        rejected = [{"index": index, "reason": reason} for index, (_, reason) in sorted(self.rejections.items())]
        reply = {"accepted": self.accepted, "rejected": rejected}
        return reply | {"too_old": self.too_old} if self.too_old else reply

    def read_in_own_zones(self, zones: dict[str, str]) -> None:
        """Reads the times with no offset again, if a series was created while the service had another zone."""
        if any(zones.get(series_id, self._models.zone) != self._models.zone for series_id in self.ids_with_local_times):
            self._own_zones = zones
            self.rejections = {index: one for index, one in self.rejections.items() if one[0] not in _BY_TIME}
            self._collect()

    def limit_features(self, known: dict[str, set[str]]) -> None:
        """Rejects the observations that would give a series too many features. Adds the others' names to `known`."""
        rejected_before = len(self.rejections)
        for index, observation in self._accepted():
            if features := observation.get("features"):
                names = known[observation["series_id"]]
                if len(names) + len(features.keys() - names) > MAX_FEATURES:
                    self.rejections[index] = "limit", TOO_MANY_FEATURES
                else:
                    names.update(features)
        if len(self.rejections) > rejected_before:
            self._collect()

    def note_unstored(self, rejections: ColumnRejections, too_old: dict[Column, set[int]]) -> None:
        """Rejects or counts the observations whose points the merge left out."""
        for index, observation in self._accepted():
            columns = [(observation["series_id"], name) for name in (VALUE, *(observation.get("features") or ()))]
            for rejection in filter(None, map(rejections.get, columns)):
                if rejection.times is None or self._time_of(observation) in rejection.times:
                    self.rejections[index] = "limit", rejection.reason
            if index not in self.rejections:
                sent = columns if "value" in observation else columns[1:]
                self.too_old += any(
                    self._time_of(observation) in too_old[column] for column in sent if column in too_old
                )

    def _accepted(self) -> Iterator[tuple[int, Observation]]:
        return (pair for pair in enumerate(self._observations) if pair[0] not in self.rejections)

    def _time_of(self, observation: Observation) -> int:
        series_id = observation["series_id"]
        return parse_timestamp(
            observation["timestamp"], self._models.zone_of(series_id, self._own_zones.get(series_id))
        )

    def _validate(self, items: list[Any]) -> list[Observation]:
        """A rejected item stays as it came, to keep the indexes."""
        for index, item in enumerate(items):
            if type(item) is dict and (len(item) > 3 or "features" in item):  # before any time is spent on its parts
                if len(item) > len(_RULES):
                    self.rejections[index] = "invalid", _rule_broken(next(key for key in item if key not in _RULES))
                    items[index] = None
                elif type(features := item.get("features")) is dict and len(features) > MAX_FEATURES:
                    self.rejections[index], items[index] = ("limit", TOO_MANY_FEATURES), None
        try:
            observations: list[Observation] = _validate_all(items)
        except ValidationError as failure:
            for error in failure.errors(include_url=False, include_context=False, include_input=False):
                place, *field = error["loc"]
                self.rejections.setdefault(int(place), ("invalid", _rule_broken(str(field[0]) if field else None)))
            return [item if index in self.rejections else _validate_one(item) for index, item in enumerate(items)]
        return observations

    def _collect(self) -> None:
        self.writes = Writes({}, {}, {}, self._for_sweep)
        points, now, models, rejections, repeating = self.writes.points, self._now, self._models, self.rejections, set()
        for index, observation in enumerate(self._observations):
            if index in rejections:
                continue
            series_id, value = observation["series_id"], observation.get("value")
            try:
                if (time := parse_if_absolute(observation["timestamp"])) is None:
                    self.ids_with_local_times.add(series_id)
                    time = self._time_of(observation)
            except RollcastError as error:
                rejections[index] = "timestamp", str(error)
                continue
            column = points.get((series_id, VALUE))
            if column and time in column:
                repeating.add(series_id)
            if value is None or time > now or len(observation) > 3 or len(series_id) > MAX_ID_BYTES // 4:
                self._collect_unusual(index, observation, time)
            elif column:
                column[time] = value
            else:
                points[series_id, VALUE] = {time: value}
        if repeating:
            self._add_up_events({series_id for series_id in repeating if models.route(series_id).may_hold_events})

    def _collect_unusual(self, index: int, observation: Observation, time: int) -> None:
        series_id, value, features = observation["series_id"], observation.get("value"), observation.get("features")
        if rejection := self._check(observation, time):
            self.rejections[index] = rejection
            return
        points = self.writes.points
        if value is not None:
            points.setdefault((series_id, VALUE), {})[time] = value
        elif "value" in observation and (time <= self._now or time in points.get((series_id, VALUE), ())):
            points.setdefault((series_id, VALUE), {})[time] = nan
        elif "value" in observation:
            self.writes.withdrawals.setdefault(series_id, set()).add(time)
        for name, reading in features.items() if features else ():
            if isinstance(reading, str):
                self.writes.texts.setdefault((series_id, name), set()).add(reading)
                reading = category_code(reading)
            points.setdefault((series_id, name), {})[time] = nan if reading is None else reading

    def _check(self, observation: Observation, time: int) -> tuple[str, str] | None:
        if len(observation["series_id"].encode()) > MAX_ID_BYTES:
            return "invalid", _RULES["series_id"]
        if "value" not in observation and not observation.get("features"):
            return "invalid", "an observation needs a value, features, or both"
        ahead = time - self._now
        if ahead > clock.DAY:
            step, reach = self._models.route(observation["series_id"]).durations
            if observation.get("value") is not None and ahead > step:
                return "future", f"a value at {clock.to_iso(time)} is too far ahead of the clock: check the timestamp"
            if ahead > max(reach + step, 366 * clock.DAY):
                return "future", f"{clock.to_iso(time)} is too far ahead, even for a feature: check the timestamp"
        return None

    def _add_up_events(self, series_ids: set[str]) -> None:
        """Within one request. A later one replaces the sum, so a retry stays safe."""
        sent: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for _, observation in self._accepted():
            if observation["series_id"] in series_ids and (value := observation.get("value")) is not None:
                sent[observation["series_id"]].append((self._time_of(observation), value))
        for series_id, pairs in sent.items():
            points, model = np.array(pairs, POINT), self._models.route(series_id)
            if model.kind == "events" or repeats_add_up(points["time"], points["value"], model.aggregate):
                times, places = np.unique(points["time"], return_inverse=True)
                sums = np.bincount(places, points["value"]).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
                self.writes.points[series_id, VALUE].update(zip(times.tolist(), sums.tolist(), strict=True))


def _rule_broken(field: str | None) -> str:
    if field is None:
        return "an observation must be a JSON object"
    return _RULES.get(field) or f"unknown field {field[:60]!r}: the fields are {', '.join(_RULES)}"
