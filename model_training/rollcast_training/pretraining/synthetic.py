"""Made-up series with the habits of measured ones: cycles, weekends, drift, spikes, shifts, floors and counts."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rollcast_core.arrays import Floats, Ints
from rollcast_core.time.clock import DAY, WEEK
from rollcast_core.time.steps import Step

_FRESH_SHARE = 0.15
_PARTS_KEPT = 200


@dataclass(frozen=True)
class SeriesGenerator:
    """Draws random series at one step."""

    step: Step
    rng: np.random.Generator
    length: int = 1536
    _kept: dict[object, deque[Floats]] = field(default_factory=dict)

    def series(self) -> Floats:
        """Returns a new series."""
        if self._chance(0.04):
            return self._orderly()
        if self._chance(0.12):
            return self._steady()
        duration = self.step.duration
        if self._chance(0.75 if duration > 2 * WEEK else 0.2 if duration >= DAY else 0.01):
            return self._growing()
        cycles = self._reused("cycles", self._cycles)
        if self._chance(0.08) and cycles.any():  # daylight under passing clouds
            clearness = 1 / (1 + np.exp(-self.rng.uniform(0, 2) - 1.5 * self._wander()))
            return np.asarray(np.maximum(cycles - np.quantile(cycles, self.rng.uniform(0.3, 0.6)), 0) * clearness)
        strength = self._between(1, 30) if self._chance(0.7) else self._between(0.2, 2)
        signal = strength * cycles + self._disturbance(cycles) + self._shifts(1 + strength / 2)
        if self._chance(0.2):
            signal += self.rng.normal() * self._between(1, 100) * self._times / self.length
        if self._chance(0.05):
            signal += self._ramps() * self._between(1, 100)
        readings = self._measure(_standard(signal))
        if self._chance(0.3):
            readings = (
                readings
                + np.roll(self._reused("spikes", self._spikes), self.rng.integers(self.length)) * readings.std()
            )
        if self.step.seasons and self._chance(0.05):
            readings = readings + self._scheduled() * readings.std()
        return np.asarray(readings)

    def _orderly(self) -> Floats:
        """What a machine or a formula makes: exact cycles and straight lines, with little or no noise."""
        rng, series = self.rng, np.zeros(self.length)
        for rank, season in enumerate(self.step.seasons[:3]):
            if self._chance(0.8 if rank == 0 else 0.25):
                wave = np.sin(2 * np.pi * (np.arange(season) / season + rng.random()))
                series += self._repeat(wave if self._chance(0.4) else self._profile(season)) * self._between(0.3, 3)
        if self._chance(0.4) or not series.any():
            series += rng.normal() * self._between(0.3, 100) * self._times / self.length
        if self._chance(0.3):
            series += self._ramps() * self._between(1, 30) if self._chance(0.4) else self._shifts(1)
        return _standard(series) + rng.normal(0, self._between(0.002, 0.3), self.length) * self._chance(0.7)

    def _steady(self) -> Floats:
        """A cycle that keeps its shape, or none, under noise that has no memory. Or counts at such a rate."""
        rng, signal = self.rng, np.zeros(self.length)
        for rank, season in enumerate(self.step.seasons[:2]):
            if self._chance(0.3 if rank else 0.7):
                wave = np.sin(2 * np.pi * (np.arange(season) / season + rng.random())) * 1.4
                signal += self._repeat(wave if self._chance(0.3) else self._profile(season)) * self._between(0.3, 1)
        if self._chance(0.3):
            orders = rng.poisson(self._between(0.03, 20) * np.exp(rng.uniform(0, 0.7) * signal.clip(-3, 3)))
            return np.asarray(orders + rng.poisson(orders * self._between(0.3, 5) * self._chance(0.5)), np.float64)
        signal = signal * self._between(1, 30) + rng.standard_normal(self.length)
        if self._chance(0.3):
            signal += rng.normal(0.5, 1) * self._between(0.002, 0.5) * self._times
        return np.asarray(signal)

    def _growing(self) -> Floats:
        """Sales, visits or output: a level whose growth comes and goes, times a cycle that changes slowly."""
        rng, pace = self.rng, self._between(0.003, 0.06)
        shocks = self._shocks(3, 30) * np.exp(rng.uniform(0, 0.5) * self._wander())
        growth = pace * (shocks + self._between(0.03, 1.5) * self._wander(self._between(1, 40)))
        growth += pace * rng.normal(0.6, 0.8) * self._between(0.05, 2) * self._chance(0.8)
        for start in rng.integers(self.length, size=int(self.length / self._between(15, 200)) * self._chance(0.4)):
            growth[start : start + int(self._between(1, 40))] += pace * rng.normal() * self._between(0.3, 3)
        level = growth.cumsum()
        logs = level + pace * self._between(0.5, 8) * self._wander(self._between(1, 30)) * self._chance(0.4)
        noise = pace * self._between(0.2, 12) * self._chance(0.8)
        logs += noise * self._shocks(3, 30)
        for season in self.step.seasons[:2]:
            logs += self._cycle(season) * min((noise + pace) * self._between(0.3, 12), 0.7) * self._chance(0.65)
        bend = rng.uniform(0, 1) / max(np.ptp(level) / 12, 1)  # from added up to compounded, within float range
        return np.asarray(np.expm1(bend * (logs - level.mean())) / max(bend, 1e-9))

    def _ramps(self) -> Floats:
        """Slopes that set in and end, as of a disk that fills."""
        starts = np.sort(self.rng.integers(self.length, size=int(self._between(2, 16))))
        slopes = self.rng.normal(0.3, 1, len(starts) + 1) * (self.rng.random(len(starts) + 1) < 0.7)
        return _standard(slopes[starts.searchsorted(self._times)].cumsum())

    def _cycles(self) -> Floats:
        cycles = np.zeros(self.length)
        day = DAY // self.step.duration
        for rank, season in enumerate(self.step.seasons[:3]):
            if season == day:
                cycles += self._days(day) * self._chance(0.8)
            elif season == 7 * day:  # within a day, `_days` has made the week
                cycles += self._week() * self._chance(0.8) if day == 1 else 0
            elif season == 364:
                cycles += self._year() * self._between(0.3, 4) * self._chance(0.7)
            elif self._chance(0.8 if rank == 0 else 0.35 if day > 1 else 0.6):
                cycles += self._cycle(season) * self._between(0.3, 6)
        if self._chance(0.08):  # a cycle that the step does not suggest
            cycles += self._cycle(int(self._between(3, 200))) * self._between(0.2, 2)
        if self._chance(0.7):
            swing = np.exp(self._between(0.03, 0.5) * self._wander(self._main_season * self._between(0.3, 20)))
            cycles = (cycles - cycles.min() * self._chance(0.5)) * swing
        return _standard(cycles)

    def _cycle(self, season: int) -> Floats:
        """A profile that repeats, and slowly changes its shape."""
        cycle = self._repeat(self._profile(season))
        for _ in range(self.rng.integers(3)):
            change = self._between(0.03, 0.5) * self._wander(season * self._between(0.5, 30))
            cycle += self._repeat(self._profile(season)) * change
        return cycle

    def _week(self) -> Floats:
        """Of daily readings, with holidays that look like its most unusual day."""
        cycle = self._cycle(7)
        unusual = np.abs(cycle[:7]).argmax()
        return np.where(self.rng.random(self.length) < self.rng.uniform(-0.01, 0.04), cycle[unusual], cycle)

    def _year(self) -> Floats:
        """Of daily readings: a smooth cycle, with some dates that stand out every year."""
        shape = _standard(self._profile(365))
        for date in self.rng.integers(365, size=self.rng.integers(5)):
            shape[date : date + int(self._between(1, 14))] += self.rng.normal(-0.5, 1.2)
        return self._repeat(shape)

    def _days(self, day: int) -> Floats:
        rng, cycle = self.rng, self._cycle(day)
        if self._chance(0.4):
            return cycle
        days = (self._times + rng.integers(7 * day)) // day
        is_off = (days % 7 < rng.choice([1, 2, 2, 2])) | (rng.random(days[-1] + 1) < rng.uniform(0, 0.04))[days]
        quieter = (cycle - cycle.min()) * rng.uniform(0, 1.1) ** 0.5 + cycle.min()
        off = quieter + self._between(0.05, 1.3) * self._repeat(self._profile(day))
        by_weekday = np.concatenate([self._profile(day) + rng.normal() for _ in range(7)]) * self._between(0.01, 0.2)
        return np.asarray(np.where(is_off, off, cycle) + self._repeat(by_weekday))

    def _profile(self, season: int) -> Floats:
        rng, kind = self.rng, self.rng.random()
        if season == 7 and kind < 0.6:
            shape = np.roll([0, 0, 0, 0, 0, rng.uniform(0.3, 1), 1], rng.integers(7)) * rng.choice([-1, 1])
            shape += rng.normal(0, self._between(0.02, 0.3), 7)
        elif kind < 0.3:  # rush hours, scheduled jobs
            angles = 2 * np.pi * (np.arange(season) / season - rng.random((rng.integers(1, 5), 1)))
            sharpness = self._between(1, 300) * rng.uniform(0.3, 1, (len(angles), 1))
            shape = rng.uniform(0.2, 1, len(angles)) @ np.exp(sharpness * (np.cos(angles) - 1))
        else:
            harmonics = np.arange(1, season // 2 + 1) ** -rng.uniform(0 if season <= 12 else 0.7, 2.5)
            waves = harmonics * (rng.normal(size=len(harmonics)) + 1j * rng.normal(size=len(harmonics)))
            shape = np.fft.irfft(np.append(0, waves), season)
            if kind > 0.8:  # opening hours
                shape = np.tanh(self._between(1, 8) * (_standard(shape) + rng.normal(0, 0.5)))
        return _standard(shape)

    def _disturbance(self, cycles: Floats) -> Floats:
        """Noise with memory, whose size varies with the hour and over time."""
        rng = self.rng
        size = np.exp(rng.uniform(0, 0.7) * cycles.clip(-2, 2) * self._chance(0.6))
        if self._chance(0.6):
            size *= np.exp(rng.uniform(0, 0.8) * self._wander())
        shocks = self._shocks(2.5, 20) * size
        echo = rng.uniform(0, 0.7) * self._chance(0.3)
        memory = self._filter(shocks, self._between(1, 1000), rng.uniform(0.2, 1.2 if self._chance(0.8) else 2), echo)
        white = self._shocks(3, 30) * size * self._between(0.03, 5) * self._chance(0.7)
        slow = self._wander(self._between(30, 2000)) * self._between(0.2, 3) * self._chance(0.5)
        return np.asarray(_standard(_standard(memory) + white + slow))

    def _shifts(self, size: float) -> Floats:
        """Lasting changes of level, and spells at another level."""
        rng, shifts = self.rng, np.zeros(self.length)
        if self._chance(0.25):
            for start in rng.integers(self.length, size=int(self._between(1, 10))):
                shifts[start:] += rng.normal() * self._between(1, 15)
        if self._chance(0.25):
            length, height = self._between(2, 80), rng.choice([-1, 1]) * self._between(1, 10)
            for start in rng.integers(self.length, size=int(self._between(1, 2 + 300 / length))):
                shifts[start : start + 1 + int(rng.exponential(length))] += height * rng.uniform(0.4, 1)
        return shifts * size

    def _measure(self, signal: Floats) -> Floats:
        """What an instrument makes of a signal."""
        rng, kind = self.rng, self.rng.random()
        skewed = np.exp(rng.uniform(0.2, 1.2) * signal.clip(-5, 5))
        if kind < 0.4:
            readings = signal
        elif kind < 0.6:
            readings = skewed * rng.choice([1, 1, -1])
        elif kind < 0.75:
            burstiness = self._between(1, 100)
            rates = skewed * self._between(0.04, 300) * rng.gamma(burstiness, 1 / burstiness, self.length)
            return np.asarray(rng.poisson(rates), np.float64)
        elif kind < 0.87:
            readings = np.maximum(signal - rng.uniform(-1.2, 1.5), 0) ** rng.uniform(1, 2)
        else:
            readings = np.tanh(self._between(0.5, 3) * (signal + rng.normal(0, 0.7))).clip(-0.97, 0.97)
            readings += rng.normal(0, self._between(0.01, 0.2), self.length) * self._chance(0.5)
        return np.asarray((readings * self._between(1, 20)).round() if self._chance(0.1) else readings)

    def _scheduled(self) -> Floats:
        """A job that runs at one time of each cycle, such as a backup."""
        season = int(self.rng.choice(self.step.seasons[:3]))
        is_running = (self._times + self.rng.integers(season)) % season < self._between(1, 1 + season / 16) // 1
        return np.asarray(is_running * self._between(2, 100) * np.exp(self._between(0.01, 0.4) * self._wander(4)))

    def _spikes(self) -> Floats:
        rng = self.rng
        spikes = (rng.random(self.length) < self._between(0.002, 0.1)) * rng.lognormal(
            0, rng.uniform(0.2, 1), self.length
        )
        height = self._between(0.5, 30) if self._chance(0.7) else -self._between(0.5, 4)
        return height * self._filter(spikes, self._between(0.1, 4), 1)

    def _wander(self, memory: float | None = None) -> Floats:
        memory = 2 ** round(math.log2(memory or self._between(3, 300)))

        def make() -> Floats:
            return _standard(self._filter(self.rng.standard_normal(self.length), memory, self.rng.uniform(0.8, 1.6)))

        return self._turned(self._reused(("wander", memory), make))

    def _shocks(self, heaviest: float, lightest: float) -> Floats:
        """Student's t, with degrees of freedom between these."""
        freedom = round(self._between(heaviest, lightest) ** 0.5 * 4) ** 2 / 16
        return self._turned(self._reused(("shocks", freedom), lambda: self.rng.standard_t(freedom, self.length)))

    def _reused(self, name: object, make: Callable[[], Floats]) -> Floats:
        """Making a part costs far more than combining parts anew."""
        kept = self._kept.setdefault(name, deque(maxlen=_PARTS_KEPT))
        if len(kept) < 4 or self._chance(_FRESH_SHARE):
            kept.append(make())
            return kept[-1]
        return kept[self.rng.integers(len(kept))]

    def _turned(self, values: Floats) -> Floats:
        start = self.rng.integers(self.length)
        return np.concatenate([values[start:], values[:start]]) * (1 if self._chance(0.5) else -1)

    def _filter(self, shocks: Floats, memory: float, order: float, echo: float = 0.0) -> Floats:
        """A shock fades over `memory` steps; order 1 is an autoregression. `echo` of it returns a season later."""
        response = np.fft.rfft(np.exp((order - 1) * self._log_ages - np.minimum(self._times / memory, 50)))
        if echo:
            response /= 1 - echo * np.exp(-2j * np.pi * np.fft.rfftfreq(self.length) * self._main_season)
        return np.fft.irfft(np.fft.rfft(shocks) * response)

    def _repeat(self, cycle: Floats) -> Floats:
        return np.tile(cycle, self.length // len(cycle) + 1)[: self.length]

    @cached_property
    def _times(self) -> Ints:
        return np.arange(self.length)

    @cached_property
    def _log_ages(self) -> Floats:
        return np.asarray(np.log(self._times + 1.0))

    @property
    def _main_season(self) -> int:
        return self.step.seasons[0] if self.step.seasons else 12

    def _chance(self, share: float) -> bool:
        return self.rng.random() < share

    def _between(self, low: float, high: float) -> float:
        """Log-uniform."""
        return float(low * (high / low) ** self.rng.random())


def _standard(values: Floats) -> Floats:
    centred = values - values.sum() / len(values)
    return np.asarray(centred / (math.sqrt(centred @ centred / len(values)) + 1e-9))
