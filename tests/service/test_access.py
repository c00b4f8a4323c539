import hmac
import os
import re
import subprocess
import sys

import httpx
import psutil
import pytest

from harness.processes import free_port, wait_for
from harness.servers import RedisServer, Rollcast
from rollcast_core.errors import RollcastError
from rollcast_service.api.auth import Auth
from rollcast_service.settings import Settings
from tests.series import daily_wave, observations, push

WRITE_KEY, READ_KEY, PASSWORD = "write-7c1f0a9e", "read-52d8b6e3", "hunter-e41b77"
KEYS = {"ROLLCAST_API_KEY": WRITE_KEY, "ROLLCAST_READ_KEY": READ_KEY}
PUBLIC = {"/healthz", "/readyz"}
POINT = b'{"series_id": "planted", "timestamp": 1700000000, "value": 1}'


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("keyed"), env=KEYS) as service:
        yield service


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("keyless")) as service:
        push(service, observations("private", daily_wave(60)))
        yield service


def statuses(service, headers):
    """Of every operation in the API reference, so that a new route cannot be left out."""
    paths = service.http.get("/openapi.json").json()["paths"]
    with httpx.Client(base_url=service.url, headers=headers, timeout=60, trust_env=False) as http:
        return {
            (method.upper(), path): http.request(method, re.sub(r"\{.*\}", "private", path)).status_code
            for path, operations in paths.items()
            for method in operations
            if path not in PUBLIC
        }


def test_it_listens_on_loopback_alone_by_default(keyless):
    sockets = keyless.workers[0].net_connections()
    assert {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.7", "localhost.example"])
def test_any_other_address_needs_a_key(host):
    with pytest.raises(RollcastError, match="ROLLCAST_API_KEY"):
        Settings(host=host)
    assert Settings(host=host, api_key=WRITE_KEY).host == host


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"api_key": " \n"}, "ROLLCAST_API_KEY is blank"),
        ({"api_key": WRITE_KEY, "read_key": f"{WRITE_KEY}\n"}, "could write"),
        ({"api_key_file": os.devnull}, "ROLLCAST_API_KEY is blank"),
        ({"api_key_file": WRITE_KEY}, "ROLLCAST_API_KEY_FILE must name a text file"),
        ({"api_key": WRITE_KEY, "api_key_file": os.devnull}, "both set"),
    ],
)
def test_keys_that_would_not_protect_are_refused_and_not_quoted(given, message):
    with pytest.raises(RollcastError, match=message) as refusal:
        Settings(**given)
    assert WRITE_KEY not in str(refusal.value)


def test_secrets_may_come_from_files(tmp_path, monkeypatch):
    secrets = {"api_key": WRITE_KEY, "read_key": READ_KEY, "redis": f"redis://:{PASSWORD}@localhost/0"}
    for name, secret in secrets.items():
        (tmp_path / name).write_text(f"{secret}\n")
        monkeypatch.setenv(f"ROLLCAST_{name.upper()}_FILE", str(tmp_path / name))
    settings = Settings()
    assert {name: getattr(settings, name).get_secret_value() for name in secrets} == secrets
    assert not any(secret in repr(settings) for secret in secrets.values())


@pytest.mark.parametrize(
    "authorization",
    [None, "Bearer", f"Bearer {WRITE_KEY[:-1]}", f"Bearer {WRITE_KEY}0", f"Basic {WRITE_KEY}", b"Bearer \xff"],
)
def test_no_route_answers_without_a_valid_key(keyed, authorization):
    assert set(statuses(keyed, {"Authorization": authorization} if authorization else {}).values()) == {401}


def test_the_read_key_reads_everything_and_writes_nothing(keyed):
    found = statuses(keyed, {"Authorization": f"bearer {READ_KEY}"})
    assert {operation for operation, status in found.items() if status in (401, 403)} == {
        ("POST", "/observations"),
        ("POST", "/api/v1/write"),
        ("DELETE", "/observations/{series_id}"),
    }


def test_the_write_key_opens_every_route_under_any_host_name(keyed):
    found = statuses(keyed, {"Authorization": f"Bearer {WRITE_KEY}", "Host": "forecasts.example"})
    assert not {401, 403} & set(found.values())


@pytest.mark.parametrize("path", [*sorted(PUBLIC), "/", "/docs", "/openapi.json"])
def test_health_checks_and_static_pages_need_no_key(keyed, path):
    assert keyed.http.get(path, headers={"Authorization": ""}).status_code == 200


def test_a_public_prefix_leads_to_nothing_private(keyed):
    for path in ("/static/%2e%2e/series", "/static/page/..%2fsettings.py", "/static/docs/%2e%2e/core.py"):
        assert keyed.http.get(path, headers={"Authorization": ""}).status_code == 404


@pytest.mark.parametrize("key", [WRITE_KEY, READ_KEY])
def test_keys_are_compared_by_compare_digest_alone(monkeypatch, key):
    auth = Auth(Settings(api_key=WRITE_KEY, read_key=READ_KEY))
    headers = {b"authorization": f"Bearer {key}".encode()}
    auth.check("GET", "/series", headers)
    monkeypatch.setattr(hmac, "compare_digest", lambda *_: False)
    with pytest.raises(RollcastError, match="valid key"):
        auth.check("GET", "/series", headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example", "Origin": "http://localhost.example"},
        {"Host": "["},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_with_no_key_another_sites_page_can_neither_read_nor_write(keyless, headers):
    assert set(statuses(keyless, headers).values()) == {403}
    assert keyless.http.get("/series").json()["series"] == ["private"]


def test_with_no_key_its_own_page_and_a_followed_link_are_answered(keyless):
    for name in ("localhost", "127.0.0.1", "[::1]"):
        own = {"Host": f"{name}:9", "Origin": f"http://{name}:9", "Sec-Fetch-Site": "same-origin"}
        assert keyless.http.post("/forecast", json={"series_ids": ["private"]}, headers=own).status_code == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert keyless.http.get("/forecast/private", headers=link).status_code == 200


@pytest.mark.parametrize(
    "kind", ["text/plain", "text/plain; x=application/json", "application/x-www-form-urlencoded", "multipart/form-data"]
)
def test_a_body_that_a_form_could_send_is_refused(keyless, kind):
    for path in ("/observations", "/api/v1/write"):
        assert keyless.http.post(path, content=POINT, headers={"Content-Type": kind}).status_code == 415
    assert keyless.http.get("/observations/planted").status_code == 404


def test_no_reply_lets_another_site_read_it(keyed):
    asking = {"Origin": "https://other.example", "Access-Control-Request-Method": "POST"}
    for reply in (keyed.http.options("/observations", headers=asking), keyed.http.get("/series", headers=asking)):
        assert not [name for name in reply.headers if name.startswith("access-control")]


@pytest.mark.slow
def test_no_secret_reaches_the_log_or_a_reply_even_when_redis_fails(serve, tmp_path):
    with RedisServer(tmp_path / "redis", password=PASSWORD) as redis:
        service = serve("--redis", redis.url, env=KEYS)
        push(service, observations("a", daily_wave(60)))
    replies = [service.http.get(path) for path in ("/forecast/a", "/readyz", "/models", "/metrics", f"/?k={READ_KEY}")]
    replies.append(service.http.get("/series", headers={"Authorization": f"Bearer {WRITE_KEY}0"}))
    wait_for(lambda: "unavailable" in service.log)
    service.stop()
    assert replies[0].status_code == 503
    said = service.log + "".join(reply.text for reply in replies)
    assert not [secret for secret in (WRITE_KEY, READ_KEY, PASSWORD) if secret in said]


@pytest.mark.slow
@pytest.mark.parametrize(
    "url",
    [
        "redis://:{password}@127.0.0.1:{port}",
        "redis://:{password}@127.0.0.1:{closed}",
        "redis://:{closed}/{password}@127.0.0.1:{port}",
        "redis://:[{password}@127.0.0.1:{port}",
        "redis://127.0.0.1:{port}?password={password}&pasword={password}",
        ":{password}@127.0.0.1:{port}",
    ],
)
def test_a_wrong_redis_url_ends_in_a_message_without_the_password(tmp_path, url):
    with RedisServer(tmp_path, password="another") as redis:
        filled = url.format(password=PASSWORD, port=redis.port, closed=free_port())
        command = [sys.executable, "-m", "rollcast", "serve", "--port", str(free_port()), "--redis", filled]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 2, result.stderr
    assert "Redis" in result.stderr
    assert PASSWORD not in result.stdout + result.stderr


WATCH_SOCKETS = """
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print("calling out:", event, arguments, file=sys.stderr)
sys.addaudithook(watch)
print("watching sockets", file=sys.stderr)
"""


@pytest.mark.slow
def test_it_calls_nobody_even_where_a_telemetry_collector_is_configured(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WATCH_SOCKETS)
    collector = f"http://127.0.0.1:{free_port()}"
    service = serve(env={"PYTHONPATH": str(tmp_path), "OTEL_EXPORTER_OTLP_ENDPOINT": collector})
    push(service, observations("private", daily_wave(60)), forecast=True)
    statuses(service, {})
    # The hook cannot see native code, and the list of sockets can.
    processes = [psutil.Process(service.child.pid), *service.workers]
    assert {one.laddr.port for process in processes for one in process.net_connections()} == {service.port}
    service.stop()
    assert "watching sockets" in service.log
    assert "calling out" not in service.log


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_its_pages_load_nothing_from_another_site(keyless, path):
    assets = re.findall(r"""<(?:script|link|img)\b[^>]*\b(?:src|href)=["']([^"']+)""", keyless.http.get(path).text)
    assert assets
    assert not [asset for asset in assets if "//" in asset]


def test_onnx_runtimes_telemetry_is_off_before_it_loads():
    script = (
        "import os, sys\n"
        "def watch(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ['ORT_DISABLE_TELEMETRY'], flush=True)\n"
        "        os._exit(0)\n"
        "sys.addaudithook(watch)\n"
        "import rollcast_service.app\n"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"
