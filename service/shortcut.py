"""A short way through uvicorn for small requests to the lean routes.

ASGI costs such a request more than its forecast does, most of all by sending the head and the body apart. Whatever
is out of the ordinary (a large or chunked body, pipelining, `Connection: close`) takes uvicorn's own way.
"""

import asyncio
from typing import Any
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from service.gate import Gate
from service.lean import LeanRoute

_LARGEST_BODY = 2**16
_UNUSUAL_HEADERS = frozenset((b"transfer-encoding", b"expect", b"upgrade"))


class _Exchange:
    """One request on the short way, with the attributes that uvicorn expects of a connection's `cycle`."""

    response_started = response_complete = disconnected = False
    keep_alive = True
    task: asyncio.Task[None] | None = None
    message_event = asyncio.Event()  # set by uvicorn, and awaited by nobody

    def __init__(self, route: LeanRoute, path: str, query: bytes, headers: dict[bytes, bytes]) -> None:
        self.route, self.path, self.query, self.headers, self.body = route, path, query, headers, b""


class ShortcutProtocol(HttpToolsProtocol):
    app: Gate
    cycle: Any

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def _watch(self) -> None:
        """Closes a connection that stays idle from one look to the next, which spares each request a timer."""
        newest, was_idle = self.cycle, self._is_idle()

        def look() -> None:
            if was_idle and self.cycle is newest and self._is_idle():
                self.transport.close()
            else:
                self._watch()

        self._watchdog = self.loop.call_later(self.timeout_keep_alive, look)

    def _is_idle(self) -> bool:
        """A small body that has yet to arrive counts too."""
        return self.cycle is None or self.cycle.response_complete or getattr(self.cycle, "task", True) is None

    def on_headers_complete(self) -> None:
        target, _, query = self.url.partition(b"?")
        path, headers, parser = unquote(target.decode("ascii")), dict(self.headers), self.parser
        route = self.app.lean_route(parser.get_method().decode(), path)
        if (
            route
            and (self.cycle is None or self.cycle.response_complete)
            and int(headers.get(b"content-length", 0)) <= _LARGEST_BODY
            and _UNUSUAL_HEADERS.isdisjoint(headers)
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and not self.flow.write_paused
        ):
            self.cycle = _Exchange(route, path, query, headers)
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if type(self.cycle) is _Exchange:
            self.cycle.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if type(self.cycle) is _Exchange:
            self.cycle.task = self.loop.create_task(self._answer(self.cycle))
        else:
            super().on_message_complete()

    async def _answer(self, exchange: _Exchange) -> None:
        status, headers, body = await self.app.answer(
            self.app_state["service"], exchange.route, exchange.path, exchange.query, exchange.headers, exchange.body
        )
        exchange.response_complete = True
        if exchange.disconnected:
            return
        if not exchange.keep_alive:
            headers.append((b"connection", b"close"))
        lines = [b"%b: %b\r\n" % header for header in self.server_state.default_headers + headers]
        self.transport.write(b"".join([STATUS_LINE[status], *lines, b"\r\n", body]))
        if not exchange.keep_alive:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()
