"""Seeded writes, backfills, corrections, deletes, kills and restarts, against a plain dictionary."""

from collections import defaultdict

import numpy as np
import pytest

from harness.processes import wait_for
from harness.servers import FSYNC_ALWAYS, RedisServer
from tests.series import HOUR, START, get, iso, push

pytestmark = pytest.mark.slow

KEPT_BY_THE_HOUR = 8 * 7 * 24


class Model:
    """Hourly series with a feature. Each action changes the service and the dictionary alike."""

    def __init__(self, service, seed):
        self.service, self.rng, self.series = service, np.random.default_rng(seed), defaultdict(dict)

    def send(self, name, values):
        points = [
            {"series_id": name, "timestamp": START + hour * HOUR, "value": value, "features": {"twice": 2 * value}}
            for hour, value in values.items()
        ]
        self.rng.shuffle(points)
        reply = push(self.service, points)
        self.series[name] |= values
        return reply

    def write(self, name, hours):
        values = {int(hour): float(self.rng.integers(1000)) for hour in hours}
        assert self.send(name, values) == {"accepted": len(values), "rejected": []}

    def append(self, name):
        first = max(self.series[name], default=0) + self.rng.choice([1, 1, 1, 30])
        self.write(name, first + np.arange(self.rng.choice([1, 5, 60, 400])))

    def backfill(self, name):
        first = min(self.series[name], default=0) - self.rng.choice([100, 700])
        self.write(name, set(range(first, first + 700, self.rng.choice([1, 1, 5]))) - self.series[name].keys())

    def correct_hours(self, name):
        if recent := sorted(self.series[name])[-KEPT_BY_THE_HOUR:]:
            self.write(name, self.rng.choice(recent, 3))

    def correct_a_day(self, name):
        if hours := list(self.series[name]):
            self.write(name, self.rng.choice(hours) // 24 * 24 + np.arange(24))

    def send_again(self, name):
        if items := sorted(self.series[name].items()):
            first = self.rng.integers(len(items))
            self.send(name, dict(items[first : first + self.rng.choice([3, 900])]))

    def delete(self, name):
        assert self.service.http.delete(f"/observations/{name}").is_success == bool(self.series.pop(name, None))

    def check(self, name):
        if not (hours := sorted(held := self.series[name])):
            assert self.service.http.get(f"/history/{name}").status_code == 404
            return

        def assert_same(table, hours, values):
            assert table["timestamp"] == [iso(START + hour * HOUR) for hour in hours]
            np.testing.assert_allclose([table["value"], np.divide(table["twice"], 2)], [values, values], atol=0.02)

        buffer = get(self.service, "observations", name)["observations"]
        assert buffer["value"] == [held[hour] for hour in hours[-500:]]
        recent, by_day = hours[-KEPT_BY_THE_HOUR:], defaultdict(list)
        found = get(self.service, "history", name, start=iso(START + recent[0] * HOUR))["history"]
        assert_same(found, recent, [held[hour] for hour in recent])
        for hour in hours:
            by_day[hour // 24 * 24].append(held[hour])
        found = get(self.service, "history", name, step="1d")["history"]
        assert_same(found, by_day, [sum(values) / len(values) for values in by_day.values()])


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis", *FSYNC_ALWAYS) as server:
        yield server


def test_the_store_holds_what_the_dictionary_does(request, serve, store_options):
    service = serve(*store_options)
    model, victims = Model(service, seed=len(store_options)), [service]
    if store_options:
        victims.append(request.getfixturevalue("redis"))
    actions = [model.append] * 8 + [model.backfill, model.correct_hours, model.correct_a_day, model.send_again] * 3
    for turn in range(1, 121):
        name = f"s{model.rng.integers(3)}"
        model.rng.choice([*actions, model.delete])(name)
        model.check(name)
        if turn % 40 == 0:
            victim = victims[turn // 40 % len(victims)]
            victim.stop() if turn == 80 else victim.kill()
            victim.start()
            wait_for(service.is_ready)
            for name in list(model.series):
                model.check(name)
