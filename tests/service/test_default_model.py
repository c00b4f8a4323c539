"""The built-in model, through the HTTP API."""

import numpy as np

from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.stored import forecast_as_stored
from rollcast_core.spec import ModelSpec
from rollcast_core.table import Series
from tests.series import HOUR, START, daily_wave, get, hourly, observations, push


def test_it_reads_a_series_history_and_features_and_follows_a_revised_one(serve, store_options):
    service, count = serve(*store_options, "--batch-interval", 600), 1500
    offer = (np.random.default_rng(0).random(count + 24) < 0.3) * 1.0
    sales = daily_wave(count + 24) + 30 * offer
    ahead = [{"series_id": "s", "timestamp": START + HOUR * (count + lead)} for lead in range(24)]
    rows = zip(observations("s", sales[:count]) + ahead, offer.tolist(), strict=True)
    push(service, [row | {"features": {"offer": sent}} for row, sent in rows])

    reply = get(service, "forecast", "s")
    assert (reply["model"], reply["method"], len(reply["notes"])) == ("builtin", "model", 1)  # it lies in the past
    assert np.abs(reply["forecast"]["value"] - sales[count:]).mean() < 2
    series = Series(hourly(sales[:count]), {"offer": hourly(offer)})
    [(_, offline)] = forecast_as_stored(BuiltinForecaster(ModelSpec(step="1h", horizon=24)), [series], 500)
    np.testing.assert_allclose(reply["forecast"]["value"], offline.bands[0, 0, 1], atol=0.05)

    push(service, [row | {"features": {"offer": 1}} for row in ahead])
    push(service, [{"series_id": "s", "timestamp": START, "features": {f"a{number}": 0 for number in range(20)}}])
    revised = get(service, "forecast", "s")["forecast"]["value"]
    assert np.abs(revised - (daily_wave(24, first=count, noise=0) + 30)).mean() < 2
    assert get(service, "forecast", "s", model="baseline")["method"] == "baseline"


def test_one_read_of_the_store_serves_a_series_with_or_without_a_history(serve):
    service = serve("--batch-interval", 600)
    for name, count in (("short", 100), ("long", 1500)):
        push(service, observations(name, daily_wave(count)))
        get(service, "forecast", name)
    assert service.metric("stage_seconds_count", stage="store") == 4  # a write and a read each
