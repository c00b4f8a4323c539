"""What every request passes: access, limits, error replies and timing. Lean routes end here; FastAPI gets the rest."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rollcast_core.errors import RollcastError
from rollcast_core.wire import MAX_BODY_BYTES
from rollcast_service.api.auth import Access, Headers
from rollcast_service.api.bodies import read_body, send_response, too_large
from rollcast_service.api.lean import Call, LeanRoute
from rollcast_service.api.outcome import JSON_HEADERS, Outcome, Response, refusal
from rollcast_service.errors import UnavailableError
from rollcast_service.service import Service

_PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_PUBLIC_PREFIX = "/static/"
# An operator most needs these when the service is overloaded.
_ALWAYS_ADMITTED = frozenset({"/healthz", "/readyz", "/metrics"})
_MAX_BYTES_IN_PROGRESS = 2 * MAX_BODY_BYTES
_CHUNKED_GUESS = 2**18


@dataclass(slots=True)
class _Visit:
    """A request to a lean route."""

    service: Service
    route: LeanRoute
    respond: Callable[[Response], None]
    started: float
    size: int = 0


class Gate:
    def __init__(self, app: ASGIApp, routes: Sequence[LeanRoute], access: Access, max_requests: int) -> None:
        self._app, self._access, self._max_requests = app, access, max_requests
        self._posts = {route.path: route for route in routes if route.method == "POST"}
        [self._get] = [route for route in routes if route.method == "GET"]
        self._get_prefix = self._get.path.removesuffix("{series_id}")
        self._requests = self._bytes = 0
        self._awaited: dict[asyncio.Future[Outcome], _Visit] = {}

    def lean_route(self, method: str, path: str) -> LeanRoute | None:
        if method == "GET":
            return self._get if path.startswith(self._get_prefix) else None
        return self._posts.get(path) if method == "POST" else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        service, path, headers = scope["state"]["service"], scope["path"], dict(scope["headers"])
        if route := self.lean_route(scope["method"], path):
            answered: asyncio.Queue[Response] = asyncio.Queue()
            self.answer(service, route, path, scope["query_string"], headers, receive, answered.put_nowait)
            await send_response(send, await answered.get())
        else:
            await self._pass_on(service, headers, scope, receive, send)
        return None

    def answer(
        self,
        service: Service,
        route: LeanRoute,
        path: str,
        query: bytes,
        headers: Headers,
        body: bytes | Receive,
        respond: Callable[[Response], None],
    ) -> None:
        """A body that has yet to arrive is read only once the request is admitted."""
        visit = _Visit(service, route, respond, perf_counter())
        outcome: Outcome
        self._requests += 1
        try:
            self._access.check(headers, route.right)
            self._admit(service)
            if route is self._get:
                outcome = route.handle(service, Call(path[len(self._get_prefix) :], query, headers, b""))
            else:
                visit.size = self._reserve(headers)
                if isinstance(body, bytes):
                    outcome = route.handle(service, Call("", query, headers, body))
                else:
                    outcome = _upload(service, route, Call("", query, headers, b""), body)
        except Exception as error:
            outcome = error
        self._follow(visit, outcome)

    def _follow(self, visit: _Visit, outcome: Outcome) -> None:
        if isinstance(outcome, tuple):
            response: Response = outcome[0], JSON_HEADERS if outcome[1] else (), outcome[1]
        elif isinstance(outcome, BaseException):
            response = refusal(outcome)
        else:
            pending = outcome if isinstance(outcome, asyncio.Future) else asyncio.ensure_future(outcome)
            self._awaited[pending] = visit
            return pending.add_done_callback(self._resume)
        self._requests -= 1
        self._bytes -= visit.size
        visit.service.metrics.request(visit.route.method, visit.route.path, response[0])(perf_counter() - visit.started)
        return visit.respond(response)

    def _resume(self, done: asyncio.Future[Outcome]) -> None:
        if not done.cancelled():  # which only the end of the process does
            self._follow(self._awaited.pop(done), done.exception() or done.result())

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
            await send_response(watch, refusal(error))
        finally:
            self._requests -= 1
            service.metrics.request(*_label(scope), status)(perf_counter() - started)

    def _admit(self, service: Service) -> None:
        if self._requests > service.most_requests:
            service.most_requests = self._requests
        if self._requests > self._max_requests:
            raise _overloaded()

    def _reserve(self, headers: Headers) -> int:
        size = int(headers.get(b"content-length", _CHUNKED_GUESS))
        if size > MAX_BODY_BYTES:
            raise too_large()
        if self._bytes + size > _MAX_BYTES_IN_PROGRESS:
            raise _overloaded()
        self._bytes += size
        return size


async def _upload(service: Service, route: LeanRoute, call: Call, receive: Receive) -> Outcome:
    call.body = await read_body(receive)
    return await route.handle(service, call)


def _label(scope: Scope) -> tuple[str, str]:
    """From the route and never the request, so that callers cannot add label values."""
    route = scope.get("route")
    if scope["method"] in (getattr(route, "methods", None) or ()):
        return scope["method"], getattr(route, "path_format", "other")
    return "other", "other"


def _overloaded() -> UnavailableError:
    return UnavailableError("the service is overloaded: try again shortly, or add workers or replicas")
