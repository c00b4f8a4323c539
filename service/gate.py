"""What every request passes: access, limits, error replies and timing. Lean routes end here; FastAPI gets the rest."""

import asyncio
import logging
from collections.abc import Sequence
from time import perf_counter
from typing import TypeAlias

import orjson
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forecast_core.errors import RollcastError
from forecast_core.wire import MAX_BODY_BYTES
from service.access import Access, Headers
from service.errors import TooLargeError, UnavailableError, headers_of, status_of
from service.lean import Call, LeanRoute
from service.state import Service

log = logging.getLogger(__name__)

Response: TypeAlias = tuple[int, list[tuple[bytes, bytes]], bytes]
"""A status, headers and a body."""

_PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_PUBLIC_PREFIX = "/static/"
# An operator most needs these when the service is overloaded.
_ALWAYS_ADMITTED = frozenset({"/healthz", "/readyz", "/metrics"})
_MAX_BYTES_IN_PROGRESS = 2 * MAX_BODY_BYTES
_UPLOAD_SECONDS = 60
_CHUNKED_GUESS = 2**18
_JSON = (b"content-type", b"application/json")


class Gate:
    def __init__(self, app: ASGIApp, routes: Sequence[LeanRoute], access: Access, max_requests: int) -> None:
        self._app, self._access, self._max_requests = app, access, max_requests
        self._posts = {route.path: route for route in routes if route.method == "POST"}
        [self._get] = [route for route in routes if route.method == "GET"]
        self._get_prefix = self._get.path.removesuffix("{series_id}")
        self._requests = self._bytes = 0

    def lean_route(self, method: str, path: str) -> LeanRoute | None:
        if method == "GET":
            return self._get if path.startswith(self._get_prefix) else None
        return self._posts.get(path) if method == "POST" else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        service, path, headers = scope["state"]["service"], scope["path"], dict(scope["headers"])
        if route := self.lean_route(scope["method"], path):
            await _send(send, await self.answer(service, route, path, scope["query_string"], headers, receive))
        else:
            await self._pass_on(service, headers, scope, receive, send)
        return None

    async def answer(
        self, service: Service, route: LeanRoute, path: str, query: bytes, headers: Headers, body: bytes | Receive
    ) -> Response:
        """A body that has yet to arrive is read only once the request is admitted."""
        started, size = perf_counter(), 0
        self._requests += 1
        try:
            self._access.check(headers, route.right)
            self._admit(service)
            if route is self._get:
                call = Call(path[len(self._get_prefix) :], query, headers, b"")
            else:
                size = self._reserve(headers)
                call = Call("", query, headers, body if isinstance(body, bytes) else await _read(body))
            response = _response(*await route.handle(service, call))
        except Exception as error:
            response = _refusal(error)
        finally:
            self._requests -= 1
            self._bytes -= size
        service.metrics.request(route.method, route.path, response[0]).observe(perf_counter() - started)
        return response

    async def _pass_on(self, service: Service, headers: Headers, scope: Scope, receive: Receive, send: Send) -> None:
        started, path, status = perf_counter(), scope["path"], 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self._requests += 1
        try:
            if not (path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIX)):
                self._access.check(headers, "read" if scope["method"] == "GET" else "write")
            if path not in _ALWAYS_ADMITTED:
                self._admit(service)
            await self._app(scope, receive, watch)
        except RollcastError as error:
            await _send(watch, _refusal(error))
        finally:
            self._requests -= 1
            service.metrics.request(*_label(scope), status).observe(perf_counter() - started)

    def _admit(self, service: Service) -> None:
        if self._requests > service.most_requests:
            service.most_requests = self._requests
        if self._requests > self._max_requests:
            raise _overloaded()

    def _reserve(self, headers: Headers) -> int:
        size = int(headers.get(b"content-length", _CHUNKED_GUESS))
        if size > MAX_BODY_BYTES:
            raise _too_large()
        if self._bytes + size > _MAX_BYTES_IN_PROGRESS:
            raise _overloaded()
        self._bytes += size
        return size


def _response(status: int, body: bytes) -> Response:
    return status, [_JSON, (b"content-length", b"%d" % len(body))] if body else [], body


def _refusal(error: Exception) -> Response:
    if not isinstance(error, RollcastError):
        log.error("a request failed", exc_info=error)
        return _response(500, orjson.dumps({"detail": "the request failed: the service's log has the cause"}))
    status, headers, body = _response(status_of(error), orjson.dumps({"detail": str(error)}))
    return status, headers + [(name.encode(), value.encode()) for name, value in headers_of(error).items()], body


async def _send(send: Send, response: Response) -> None:
    status, headers, body = response
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _read(receive: Receive) -> bytes:
    message = await receive()
    body: bytes = message.get("body", b"")
    if message.get("more_body"):
        whole = bytearray(body)
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                while message.get("more_body") and len(whole) <= MAX_BODY_BYTES:
                    message = await receive()
                    whole += message.get("body", b"")
        except TimeoutError:
            raise RollcastError(f"the body took over {_UPLOAD_SECONDS} s to arrive: send smaller ones") from None
        body = bytes(whole)
    if len(body) > MAX_BODY_BYTES:
        raise _too_large()
    if message["type"] == "http.disconnect":
        raise RollcastError("the caller hung up before the end of the body")
    return body


def _label(scope: Scope) -> tuple[str, str]:
    """From the route and never the request, so that callers cannot add label values."""
    route = scope.get("route")
    if scope["method"] in (getattr(route, "methods", None) or ()):
        return scope["method"], getattr(route, "path_format", "other")
    return "other", "other"


def _overloaded() -> UnavailableError:
    return UnavailableError("the service is overloaded: try again shortly, or add workers or replicas")


def _too_large() -> TooLargeError:
    return TooLargeError(f"a body may hold at most {MAX_BODY_BYTES // 2**20} MiB: split the request")
