"""Scores a series' forecasts as its actuals arrive.

One forecast is held until every one of its steps has been scored; then the newest takes its place. So each actual
counts once, however often it is sent, and all leads from 1 to the horizon count alike.
"""

import struct
from dataclasses import dataclass, fields
from math import isnan, nan
from operator import attrgetter
from typing import Self, TypeAlias

import numpy as np

from forecast_core.arrays import Floats
from forecast_core.forecast import Forecast

ANOMALY_DISTANCE = 4.0
"""A point this many times as far from the median as the band's edge is anomalous: 5 sigma, for normal errors."""

_FIELDS = struct.Struct("<IIdd qqIIdd qddd qdddd")
_SHARES = struct.Struct("<fff")
_FARTHEST = 1e6

Tally: TypeAlias = tuple[int, int, float, float, int]
"""What one update added: steps scored, those in the band, their error, seasonal naive's, and anomalies."""


@dataclass(slots=True)
class Scorecard:
    """Times are axis positions."""

    scored: int = 0
    in_band: int = 0
    error: float = 0.0
    naive_error: float = 0.0

    width: int = 0
    """Of the held forecast's step. Zero before there is one."""
    origin: int = 0
    next_lead: int = 0
    last_lead: int = 0
    lowest: float = 0.0
    span: float = 0.0

    upcoming_at: int = 0
    """With the next three: the first row of the newest forecast, which the next point is judged by."""
    upcoming_low: float = nan
    upcoming_median: float = nan
    upcoming_high: float = nan

    newest_at: int = 0
    """With the next four: what had been expected of the newest point, and how far off it was."""
    low: float = nan
    median: float = nan
    high: float = nan
    distance: float = 0.0

    held: bytes = b""
    """p10, the median and p90 of each lead, as shares of the span: float32 would lose a wave on top of 1e9."""

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(*_FIELDS.unpack_from(packed), packed[_FIELDS.size :])  # type: ignore[call-arg]

    def pack(self) -> bytes:
        return _FIELDS.pack(*_numbers(self)) + self.held

    @property
    def is_anomalous(self) -> bool:
        return self.distance > ANOMALY_DISTANCE

    @property
    def relative_error(self) -> float:
        """Against seasonal naive's. Above 1 the model does worse."""
        return min(self.error / self.naive_error, _FARTHEST) if self.naive_error else _FARTHEST if self.error else 1.0

    def update(self, forecast: Forecast, history: Floats, last_step_is_open: bool) -> Tally | None:
        """Takes in the actuals that led to a new forecast. `history` holds them by step, up to its origin."""
        width, tally = forecast.step.width, None
        if width == self.width:
            steps_on = (forecast.origin - self.origin + width // 2) // width
            anomalies = self._judge_newest(forecast.origin, history, steps_on, last_step_is_open)
            if anomalies or steps_on - last_step_is_open >= self.next_lead:
                tally = self._score(forecast, history, steps_on, last_step_is_open, anomalies)
        self.upcoming_at = forecast.origin + forecast.first_lead * width
        self.upcoming_low, self.upcoming_median, self.upcoming_high = forecast.band[0, :, 0].tolist()
        if width != self.width or self.next_lead > self.last_lead or forecast.origin == self.origin:
            self._hold(forecast)
        return tally

    def _hold(self, forecast: Forecast) -> None:
        band = forecast.band[0]
        self.width, self.origin = forecast.step.width, forecast.origin
        self.next_lead, self.last_lead = forecast.first_lead, forecast.horizon
        self.lowest = min(band[0].tolist())
        self.span = max(band[2].tolist()) - self.lowest
        self.held = ((band - self.lowest) / (self.span or 1)).astype(np.float32).T.tobytes()

    def _expected(self, lead: int) -> tuple[float, float, float]:
        low, median, high = _SHARES.unpack_from(self.held, (lead - self.last_lead - 1) * _SHARES.size)
        return self.lowest + self.span * low, self.lowest + self.span * median, self.lowest + self.span * high

    def _score(self, forecast: Forecast, history: Floats, steps_on: int, is_open: bool, anomalies: int) -> Tally:
        seasons, length = forecast.step.seasons, len(history)
        season = seasons[0] if seasons and seasons[0] < length else 1
        scored, in_band, error, naive_error = 0, 0, 0.0, 0.0
        last = min(steps_on - is_open, self.last_lead)
        for lead in range(max(self.next_lead, steps_on - length + 1), last + 1):
            at = length - 1 - steps_on + lead
            if isnan(actual := history.item(at)):
                continue
            # Seasonal naive as it would have run at the held origin, going back a season for each missing reading.
            earlier = at - (lead + season - 1) // season * season
            while earlier >= 0 and isnan(history.item(earlier)):
                earlier -= season
            if earlier >= 0:
                low, median, high = self._expected(lead)
                scored, in_band = scored + 1, in_band + (low <= actual <= high)
                error, naive_error = error + abs(actual - median), naive_error + abs(actual - history.item(earlier))
        self.next_lead = max(self.next_lead, last + 1)
        self.scored, self.in_band = self.scored + scored, self.in_band + in_band
        self.error, self.naive_error = self.error + error, self.naive_error + naive_error
        return scored, in_band, error, naive_error, anomalies

    def _judge_newest(self, origin: int, history: Floats, steps_on: int, is_open: bool) -> int:
        """Returns 1 for a new anomaly. A correction is judged by the same band as the point it replaces."""
        at, lead, half = origin - is_open * self.width, steps_on - is_open, self.width // 2
        counted = self.is_anomalous
        if abs(at - self.newest_at) > half:
            self.newest_at, counted = at, False
            if abs(at - self.upcoming_at) <= half:
                self.low, self.median, self.high = self.upcoming_low, self.upcoming_median, self.upcoming_high
            elif 0 <= self.last_lead - lead < len(self.held) // _SHARES.size:
                self.low, self.median, self.high = self._expected(lead)
            else:
                self.low = self.median = self.high = nan
        miss = history.item(-1 - is_open) - self.median
        # A bound at zero can leave one side of the band with no width, and a constant series both.
        edge = max(self.high - self.median, self.median - self.low, 1e-6 * abs(self.median), 1e-300)
        self.distance = 0.0 if isnan(miss) else min(abs(miss) / edge, _FARTHEST)
        return int(self.is_anomalous and not counted)


_numbers = attrgetter(*[field.name for field in fields(Scorecard)][:-1])
