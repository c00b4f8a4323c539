"""What every request passes: access, limits, error replies and timing. Lean routes end here; FastAPI gets the rest."""

import asyncio
from collections.abc import Sequence
from time import perf_counter

import orjson
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forecast_core.errors import RollcastError
from forecast_core.wire import MAX_BODY_BYTES
from service.access import Access, Headers
from service.errors import TooLargeError, UnavailableError, headers_of, status_of
from service.lean import Call, LeanRoute
from service.state import Service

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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, method, path, headers = perf_counter(), scope["method"], scope["path"], dict(scope["headers"])
        service: Service = scope["state"]["service"]
        is_get = method == "GET"
        route = self._get if is_get and path.startswith(self._get_prefix) else None
        if method == "POST":
            route = self._posts.get(path)
        self._requests += 1
        if self._requests > service.most_requests:
            service.most_requests = self._requests
        size, body, advice = 0, None, []
        try:
            if route or not (path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIX)):
                self._access.check(headers, route.right if route else "read" if is_get else "write")
            if self._requests > self._max_requests and path not in _ALWAYS_ADMITTED:
                raise _overloaded()
            if route is None:
                status = await self._pass_on(scope, receive, send)
            elif is_get:
                call = Call(path[len(self._get_prefix) :], scope["query_string"], headers, b"")
                status, body = await route.handle(service, call)
            else:
                size = self._reserve(headers)
                status, body = await route.handle(
                    service, Call("", scope["query_string"], headers, await _read(receive))
                )
        except RollcastError as error:
            status, body = status_of(error), orjson.dumps({"detail": str(error)})
            advice = [(name.encode(), value.encode()) for name, value in headers_of(error).items()]
        finally:
            self._requests -= 1
            self._bytes -= size
        if body is not None:
            reply_headers = [_JSON, (b"content-length", b"%d" % len(body)), *advice]
            await send({"type": "http.response.start", "status": status, "headers": reply_headers if body else []})
            await send({"type": "http.response.body", "body": body})
        label = (route.method, route.path) if route else _label(scope)
        service.metrics.request(*label, status).observe(perf_counter() - started)
        return None

    def _reserve(self, headers: Headers) -> int:
        size = int(headers.get(b"content-length", _CHUNKED_GUESS))
        if size > MAX_BODY_BYTES:
            raise _too_large()
        if self._bytes + size > _MAX_BYTES_IN_PROGRESS:
            raise _overloaded()
        self._bytes += size
        return size

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> int:
        status = 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._app(scope, receive, watch)
        return status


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
