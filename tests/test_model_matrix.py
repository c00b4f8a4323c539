"""Every network and task goes the whole way: train, export in three precisions, serve, answer over HTTP."""

import numpy as np
import pytest

from harness.servers import Rollcast
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.file_options import FileOptions
from rollcast_core.preprocess.frames import Frames
from rollcast_core.spec import MEDIAN
from rollcast_core.table import Series
from rollcast_export.export import export
from rollcast_training.evaluation.backtest import predict_frames
from rollcast_training.networks import NETWORKS
from tests.model_training.tiny import table_of, trained
from tests.series import HOUR, START, daily_wave, get, hourly, iso, push

pytestmark = pytest.mark.slow

ROWS, SENT, HORIZON = 500, 300, 6
COLUMNS = {name: daily_wave(ROWS, first=5 * seed, noise=2, seed=seed) for seed, name in enumerate(("value", "a", "b"))}
TASKS = {
    "forecast": (FileOptions(target=("value",), feature=("a",), known=("b",)), {}),
    "last-step": (FileOptions(target=("value",)), {"last_step_only": True}),
    "two-targets": (FileOptions(target=("value", "a")), {}),
    "classify": (FileOptions(target=("level",), feature=("a", "b")), {"task": "classify", "horizon": 0}),
}
# The rarer settings ride along, so that each of them is exported once.
VARIANTS = {
    ("transformer", "last-step"): {"network": {"norm": "pre", "readout": "mean"}, "features": {"wavelet": "db2"}},
    ("transformer", "forecast"): {"features": {"pca_components": 1}, "fit": {"loss": "pinball"}},
    ("transformer", "classify"): {"horizon": 2},
    ("lstm-transformer", "forecast"): {"network": {"layers": 2}},  # a last layer attends from one step only
    ("transformer-bigru", "forecast"): {"network": {"layers": 2}},
    ("lstm-transformer", "last-step"): {"network": {"recurrent": "gru"}},
    ("transformer-bigru", "last-step"): {"features": {"scaling": "window"}},
}
CASES = [(model, task) for model in NETWORKS for task in TASKS]


def train_case(model, task):
    options, settings = TASKS[task]
    target = np.digitize(COLUMNS["a"], (45, 55)) * 1.0 if task == "classify" else COLUMNS["value"]
    changes = settings | VARIANTS.get((model, task), {})
    changes["fit"] = {"max_steps": 60} | changes.get("fit", {})
    return trained(model, table_of(target, a=COLUMNS["a"], b=COLUMNS["b"]), options, **changes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def runs(folder):
    """Each case's run, or the error that stopped it. All come first, so that one service can serve them."""
    found = {}
    for model, task in CASES:
        try:
            found[model, task] = train_case(model, task)
            export(found[model, task].checkpoint, folder / f"{model}.{task}")
        except Exception as error:  # `run` raises it in this case's own tests
            found[model, task] = error
    return found


@pytest.fixture
def run(runs, model, task):
    if isinstance(runs[model, task], Exception):
        raise runs[model, task]
    return runs[model, task]


@pytest.fixture(scope="module")
def service(runs, folder, tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("service"), folder) as service:
        yield service


@pytest.mark.parametrize(("model", "task"), CASES)
def test_float_graphs_pass_and_int8_is_served_only_where_it_passes_and_helps(run, folder, service, model, task):
    name = f"{model}.{task}"
    graphs = open_bundle(folder / name).manifest.graphs
    assert (graphs["fp32"].failure, graphs["fp16"].failure) == (None, None)
    assert open_bundle(folder / name, "cpu", "fp16").precision == "fp16"
    int8_helps = not graphs["int8"].failure and graphs["int8"].speedup > 1
    [served] = (one for one in service.http.get("/models").json()["models"] if one["name"] == name)
    assert served["precision"] == ("int8" if int8_helps else "fp32")


@pytest.mark.parametrize(("model", "task"), CASES)
def test_the_answer_over_http_is_pytorchs(run, service, model, task):
    name, spec = f"{model}.{task}", run.checkpoint.spec
    sent = {name: COLUMNS[name][: SENT + HORIZON * (task == "forecast" and name == "b")] for name in spec.feature_names}
    points = [
        {"series_id": name, "timestamp": START + HOUR * row}
        | ({"value": COLUMNS["value"][row]} if spec.targets and row < SENT else {})
        | {"features": {key: values[row] for key, values in sent.items() if row < len(values)}}
        for row in range(max([SENT, *map(len, sent.values())]))
    ]
    push(service, points)
    series = Series(hourly(COLUMNS["value"][:SENT]), {key: hourly(values) for key, values in sent.items()})
    [expected] = predict_frames(Frames.from_series([series], spec), spec, run.predictor)

    for index, query in enumerate([{"target": target} for target in spec.targets] or [{}]):
        reply = get(service, "forecast", name, model=name, **query)
        table, leads = reply["forecast"], range(spec.first_lead, spec.horizon + 1)
        assert reply["method"] == "model"
        assert table["timestamp"] == [iso(START + HOUR * (SENT - 1 + lead)) for lead in leads]
        if spec.classes:
            assert table["label"] == [spec.classes[expected.argmax()]]
            assert table["probability"] == pytest.approx([expected.max()], abs=0.05)
        else:
            assert table["value"] == pytest.approx(expected[index, MEDIAN], abs=0.5)
            assert (np.diff([table["p10"], table["value"], table["p90"]], axis=0) > 0).all()
