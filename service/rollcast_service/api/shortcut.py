"""A short way through uvicorn for small requests to the lean routes.

ASGI costs such a request more than its forecast does, most of all by sending the head and the body apart. Whatever
is out of the ordinary (a large or chunked body, pipelining, `Connection: close`) takes uvicorn's own way.
"""

import asyncio
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from rollcast_service.api.auth import Headers
from rollcast_service.api.lean import LeanRoute
from rollcast_service.api.middleware import Gate
from rollcast_service.api.outcome import Header, Response

_LARGEST_BODY = 2**16
_UNUSUAL_HEADERS = frozenset((b"transfer-encoding", b"expect", b"upgrade"))
_CLOSE = (b"connection", b"close")


class _Exchange:
    """One request on the short way, with the attributes that uvicorn expects of a connection's `cycle`."""

    response_started = response_complete = disconnected = has_arrived = False
    keep_alive = True
    message_event = asyncio.Event()  # set by uvicorn, and awaited by nobody

    def __init__(
        self, protocol: "ShortcutProtocol", route: LeanRoute, path: str, query: bytes, headers: Headers
    ) -> None:
        self.route, self.path, self.query, self.headers, self.body = route, path, query, headers, b""
        self._protocol = protocol

    def respond(self, response: Response) -> None:
        self.response_complete, protocol = True, self._protocol
        status, headers, body = response
        if protocol.transport.is_closing():
            return
        head = _head(status, headers if self.keep_alive else (*headers, _CLOSE), *protocol.server_state.default_headers)
        protocol.transport.write(
            b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body) if body else head + b"\r\n"
        )
        if not self.keep_alive:
            protocol.transport.close()
        elif protocol.pipeline:
            protocol.on_response_complete()


@lru_cache(maxsize=16)
def _head(status: int, headers: tuple[Header, ...], *default_headers: Header) -> bytes:
    return STATUS_LINE[status] + b"".join(b"%b: %b\r\n" % header for header in default_headers + headers)


class ShortcutProtocol(HttpToolsProtocol):
    app: Gate
    cycle: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The parser gathers a request's head through built-in methods, with no Python in between.
        self._target = bytearray()
        self._headers: Headers = {}
        vars(self).update(
            on_message_begin=self._headers.clear, on_url=self._target.extend, on_header=self._headers.__setitem__
        )
        super().__init__(*args, **kwargs)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)
        self.cycle = None  # which points back here, and would keep its body until a collection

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
        return self.cycle is None or self.cycle.response_complete or not getattr(self.cycle, "has_arrived", True)

    def on_headers_complete(self) -> None:
        url, parser = self._target.decode("ascii"), self.parser
        self._target.clear()
        path, _, query = url.partition("?")
        if "%" in path:
            path = unquote(path)
        headers = {name.lower(): value.rstrip() for name, value in self._headers.items()}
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
            self.cycle = _Exchange(self, route, path, query.encode(), headers)
        else:
            super().on_message_begin()
            super().on_url(url.encode())
            for header in self._headers.items():
                super().on_header(*header)
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if type(self.cycle) is _Exchange:
            self.cycle.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if type(one := self.cycle) is _Exchange:
            one.has_arrived = True
            self.app.answer(
                self.app_state["service"], one.route, one.path, one.query, one.headers, one.body, one.respond
            )
        else:
            super().on_message_complete()
