"""Three kinds of load, all on loopback and all of a fixed length."""

import asyncio
import gc
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import httptools
import uvloop


class Request(NamedTuple):
    path: str
    body: bytes = b""
    headers: str = "Content-Type: application/json\r\n"

    def encode(self) -> bytes:
        start = f"{'POST' if self.body else 'GET'} {self.path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        return f"{start}{self.headers * bool(self.body)}Content-Length: {len(self.body)}\r\n\r\n".encode() + self.body


def closed_loop(port: int, requests: Sequence[Request], connections: int, seconds: int, once: bool = False) -> float:
    """Requests answered a second, with wrk going round the requests. With `once`, going round again is an error."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"\0".join(request.encode() for request in requests))
        file.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "10", "-s"]
        command += [str(Path(__file__).with_name("replay.lua")), f"http://127.0.0.1:{port}", "--", file.name]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    answered, micros, failed = map(int, report.splitlines()[-1].split())
    if failed or (once and answered > len(requests)):
        raise RuntimeError(f"{failed} of {answered} requests failed, and {len(requests)} were prepared:\n{report}")
    return answered / micros * 1e6


def send_all(port: int, requests: Sequence[Request], connections: int) -> tuple[float, list[bytes]]:
    """The seconds until every request is answered, and the replies' bodies in the requests' order."""
    left, replies = [(number, request.encode()) for number, request in enumerate(requests)][::-1], {}

    async def drain(connection: _Connection) -> None:
        while left:
            number, request = left.pop()
            replies[number] = await connection.ask(request)

    async def run() -> float:
        pool = await _connect(port, connections)
        started = time.perf_counter()
        await asyncio.gather(*map(drain, pool))
        return time.perf_counter() - started

    return uvloop.run(run()), [b"".join(replies[number]) for number in range(len(requests))]


def open_loop(port: int, requests: Sequence[Request], rate: float, background: Sequence[Request]) -> list[float]:
    """Latencies, each from the time its request was due. The `background` requests are spread over the same time."""

    async def paced(some: Sequence[Request], per_second: float, idle: list[_Connection]) -> list[float]:
        async def ask(request: bytes, due: float) -> float:
            connection = idle.pop(0) if idle else (await _connect(port, 1))[0]
            await connection.ask(request)
            idle.append(connection)
            return time.perf_counter() - due

        encoded, started, tasks = [request.encode() for request in some], time.perf_counter(), []
        for number, request in enumerate(encoded):
            due = started + number / per_second
            while (wait := due - time.perf_counter()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(max(wait, 0.001))
            tasks.append(asyncio.create_task(ask(request, due)))
        return await asyncio.gather(*tasks)

    async def run() -> list[float]:
        beside = paced(background, rate * len(background) / len(requests), await _connect(port, 4))
        return (await asyncio.gather(paced(requests, rate, await _connect(port, 64)), beside))[0]

    gc.disable()  # a collection here would count as the server's latency
    try:
        return uvloop.run(run())
    finally:
        gc.enable()


class _Connection(asyncio.Protocol):
    """An HTTP client that costs the shared cores next to nothing."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._parser = cast(asyncio.Transport, transport), httptools.HttpResponseParser(self)

    def ask(self, request: bytes) -> asyncio.Future[list[bytes]]:
        self._chunks: list[bytes] = []
        self._reply: asyncio.Future[list[bytes]] = asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return self._reply

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 300:
            self._reply.set_result(self._chunks)
        else:
            self._reply.set_exception(RuntimeError(f"{status}: {b''.join(self._chunks)[:300]!r}"))


async def _connect(port: int, count: int) -> list[_Connection]:
    loop = asyncio.get_running_loop()
    return [(await loop.create_connection(_Connection, "127.0.0.1", port))[1] for _ in range(count)]
