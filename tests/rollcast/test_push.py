import os
import subprocess
import sys

import numpy as np
import pytest

from harness.servers import Rollcast
from rollcast.cli import main
from rollcast_core.file_options import FileOptions
from rollcast_core.spec import Covariate
from rollcast_core.table import Series, category_code
from tests.series import HOUR, START, get, hourly, iso, make_bundle
from tests.service.test_routing import publish_baseline


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """`load` was trained on Berlin's hour-ending rows, and `solar` on plain ones with the same columns."""
    folder = tmp_path_factory.mktemp("push")
    columns = FileOptions(target=("power",), series="meter", feature=("sky",), known=("air temp",))
    covariates = Covariate(name="sky", categories=("sun", "rain")), Covariate(name="air temp", known_ahead=True)
    local = columns.model_copy(update={"timezone": "Europe/Berlin", "stamp": "end", "missing": ("-200",)})
    publish_baseline(folder / "models" / "load", options=local, covariates=covariates)
    publish_baseline(folder / "models" / "solar", options=columns, covariates=covariates)
    with Rollcast(folder, "models") as running:
        yield running


@pytest.fixture
def push_file(tmp_path, capsys, caplog):
    def run(service, header, rows, *options):
        file = tmp_path / "file.csv"
        file.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        status = main(["push", str(file), "--url", service.url, *options])
        out, err = capsys.readouterr()
        return status, out, err + caplog.text

    return run


def naive(hour):
    return iso(START + hour * HOUR)[:-1]


def stored(service, series_id):
    return get(service, "observations", series_id)["observations"]


def test_the_buffer_and_the_history_are_sent_with_progress(service, push_file):
    status, out, err = push_file(service, "time,visits", [(naive(hour), hour % 97) for hour in range(800)])
    assert (status, "800 points to 'visits'" in out, "800/800" in err) == (0, True, True), err
    assert get(service, "history", "visits")["history"]["value"] == [hour % 97 for hour in range(800)]
    assert stored(service, "visits") == {
        "timestamp": [iso(START + hour * HOUR) for hour in range(300, 800)],
        "value": [hour % 97 for hour in range(300, 800)],
    }


def test_long_and_wide_files_fill_a_series_each(service, push_file):
    long = [(naive(hour), name, hour + len(name)) for hour in range(3) for name in ("007", "a/b c")]
    assert push_file(service, "time,shop,sold", long, "--series", "shop")[0] == 0
    assert push_file(service, "time,x,温度", [(naive(hour), 1, 2) for hour in range(3)], "--wide")[0] == 0
    values = [stored(service, name)["value"] for name in ("007", "a/b c", "x", "温度")]
    assert values == [[3, 4, 5], [5, 6, 7], [1] * 3, [2] * 3]


@pytest.mark.parametrize("options", [(), ("--target", "POWER", "--known", "air_temp")])
def test_a_file_is_read_as_the_models_was_and_features_get_its_names(service, push_file, options):
    name = f"load-{len(options)}"
    rows = [(naive(2), name, 5, "sun", 1), (naive(3), name, 6, "rain", -200), (naive(4), name, "", "", 3)]
    status, _, err = push_file(service, "Time,Meter,Power,SKY,Air_Temp", rows, *options)
    assert status == 0, err
    assert stored(service, name) == {
        "timestamp": [iso(START + hour * HOUR) for hour in range(3)],
        "value": [5, 6, None],
        "sky": ["sun", "rain", None],
        "air temp": [1, None, 3],
    }


def test_a_file_that_lacks_a_feature_keeps_the_models_clock_and_says_so(service, push_file):
    rows = [(naive(2), 5, 1), (naive(3), 6, 2)]
    status, _, err = push_file(service, "time,power,air temp", rows, "--series-id", "load-lacking")
    assert (status, "no column 'sky'" in err) == (0, True), err
    assert stored(service, "load-lacking")["timestamp"][0] == iso(START)


def test_the_series_own_model_comes_first(service, push_file):
    rows = [(naive(2), 5), (naive(3), 6)]
    assert push_file(service, "time,power", rows, "--series-id", "solar-1")[0] == 0
    assert stored(service, "solar-1")["timestamp"][0] == iso(START + 2 * HOUR)


def test_features_named_by_hand_get_the_models_names_too(service, push_file):
    rows = [(naive(2), 5, 1), (naive(3), 6, 2)]
    assert push_file(service, "time,kw,AIR TEMP", rows, "--target", "kw", "--known", "AIR TEMP")[0] == 0
    assert stored(service, "kw")["air temp"] == [1, 2]


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        ("time,a,b", [(naive(0), 1, 2), (naive(1), 1, 2)], (), "--target"),
        ("time,a,b", [(naive(0), 1, 2), (naive(1), 1, 2)], ("--wide", "--series-id", "x"), "names one series"),
        ("time,late", [("2099-01-01", 1), ("2099-01-02", 1)], (), "2 points were rejected"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(service, push_file, header, rows, options, message):
    status, out, err = push_file(service, header, rows, *options)
    assert (status, out, message in err) == (2, "", True), err


def test_the_command_reads_a_pipe_and_takes_its_key_from_the_environment(serve, tmp_path):
    publish_baseline(tmp_path / "load")
    service = serve(tmp_path / "load", "--timezone", "Asia/Tokyo", env={"ROLLCAST_API_KEY": "key"})
    subprocess.run(
        [sys.executable, "-m", "rollcast", "push", "/dev/stdin", "--url", service.url],
        input=f"time,value\n{naive(9)},1\n{naive(10)},2\n".encode(),
        env=os.environ | {"ROLLCAST_API_KEY": "key"},
        check=True,
    )
    assert stored(service, "value") == {"timestamp": [iso(START), iso(START + HOUR)], "value": [1, 2]}


@pytest.mark.slow
def test_a_classifiers_file_needs_no_label(serve, push_file, tmp_path):
    light = np.random.default_rng(0).random(600).round(3)
    door = (light > 0.3).astype(float)
    codes = {category_code(text): text for text in ("empty", "busy")}
    labels = np.array(list(codes))[(light > 0.5).astype(int)]
    bundle = make_bundle(
        tmp_path / "room",
        {"state": Series(hourly(labels), {"door": hourly(door), "light": hourly(light)})},
        options=FileOptions(target=("state",), feature=("door", "light")),
        categories={"state": codes},
        task="classify",
        horizon=0,
        context=8,
    )
    service = serve(bundle)
    rows = [(naive(hour), "yes" if door[hour] else "no", light[hour]) for hour in range(50)]
    status, _, err = push_file(service, "time,Door,LIGHT", rows)
    assert status == 0, err
    labelled = [(*row, "busy") for row in rows]
    assert push_file(service, "time,door,light,state", labelled, "--series-id", "labelled")[0] == 0

    assert stored(service, "state") == stored(service, "labelled")
    assert stored(service, "state")["door"] == door[:50].tolist()
    reply = get(service, "forecast", "state")
    assert (reply["as_of"], reply["forecast"]["label"][0] in codes.values()) == (iso(START + 49 * HOUR), True)
