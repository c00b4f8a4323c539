"""Made-up series with the habits of measured ones: cycles, weekends, drift, spikes, shifts, floors and counts."""

from dataclasses import dataclass

import numpy as np

from rollcast_core.arrays import Floats
from rollcast_core.time.clock import DAY
from rollcast_core.time.steps import Step

LENGTH = 1536
_TIMES = np.arange(LENGTH)
_LOG_AGES = np.log(_TIMES + 1.0)


@dataclass(frozen=True)
class SeriesGenerator:
    """Draws random series at one step."""

    step: Step
    rng: np.random.Generator

    def series(self) -> Floats:
        """Returns a new series of `LENGTH` values."""
        cycles = self._cycles()
        if self._chance(0.08) and cycles.any():  # daylight under passing clouds
            clearness = 1 / (1 + np.exp(-self.rng.uniform(0, 2) - 1.5 * self._wander()))
            return np.asarray(np.maximum(cycles - np.quantile(cycles, self.rng.uniform(0.3, 0.6)), 0) * clearness)
        strength = self._between(1, 30) if self._chance(0.7) else self._between(0.2, 2)
        signal = strength * cycles + self._disturbance(cycles) + self._shifts(1 + strength / 2)
        if self._chance(0.2):
            signal += self.rng.normal() * self._between(1, 100) * _TIMES / LENGTH
        readings = self._measure(_standard(signal))
        return np.asarray(readings + self._spikes() * readings.std())

    def _cycles(self) -> Floats:
        cycles = np.zeros(LENGTH)
        day = DAY // self.step.duration
        for rank, season in enumerate(self.step.seasons[:3]):
            if season == day:
                cycles += self._days(day) * self._chance(0.8)
            elif season == 7 * day:  # within a day, `_days` has made the week
                cycles += self._week() * self._chance(0.8) if day == 1 else 0
            elif self._chance(0.8 if rank == 0 else 0.3 if day > 1 else 0.6):
                cycles += self._cycle(season) * self._between(0.3, 3)
        if self._chance(0.08):  # a cycle that the step does not suggest
            cycles += self._cycle(int(self._between(3, 200))) * self._between(0.2, 2)
        if self._chance(0.7):
            swing = np.exp(self._between(0.03, 0.5) * self._wander(self._main_season * self._between(0.3, 20)))
            cycles = (cycles - cycles.min() * self._chance(0.5)) * swing
        return _standard(cycles)

    def _cycle(self, season: int) -> Floats:
        """A profile that repeats, and slowly changes its shape."""
        cycle = np.resize(self._profile(season), LENGTH)
        for _ in range(self.rng.integers(3)):
            change = self._between(0.03, 0.5) * self._wander(season * self._between(0.5, 30))
            cycle += np.resize(self._profile(season), LENGTH) * change
        return cycle

    def _week(self) -> Floats:
        """Of daily readings, with holidays that look like its most unusual day."""
        cycle = self._cycle(7)
        unusual = np.abs(cycle[:7]).argmax()
        return np.where(self.rng.random(LENGTH) < self.rng.uniform(-0.01, 0.04), cycle[unusual], cycle)

    def _days(self, day: int) -> Floats:
        rng, cycle = self.rng, self._cycle(day)
        if self._chance(0.4):
            return cycle
        days = (_TIMES + rng.integers(7 * day)) // day
        is_off = (days % 7 < rng.choice([1, 2, 2, 2])) | (rng.random(days[-1] + 1) < rng.uniform(0, 0.04))[days]
        quieter = (cycle - cycle.min()) * rng.uniform(0, 1.1) ** 0.5 + cycle.min()
        off = quieter + self._between(0.05, 1.3) * np.resize(self._profile(day), LENGTH)
        by_weekday = np.concatenate([self._profile(day) + rng.normal() for _ in range(7)]) * self._between(0.01, 0.2)
        return np.asarray(np.where(is_off, off, cycle) + np.resize(by_weekday, LENGTH))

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
        shocks = rng.standard_t(self._between(2.5, 20), LENGTH) * size
        echo = rng.uniform(0, 0.7) * self._chance(0.3)
        memory = self._filter(shocks, self._between(1, 1000), rng.uniform(0.2, 1.2 if self._chance(0.8) else 2), echo)
        white = rng.standard_t(self._between(3, 30), LENGTH) * size * self._between(0.03, 5) * self._chance(0.7)
        slow = self._wander(self._between(30, 2000)) * self._between(0.2, 3) * self._chance(0.5)
        return np.asarray(_standard(_standard(memory) + white + slow))

    def _shifts(self, size: float) -> Floats:
        """Lasting changes of level, and spells at another level."""
        rng, shifts = self.rng, np.zeros(LENGTH)
        if self._chance(0.25):
            for start in rng.integers(LENGTH, size=int(self._between(1, 10))):
                shifts[start:] += rng.normal() * self._between(1, 15)
        if self._chance(0.25):
            length, height = self._between(2, 80), rng.choice([-1, 1]) * self._between(1, 10)
            for start in rng.integers(LENGTH, size=int(self._between(1, 2 + 300 / length))):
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
            rates = skewed * self._between(0.2, 300) * rng.gamma(burstiness, 1 / burstiness, LENGTH)
            return np.asarray(rng.poisson(rates), np.float64)
        elif kind < 0.87:
            readings = np.maximum(signal - rng.uniform(-1.2, 1.5), 0) ** rng.uniform(1, 2)
        else:
            readings = np.tanh(self._between(0.5, 3) * (signal + rng.normal(0, 0.7))).clip(-0.97, 0.97)
            readings += rng.normal(0, self._between(0.01, 0.2), LENGTH) * self._chance(0.5)
        return np.asarray((readings * self._between(1, 20)).round() if self._chance(0.1) else readings)

    def _spikes(self) -> Floats:
        if not self._chance(0.3):
            return np.zeros(LENGTH)
        rng = self.rng
        spikes = (rng.random(LENGTH) < self._between(0.002, 0.1)) * rng.lognormal(0, rng.uniform(0.2, 1), LENGTH)
        height = self._between(0.5, 30) if self._chance(0.7) else -self._between(0.5, 4)
        return height * self._filter(spikes, self._between(0.1, 4), 1)

    def _wander(self, memory: float | None = None) -> Floats:
        shocks = self.rng.standard_normal(LENGTH)
        return _standard(self._filter(shocks, memory or self._between(3, 300), self.rng.uniform(0.8, 1.6)))

    def _filter(self, shocks: Floats, memory: float, order: float, echo: float = 0.0) -> Floats:
        """A shock fades over `memory` steps; order 1 is an autoregression. `echo` of it returns a season later."""
        response = np.fft.rfft(np.exp((order - 1) * _LOG_AGES - np.minimum(_TIMES / memory, 50)))
        if echo:
            response /= 1 - echo * np.exp(-2j * np.pi * np.fft.rfftfreq(LENGTH) * self._main_season)
        return np.fft.irfft(np.fft.rfft(shocks) * response)

    @property
    def _main_season(self) -> int:
        return self.step.seasons[0] if self.step.seasons else 12

    def _chance(self, share: float) -> bool:
        return self.rng.random() < share

    def _between(self, low: float, high: float) -> float:
        """Log-uniform."""
        return float(low * (high / low) ** self.rng.random())


def _standard(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() + 1e-9))
