"""A series' zone never changes by itself."""

import shutil

from harness.processes import wait_for
from rollcast_core.file_options import FileOptions
from tests.series import get, push
from tests.service.test_routing import publish_baseline

NEW_YORK = "America/New_York"


def publish_in(folder, zone):
    publish_baseline(folder, options=FileOptions(target=("value",), timezone=zone))


def send_hours(service, series_id, hours):
    points = [{"series_id": series_id, "timestamp": f"2025-01-06T{hour:02}:00", "value": hour} for hour in hours]
    push(service, points)
    return [int(time[11:13]) for time in get(service, "observations", series_id)["observations"]["timestamp"]]


def test_a_bundle_in_another_zone_moves_no_series(serve, store_options, tmp_path):
    models = tmp_path / "models"
    publish_in(models / "load", NEW_YORK)
    service = serve(models, *store_options)
    assert send_hours(service, "load-1", [0, 1]) == send_hours(service, "other", [0, 1]) == [5, 6]

    publish_in(models / "disk", "UTC")
    wait_for(lambda: "disk*" in service.http.get("/models").json()["routes"])
    assert send_hours(service, "load-1", [5]) == [5, 6, 10]
    service.stop()
    service.start()
    assert send_hours(service, "load-2", [0]) == [5]

    shutil.rmtree(models / "load")
    publish_in(models / "disk-2", "UTC")
    wait_for(lambda: service.http.get("/models").json()["timezone"] == "UTC")
    assert (send_hours(service, "other", [2]), send_hours(service, "new", [2, 3])) == ([5, 6, 7], [2, 3])
    assert [get(service, "forecast", name)["timezone"] for name in ("other", "new")] == [NEW_YORK, "UTC"]

    service.stop()
    assert send_hours(serve(models, *store_options, "--timezone", "UTC"), "other", [12]) == [5, 6, 7, 12]
