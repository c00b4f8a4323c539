import subprocess
import sys

import pytest

from tests.series import daily_wave, observations, push

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"
# Random ids and options alone would be turned away at the door.
CONFIG = """
hooks = "serializers"

[dictionaries]
ids.values = ["known", "short"]
horizons.values = ["", "0", "1", "6h", "1mo", "-1", "99999999999999999999", "99999999999999w"]
times.values = ["", "0", "2025-01-10T06:00:00Z", "2025-01-10 09:00", "0001-01-01T00:00:00+14:00", "9999-12-31", "1e308"]
levels.values = ["", "0.5", "0.95,0.05,0.05", "nan", "1"]
models.values = ["", "builtin", "baseline"]
targets.values = ["", "value"]
flags.values = ["true", "false"]

[parameters]
series_id = { dictionary = "ids", probability = 0.7 }
horizon = { dictionary = "horizons", probability = 0.8 }
start = { dictionary = "times", probability = 0.9 }
end = { dictionary = "times", probability = 0.9 }
quantiles = { dictionary = "levels", probability = 0.9 }
model = { dictionary = "models", probability = 0.9 }
target = { dictionary = "targets", probability = 0.9 }
forecast = { dictionary = "flags", probability = 0.9 }

# It would take the known series away from the other operations.
[[operations]]
include-method = "DELETE"
parameters = { series_id = "doomed" }
"""
SERIALIZERS = """
import cramjam, schemathesis

@schemathesis.serializer("application/x-protobuf")
def compress(context, value):
    return bytes(cramjam.snappy.compress_raw(value if isinstance(value, bytes) else repr(value).encode()))
"""


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_reply_outside_the_reference(serve, store_options, tmp_path):
    service = serve(*store_options)
    push(service, observations("known", daily_wave(100)) + observations("short", [1]) + observations("doomed", [1]))
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    (tmp_path / "serializers.py").write_text(SERIALIZERS)
    options = f"--checks {CHECKS} --phases coverage,fuzzing --max-examples 60 --generation-deterministic"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", *options.split()]
    command += ["--suppress-health-check", "all", "--request-timeout", "60", "--no-color"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in service.log
    for route in ("/forecast/{series_id}", "/scores/{series_id}", "/observations/{series_id}", "/observations"):
        assert service.metric("request_seconds_count", route=route, status="200") > 1, f"{route} was hardly reached"
