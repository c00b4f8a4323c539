"""What every request passes: the key check, admission, the reading of its body, error replies and timing."""

import logging
from time import perf_counter

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from rollcast_core.errors import RollcastError
from rollcast_service.api.admission import Admission
from rollcast_service.api.auth import Auth, is_public
from rollcast_service.api.endpoints import Endpoint
from rollcast_service.errors import StatusError
from rollcast_service.metrics import Metrics
from rollcast_service.settings import Settings

log = logging.getLogger(__name__)

# An operator most needs these when the service is overloaded.
_ALWAYS_ADMITTED = frozenset({"/healthz", "/readyz", "/metrics"})
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class Middleware:
    """Leaves the headers and the body in the request's `state`, where an endpoint notes any status other than 200."""

    def __init__(self, router: Router, settings: Settings, metrics: Metrics) -> None:
        self._router, self._metrics = router, metrics
        self._auth, self._admission = Auth(settings), Admission(settings.max_requests)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router(scope, receive, send)
        started, slot, admission, metrics = perf_counter(), None, self._admission, self._metrics
        method, path, state = scope["method"], scope["path"], scope["state"]
        scope["app"] = self  # with which the router raises its 404 and 405, and renders nothing itself
        headers = state["headers"] = dict(scope["headers"])
        try:
            self._auth.check(method, path, headers)
            slot = admission.admit(is_exempt=path in _ALWAYS_ADMITTED)
            metrics.peak_requests = max(metrics.peak_requests, admission.requests)
            if method == "POST" and not is_public(path):
                state["body"] = await admission.read_body(slot, receive, int(headers.get(b"content-length", 0)))
            await self._router(scope, receive, send)
        except Exception as error:
            if not slot:
                await admission.pace_refusal()
            response = error_response(error)
            state["status"] = response.status_code
            await response(scope, receive, send)
        finally:
            if slot:
                admission.release(slot)
            metrics.latencies[*_labels(scope), state.get("status", 200)].append(perf_counter() - started)
        return None


def error_response(error: Exception) -> Response:
    """The reply to any failure, as `{"detail": "the cause and the remedy"}`."""
    if isinstance(error, HTTPException):  # the router's own: no such path, or a wrong method
        detail = f"{error.detail.lower()}: /docs lists the paths and their methods"
        return JSONResponse({"detail": detail}, error.status_code, error.headers)
    if isinstance(error, RollcastError):
        status = error.status if isinstance(error, StatusError) else 422
        return JSONResponse({"detail": str(error)}, status, _ERROR_HEADERS.get(status))
    log.error("a request failed", exc_info=error)
    return JSONResponse({"detail": "the request failed: the service's log has the cause"}, 500)


def _labels(scope: Scope) -> tuple[str, str]:
    """From the endpoint and never the request, so that callers cannot add label values."""
    endpoint = scope.get("endpoint")
    if isinstance(endpoint, Endpoint) and endpoint.method == scope["method"]:
        return endpoint.method, endpoint.path
    return "other", "other"
