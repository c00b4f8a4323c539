"""HTTP as clients really speak it, on bare sockets."""

import http.client
import io
import socket
import sys
from contextlib import ExitStack

import orjson
import pytest

from harness.processes import free_port
from harness.servers import Rollcast, WebServer
from tests.series import get, observations


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("service")) as running:
        yield running


class Replies(io.BufferedReader):
    """Reads one reply after another from a socket."""

    def makefile(self, _):
        return self

    def close(self):
        pass

    def next(self):
        reply = http.client.HTTPResponse(self)
        reply.begin()
        self.headers = reply.headers
        return reply.status, orjson.loads(reply.read())


@pytest.fixture
def wire(service):
    with socket.create_connection(("127.0.0.1", service.port), 30) as connection:
        yield connection.sendall, Replies(connection.makefile("rb", 0))


def request(path, content=None, headers="", version="1.1"):
    body = orjson.dumps(content) if content else b""
    start = f"{'POST' if content else 'GET'} {path} HTTP/{version}\r\nHost: localhost\r\n{headers}"
    return f"{start}Content-Length: {len(body)}\r\n\r\n".encode() + body


def test_pipelined_requests_are_answered_in_order(wire):
    send, replies = wire
    paths = ["/forecast/piped", "/healthz", "/forecast/nobody"]
    send(request("/observations", observations("piped", [1, 2, 3])) + b"".join(map(request, paths)))
    assert [replies.next()[0] for _ in range(4)] == [200, 200, 200, 404]
    send(request("/forecast/piped"))
    assert replies.next()[1]["series_id"] == "piped"


def test_a_request_may_arrive_a_byte_at_a_time(wire, service):
    send, replies = wire
    for byte in request("/observations", observations("slow", [4, 5])):
        send(bytes([byte]))
    assert replies.next()[1]["accepted"] == 2
    assert get(service, "observations", "slow")["observations"]["value"] == [4, 5]


def test_a_chunked_body_is_read_whole(service):
    body = orjson.dumps(observations("chunked", range(50)))
    reply = service.http.post("/observations", content=iter([body[:100], body[100:]]))
    assert reply.json()["accepted"] == 50


@pytest.mark.parametrize(("headers", "version", "said"), [("Connection: close\r\n", "1.1", "close"), ("", "1.0", None)])
def test_a_connection_is_closed_when_the_caller_asks(wire, headers, version, said):
    """A reply in HTTP/1.0 closes unless it says otherwise."""
    send, replies = wire
    send(request("/forecast/nobody", None, headers, version))
    assert (replies.next()[0], replies.headers["connection"]) == (404, said)
    assert replies.read() == b""


def test_a_caller_who_waits_for_a_go_ahead_gets_it(wire):
    send, replies = wire
    head, _, body = request("/observations", observations("polite", [1]), "Expect: 100-continue\r\n").partition(
        b"\n\r\n"
    )
    send(head + b"\n\r\n")
    assert replies.readline() + replies.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    send(body)
    assert replies.next()[1]["accepted"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("sent", [b"", request("/forecast/nobody"), request("/forecast/nobody")[:-2]])
def test_an_idle_or_stalled_connection_is_closed(tmp_path, sent):
    port = free_port()
    impatient = "import rollcast_service.server as s, rollcast.cli as c; s._KEEP_ALIVE_SECONDS = 0.3; c.main()"
    command = [sys.executable, "-c", impatient, "serve", "--port", port]
    with WebServer(command, tmp_path, port, "/readyz"), socket.create_connection(("127.0.0.1", port), 30) as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").read().count(b"HTTP/1.1") == sent.endswith(b"\r\n\r\n")


@pytest.mark.slow
def test_a_body_that_stalls_is_refused_and_its_connection_closed(serve, tmp_path):
    # The workers are processes of their own, and each loads this as it starts.
    (tmp_path / "sitecustomize.py").write_text("import rollcast_service.api.admission as a; a._UPLOAD_SECONDS = 0.3")
    service = serve(env={"PYTHONPATH": str(tmp_path)})
    with socket.create_connection(("127.0.0.1", service.port), 30) as connection:
        connection.sendall(request("/observations", [1, 2, 3])[:-2])
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 422")


@pytest.mark.parametrize("start", [b"GET /", b"GET / HTTP/1.1\r\nCookie: "])
def test_a_head_with_no_end_is_cut_off(wire, start):
    send, _ = wire
    send(start)
    with pytest.raises(ConnectionError):
        send(b"a" * 2**26)


def test_a_scrape_may_name_a_thousand_series_in_its_address(service):
    ids = [f"north/substation-{number}/feeder" for number in range(1000)]
    assert service.http.get("/metrics/forecasts", params={"series": ids}).text.count("_available{") == 1000


def test_callers_who_hang_up_leave_no_trace(service):
    for sent in (request("/forecast/nobody"), request("/observations", observations("rude", [1, 2]))[:-2]):
        with socket.create_connection(("127.0.0.1", service.port), 30) as connection:
            connection.sendall(sent)
    assert service.http.get("/observations/rude").status_code == 404
    assert service.log.count("\n") == 1, service.log


def test_requests_that_are_answered_together_each_get_their_own_reply(service):
    with ExitStack() as stack:
        callers = [stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 30)) for _ in range(30)]
        for number, caller in enumerate(callers):
            points = observations(f"caller-{number}", [number] * 3)
            points.insert(number % 4, {"series_id": "bad", "timestamp": "soon", "value": 1})
            caller.sendall(request(f"/observations?forecast=true&horizon={number % 5 + 1}", points[: 3 + number % 2]))
        replies = [Replies(caller.makefile("rb", 0)).next() for caller in callers]
    for number, (status, reply) in enumerate(replies):
        [forecast] = reply["forecasts"]
        assert (status, reply["accepted"]) == (422, 2 + number % 2)
        assert [rejection["index"] for rejection in reply["rejected"]] == [number % 4]
        assert forecast["series_id"] == f"caller-{number}"
        assert forecast["forecast"]["value"] == [number] * (number % 5 + 1)
