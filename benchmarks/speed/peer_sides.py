"""The peers: each in an environment of its own, and asked in its own format."""

import shutil
import subprocess
import sysconfig
import venv
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from benchmarks.speed.fleet import HOUR, Fleet
from benchmarks.speed.traffic import Request
from harness.processes import free_port
from harness.servers import RedisServer, WebServer
from rollcast_core.arrays import Floats
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.bundle.manifest import graph_file
from rollcast_core.time.calendar_features import calendar_features
from rollcast_core.time.clock import SECOND

ENVIRONMENTS = Path(__file__).parents[2] / ".tools" / "speed"

_APPS = Path(__file__).parent / "peers"
_REQUIREMENTS = {
    "mosec": ("mosec==0.9.8", "orjson"),
    "triton": ("nvidia-pytriton==0.7.0",),
    "bentoml": ("bentoml==1.4.40", "httptools", "uvloop"),
    "tutorial": ("fastapi", "redis", "uvicorn[standard]"),
}
_TRITON_PATH = "/v2/models/forecast/infer"


class Format(NamedTuple):
    """How a server that keeps no history is asked about [series, context] windows that end at an hour."""

    request: Callable[[Floats, int], Request]
    bands: Callable[[bytes], Floats]

    def requests(self, fleet: Fleet, per_request: int, series: int) -> list[Request]:
        rows = (slice(at, min(at + per_request, series)) for at in range(0, series, per_request))
        return [self.request(fleet.windows(some), fleet.hour) for some in rows]


def _json(content: object) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def _plain(windows: Floats, hour: int) -> dict[str, object]:
    return {"windows": windows, "hours": [hour] * len(windows)}


def _triton(windows: Floats, hour: int, binary: bool = False) -> Request:
    tensors = (
        ("windows", "FP32", windows.astype(np.float32)),
        ("hours", "INT64", np.full((len(windows), 1), hour)),
    )
    inputs = [
        {"name": name, "datatype": kind, "shape": cells.shape}
        | ({"parameters": {"binary_data_size": cells.nbytes}} if binary else {"data": cells.ravel()})
        for name, kind, cells in tensors
    ]
    header = _json({"inputs": inputs, "parameters": {"binary_data_output": binary}})
    if not binary:
        return Request(_TRITON_PATH, header)
    body = b"".join([header, *(cells.tobytes() for *_, cells in tensors)])
    return Request(_TRITON_PATH, body, f"Inference-Header-Content-Length: {len(header)}\r\n")


FORMATS = {
    "mosec": Format(
        lambda *ask: Request("/inference", _json(_plain(*ask))), lambda reply: np.array(orjson.loads(reply))
    ),
    "Triton": Format(_triton, lambda reply: np.reshape(orjson.loads(reply)["outputs"][0]["data"], (-1, 3, 24))),
    "Triton, binary": Format(
        lambda windows, hour: _triton(windows, hour, binary=True),
        lambda reply: np.frombuffer(reply.partition(b"}}]}")[2], np.float32).reshape(-1, 3, 24).astype(float),
    ),
    "BentoML": Format(
        lambda *ask: Request("/forecast", _json({"requests": [_plain(*ask)]})),
        lambda reply: np.array(orjson.loads(reply)[0]),
    ),
}


class PeerServers:
    """Each method gives a server that is not started yet."""

    def __init__(self, folder: Path, bundle_folder: Path) -> None:
        bundle, self._folder = open_bundle(bundle_folder), folder
        assert bundle.precision
        spec = bundle.manifest.spec
        hours = np.arange(7 * 24)[:, None] + np.arange(1, spec.horizon + 1)
        np.save(folder / "calendars.npy", calendar_features(hours * HOUR * SECOND, spec.step))
        self._env = {
            "PEER_GRAPH": str(bundle_folder / graph_file(bundle.manifest.version, bundle.precision)),
            "PEER_CALENDARS": str(folder / "calendars.npy"),
            "PYTHONPATH": str(_APPS),
            "ORT_DISABLE_TELEMETRY": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def mosec(self) -> WebServer:
        port = free_port()
        command = [_installed("mosec") / "python", _APPS / "mosec_app.py", "--address", "127.0.0.1", "--port", port]
        options = ["--timeout", 20_000, "--log-level", "error"]
        return WebServer([*command, *options], self._folder, port, "/", self._env)

    def triton(self) -> WebServer:
        port, [packages] = free_port(), _installed("triton").parent.glob("lib/*/site-packages")
        home, model = packages / "pytriton" / "tritonserver", self._folder / "triton" / "forecast"
        (model / "1").mkdir(parents=True)
        shutil.copy(_APPS / "triton_model.py", model / "1" / "model.py")
        shutil.copy(_APPS / "peer_graph.py", model / "1")
        shutil.copy(_APPS / "triton_config.pbtxt", model / "config.pbtxt")
        stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
        shutil.copytree(stubs, home / "backends" / "python", dirs_exist_ok=True)
        command = [home / "bin" / "tritonserver", "--model-repository", model.parent, "--allow-grpc=false"]
        command += ["--backend-directory", home / "backends", "--allow-metrics=false"]
        # Its embedded Python finds the environment by the PATH.
        env = {"PATH": f"{_installed('triton')}:/usr/bin:/bin", "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}
        address = ["--http-address=127.0.0.1", f"--http-port={port}"]
        return WebServer([*command, *address], self._folder, port, "/v2/health/ready", self._env | env)

    def bentoml(self) -> WebServer:
        port, env = free_port(), {"BENTOML_DO_NOT_TRACK": "True", "BENTOML_HOME": str(self._folder / "bentoml")}
        command = [_installed("bentoml") / "bentoml", "serve", "bentoml_app:Forecaster", "--host", "127.0.0.1"]
        return WebServer([*command, "--port", port], self._folder, port, "/readyz", self._env | env)

    def tutorial(self, redis: RedisServer, fleet: Fleet) -> WebServer:
        for ids, times, values in fleet.histories():
            for series_id, *row in zip(ids, times.tolist(), values.tolist(), strict=True):
                points = ({"timestamp": time, "value": value} for time, value in zip(*row, strict=True))
                redis.client.rpush(series_id, *map(orjson.dumps, points))
        port = free_port()
        command = [_installed("tutorial") / "uvicorn", "tutorial_app:app", "--workers", 2, "--no-access-log"]
        return WebServer(
            [*command, "--port", port], self._folder, port, "/empty", self._env | {"PEER_REDIS": redis.url}
        )


def _installed(peer: str) -> Path:
    """The `bin` folder of the peer's environment."""
    programs = ENVIRONMENTS / peer / "bin"
    if not (programs / "installed").exists():
        venv.create(programs.parent, symlinks=True, with_pip=True)
        wanted = [*_REQUIREMENTS[peer], f"onnxruntime=={version('onnxruntime')}"]
        subprocess.run([programs / "python", "-m", "pip", "install", "--quiet", *wanted], check=True)
        (programs / "installed").touch()
    return programs
