"""Records what this release stores, for every later one to open: `python -m tests.stored.record tests/stored/NAME`.

Run it when a format changes, into a new folder. The earlier folders stay as they are.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from harness.processes import wait_for
from harness.servers import RedisServer, Rollcast
from rollcast_core.file_options import FileOptions
from rollcast_core.forecast.forecaster import ModelForecaster
from rollcast_core.table import Series, SeriesTable
from rollcast_core.time.steps import Step
from rollcast_export.export import export
from rollcast_training.checkpoint import WindowSample
from rollcast_training.config import TrainConfig
from rollcast_training.fit.training import train
from tests.series import HOUR, START, daily_wave, get, hourly, observations, push

SERIES = Series(hourly(daily_wave(400)), {"heat": hourly(daily_wave(406, seed=1))})
NETWORKS = {"auto": {}, "transformer": {"network": {"width": 8, "layers": 1, "feed_forward": 8}}}
IDS = ("wrapped", 'with "features" {é}')


def band(spec, network):
    [(_, forecasts)] = ModelForecaster(spec, network).forecast([SERIES])
    return forecasts.bands[0].tolist()


def what_is_served(service):
    def scores(name):
        return {key: get(service, "scores", name)[key] for key in ("scored", "mae", "coverage")}

    return {name: [get(service, "observations", name)["observations"], scores(name)] for name in IDS}


def _fill(service):
    points = observations(IDS[0], daily_wave(510).round(2))
    for some in (points[:500], points[500:505], points[505:]):
        push(service, some, forecast="true")
        wait_for(lambda: _is_cached(service, IDS[0]))
    features = {"features": {"heat": 3.5, "state": "open"}}
    push(service, [point | features for point in observations(IDS[1], [1, 2, 3])])
    push(service, {"series_id": IDS[1], "timestamp": START + 3 * HOUR, "value": None})
    push(service, {"series_id": IDS[1], "timestamp": START + 9 * HOUR, "features": {"heat": 4}})
    return what_is_served(service)


def _is_cached(service, name):
    computed = service.metric("forecasts_total")
    get(service, "forecast", name)
    return service.metric("forecasts_total") == computed


def _record_stores(folder, scratch):
    with Rollcast(scratch, "--data", scratch / "data") as service:
        expected = _fill(service)
        service.stop()
    with closing(sqlite3.connect(scratch / "data/rollcast.sqlite3")) as db:
        db.execute("VACUUM INTO ?", [str(folder / "rollcast.sqlite3")])

    with RedisServer(scratch) as redis, Rollcast(scratch, "--redis", redis.url) as service:
        assert _fill(service) == expected
        service.stop()
        # As commands, since an older server refuses a newer one's snapshot.
        client, commands = redis.client, []
        for key in sorted(client.keys()):
            command = {
                b"string": lambda key: [b"SET", key, client.get(key)],
                b"set": lambda key: [b"SADD", key, *client.smembers(key)],
                b"hash": lambda key: [b"HSET", key, *sum(client.hgetall(key).items(), ())],
                b"zset": lambda key: [
                    b"ZADD",
                    key,
                    *sum(((b"%r" % at, id_) for id_, at in client.zscan_iter(key)), ()),
                ],
            }[client.type(key)](key)
            commands.append([word.hex() for word in command])
    (folder / "redis.json").write_text(json.dumps(commands))
    return expected


def _record_models(folder):
    expected, table = {}, SeriesTable({"one": SERIES}, Step.parse("1h"))
    for name, shape in NETWORKS.items():
        settings = {"model": name, "context": 48, "horizon": 6, "fit": {"max_steps": 20, "validations": 2}} | shape
        run = train(table, FileOptions(target=("value",), known=("heat",)), TrainConfig.model_validate(settings))
        few = {
            "train_sample": WindowSample.of(run.parts.train, 32),
            "validation_sample": WindowSample.of(run.parts.validation, 32),
        }
        checkpoint = replace(run.checkpoint, trained=replace(run.checkpoint.trained, **few))
        checkpoint.save(folder / name)
        expected[name] = band(checkpoint.spec, run.predictor)
    export(checkpoint, folder / "bundle")
    return expected | {"bundle": expected[name]}


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    try:
        with tempfile.TemporaryDirectory() as temporary:
            answers = {"store": _record_stores(target, Path(temporary))} | _record_models(target)
    except BaseException:
        shutil.rmtree(target)
        raise
    (target / "expected.json").write_text(json.dumps(answers))
