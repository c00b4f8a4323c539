import subprocess

import pytest

from harness.servers import Rollcast
from rollcast_core.bundle.folders import checksum
from rollcast_core.bundle.manifest import Manifest
from rollcast_core.bundle.publishing import publish
from rollcast_core.file_options import FileOptions
from rollcast_core.spec import ModelSpec
from tests.series import daily_wave, get, observations, push


def publish_baseline(folder, horizon=24, options=None, **spec):
    """A bundle like that of a run too short to train: it needs no torch, and its horizon tells it from others."""
    options = options or FileOptions(target=("value",))
    spec = ModelSpec(step="1h", horizon=horizon, zone=options.zone, targets=options.target_names, **spec)
    version = checksum(spec.model_dump_json().encode())[:12]
    manifest = Manifest(version=version, network="baseline", spec=spec, file_options=options, graphs={}, checksums={})
    publish(manifest, {}, folder)
    return version


def answered_by(service, series_id, **query):
    push(service, observations(series_id, daily_wave(60)))
    reply = get(service, "forecast", series_id, **query)
    return reply["model"], len(reply["forecast"]["value"])


@pytest.fixture(scope="module")
def routed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routed")
    publish_baseline(folder / "models" / "load", 3)
    publish_baseline(folder / "models" / "disk", 5)
    routes = ['"meter-0" = "baseline"', '"meter-*" = "load"', """'*{mount="/"}' = "disk\"""", '"meter-9*" = "disk"']
    (folder / "models" / "routes.toml").write_text("\n".join(routes))
    with Rollcast(folder, "models") as service:
        yield service


@pytest.mark.parametrize(
    ("series_id", "expected"),
    [
        ("meter-7", ("load", 3)),
        ("meter-9", ("load", 3)),
        ("meter-a/b\nc", ("load", 3)),
        ("meter-0", ("baseline", 24)),
        ('free{mount="/"}', ("disk", 5)),
        ("Meter-7", ("builtin", 24)),
        ("a meter-7", ("builtin", 24)),
    ],
)
def test_the_first_pattern_that_matches_the_whole_id_chooses_the_model(routed, series_id, expected):
    assert answered_by(routed, series_id) == expected


def test_a_model_that_nobody_chose_says_why_it_answers(routed):
    def first_note(series_id):
        answered_by(routed, series_id)
        return get(routed, "forecast", series_id)["notes"][0]

    assert "no model's route matches" in first_note("stray")
    assert "too short for a network" in first_note("meter-5")
    assert "lies in the past" in first_note("meter-0")


def test_a_model_named_in_the_query_answers_that_request_only(routed):
    assert answered_by(routed, "meter-1", model="disk") == ("disk", 5)
    assert answered_by(routed, "meter-1") == ("load", 3)
    assert answered_by(routed, "meter-1", model="baseline") == ("baseline", 24)


def test_an_unknown_model_is_a_404_that_lists_the_others(routed):
    reply = routed.http.get("/forecast/meter-7", params={"model": "lood"})
    assert reply.status_code == 404
    assert "disk, load" in reply.json()["detail"]


def test_one_bulk_request_may_span_models(routed):
    ids = ["meter-2", 'used{mount="/"}', "other", "meter-3"]
    push(routed, [point for series_id in ids for point in observations(series_id, daily_wave(60))])
    forecasts = routed.http.post("/forecast", json={"series_ids": ids}).json()["forecasts"]
    assert [one["series_id"] for one in forecasts] == ids
    assert [one["model"] for one in forecasts] == ["load", "disk", "builtin", "load"]


def test_without_routes_the_longest_model_name_that_starts_the_id_wins(serve, tmp_path):
    for name, horizon in {"load": 3, "load-west": 4, "[a]": 5, ".draft": 6}.items():
        publish_baseline(tmp_path / "models" / name, horizon)
    service = serve(tmp_path / "models")
    expected = {"load-1": "load", "load-west-1": "load-west", "[a]1": "[a]", "a1": "builtin", ".draft": "builtin"}
    assert {series_id: answered_by(service, series_id)[0] for series_id in expected} == expected


def test_a_bundle_may_take_the_built_in_model_s_name(serve, tmp_path):
    publish_baseline(tmp_path / "models" / "builtin", 3)
    (tmp_path / "models" / "routes.toml").write_text('"mine" = "builtin"')
    service = serve(tmp_path / "models")
    assert [answered_by(service, series_id) for series_id in ("mine", "other")] == [("builtin", 3), ("builtin", 24)]
    assert answered_by(service, "other", model="builtin") == ("builtin", 3)


@pytest.mark.parametrize(
    ("routes", "advice"), [('"*" = "lood"', "choose from the models load"), ('meter-* = "load"', "pattern in quotes")]
)
def test_bad_routes_stop_the_start_with_the_remedy(tmp_path, routes, advice):
    publish_baseline(tmp_path / "models" / "load")
    (tmp_path / "models" / "routes.toml").write_text(routes)
    command = Rollcast(tmp_path, "models").command
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, advice in ended.stderr, "Traceback" in ended.stderr) == (2, True, False), ended.stderr
