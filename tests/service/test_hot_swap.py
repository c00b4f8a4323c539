import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, groupby
from unittest.mock import Mock

import httpx
import pytest

from harness.processes import wait_for
from rollcast_core.bundle.folders import checksum
from rollcast_core.bundle.manifest import read_manifest
from rollcast_core.bundle.publishing import publish
from rollcast_core.table import Series
from rollcast_service.engine.registry import Registry
from rollcast_service.engine.routing import BUNDLELESS
from rollcast_service.settings import Settings
from tests.series import HOUR, START, daily_wave, get, hourly, make_bundle, observations, push
from tests.service.test_routing import answered_by, publish_baseline

pytestmark = pytest.mark.slow


def models(service):
    return service.http.get("/models").json()


def versions(service):
    return {model["name"]: model["version"] for model in models(service)["models"] if model["name"] not in BUNDLELESS}


def wait_for_refusal(service, name, words):
    wait_for(lambda: words in models(service)["refused"].get(name, ""))


def roll_back(bundle):
    return subprocess.run([sys.executable, "-m", "rollcast", "rollback", bundle], capture_output=True, text=True)


@contextmanager
def load_on(service):
    """Two callers that write and forecast, and one that reads a cached forecast. Gives the versions each has seen."""
    seen, done = [[], [], []], threading.Event()

    def call(caller):
        with httpx.Client(base_url=service.url, timeout=60, trust_env=False) as http:
            for number in count(300):
                if done.wait(0.005):
                    return
                point = {"series_id": f"s{caller}", "timestamp": START + number * HOUR, "value": number % 60}
                if caller:
                    reply = http.post("/observations?forecast=true", json=point).raise_for_status()
                    seen[caller].append(reply.json()["forecasts"][0]["model_version"])
                else:
                    seen[caller].append(http.get("/forecast/s0").raise_for_status().json()["model_version"])

    def all_have_seen(version):
        for caller in callers:
            if caller.done():
                caller.result()
        return all(each[-5:] == [version] * 5 for each in seen)

    with ThreadPoolExecutor(len(seen)) as pool:
        callers = [pool.submit(call, caller) for caller in range(len(seen))]
        try:
            yield seen, lambda version: wait_for(lambda: all_have_seen(version))
        finally:
            done.set()
    for caller in callers:
        caller.result()


@pytest.fixture(scope="module")
def other_bundle(tmp_path_factory):
    return make_bundle(tmp_path_factory.mktemp("other") / "load", {"one": Series(hourly(daily_wave(900, noise=5)))})


def publish_copy(source, folder):
    """The last step of an export."""
    manifest = read_manifest(source)
    publish(manifest, {name: (source / name).read_bytes() for name in manifest.checksums}, folder)
    return manifest.version


def test_a_swap_and_its_rollback_fail_no_request_and_leave_no_old_forecast(
    serve, store_options, small_bundle, other_bundle, tmp_path
):
    bundle = tmp_path / "load"
    old = publish_copy(small_bundle, bundle)
    service = serve(bundle, *store_options)
    push(service, [point for name in ("s0", "s1", "s2") for point in observations(name, daily_wave(300))])
    before = get(service, "forecast", "s0")

    with load_on(service) as (seen, wait_until_all_see):
        wait_until_all_see(old)
        new = publish_copy(other_bundle, bundle)
        wait_until_all_see(new)
        swapped = get(service, "forecast", "s0")
        assert (service.metric("model_info", version=old), service.metric("model_info", version=new)) == (0, 1)
        assert roll_back(bundle).returncode == 0
        wait_until_all_see(old)

    assert [[version for version, _ in groupby(each)] for each in seen] == [[old, new, old]] * 3
    assert before["method"] == swapped["method"] == "model"
    first_band = pytest.approx(before["forecast"]["p90"], abs=0.02)  # rounding differs with the size of a batch
    assert swapped["forecast"]["p90"] != first_band
    assert get(service, "forecast", "s0")["forecast"]["p90"] == first_band


def test_a_bad_version_is_refused_while_the_old_one_serves_and_other_models_still_swap(serve, small_bundle, tmp_path):
    load, disk = tmp_path / "models" / "load", tmp_path / "models" / "disk"
    good = publish_copy(small_bundle, load)
    publish_baseline(disk, 3)
    service = serve(tmp_path / "models")
    push(service, observations("load-1", daily_wave(300)))
    before = get(service, "forecast", "load-1")
    manifest = json.loads((load / "manifest.json").read_text())

    def put(**changes):
        (load / "manifest.json").write_text(json.dumps(manifest | changes))

    put(version="abcdef", checksums={"abcdef.fp32.onnx": checksum(b"never copied")})
    wait_for_refusal(service, "load", "missing or damaged")
    put(spec=manifest["spec"] | {"horizon": 5})  # its graph and probes are sound, and it fails on a real series
    wait_for_refusal(service, "load", "cannot forecast")
    (load / "manifest.json").unlink()
    wait_for_refusal(service, "load", "has no manifest.json")

    newer = publish_baseline(disk, 4)
    wait_for(lambda: versions(service) == {"load": good, "disk": newer})
    assert get(service, "forecast", "load-1") == before
    assert service.metric("refused_models") == 1

    put()
    wait_for(lambda: not models(service)["refused"])
    assert get(service, "forecast", "load-1") == before


def test_routes_and_bundles_come_and_go_and_bad_routes_hold_up_no_swap(serve, tmp_path):
    folder = tmp_path / "models"
    publish_baseline(folder / "load", 3)
    service = serve(folder)
    assert answered_by(service, "x") == ("load", 3)

    (folder / "routes.toml").write_text('"x*" = "disk"\n"*" = "load"')
    wait_for_refusal(service, "routes.toml", "names disk")
    publish_baseline(folder / "load", 4)
    wait_for(lambda: answered_by(service, "x") == ("load", 4))

    publish_baseline(folder / "disk", 5)
    wait_for(lambda: answered_by(service, "x") == ("disk", 5))
    assert not models(service)["refused"]

    (folder / "disk").rename(tmp_path / "retired")
    wait_for_refusal(service, "routes.toml", "names disk")
    assert answered_by(service, "x") == ("disk", 5)

    (folder / "routes.toml").write_text('"x*" = "baseline"\n"*" = "load"')
    wait_for(lambda: versions(service).keys() == {"load"})
    assert answered_by(service, "x") == ("baseline", 24)
    (folder / "routes.toml").write_text('"*" = "load"\n"x*" = "baseline"')
    wait_for(lambda: answered_by(service, "x") == ("load", 4))


def test_a_bundle_may_be_deleted_and_copied_anew_with_a_longer_context(serve, tmp_path):
    publish_baseline(tmp_path / "load", 3)
    service = serve(tmp_path / "load")
    shutil.rmtree(tmp_path / "load")
    wait_for_refusal(service, "load", "not a bundle")
    assert answered_by(service, "x") == ("load", 3)

    publish_baseline(tmp_path / "load", 4, context=700)
    wait_for(lambda: models(service)["buffer"] == 700)
    push(service, observations("x", daily_wave(800), start=START + 60 * HOUR))
    assert len(get(service, "observations", "x")["observations"]["value"]) == 700
    assert len(get(service, "forecast", "x")["forecast"]["value"]) == 4


def test_a_swap_that_fails_to_build_is_listed_and_tried_again(small_bundle, tmp_path, monkeypatch):
    (routes := tmp_path / "routes.toml").write_text('"a*" = "load"')
    registry = Registry(Settings(path=small_bundle, routes=routes))
    routes.write_text('"other*" = "load"')
    with monkeypatch.context() as patch:
        patch.setattr("rollcast_service.engine.registry.ModelSet", Mock(side_effect=MemoryError))
        assert registry.refresh() is None
    assert ["MemoryError" in reason for reason in registry.refused.values()] == [True]
    assert list(registry.refresh().routes) == ["other*"]
    assert (registry.refused, registry.refresh()) == ({}, None)
