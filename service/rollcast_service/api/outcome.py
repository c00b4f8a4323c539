"""What becomes of a request to a lean route."""

import logging
from collections.abc import Awaitable
from typing import TypeAlias

import orjson

from rollcast_core.errors import RollcastError
from rollcast_service.errors import headers_of, status_of

log = logging.getLogger(__name__)

Reply: TypeAlias = tuple[int, bytes]
"""A status and a JSON body."""
Outcome: TypeAlias = "Reply | BaseException | Awaitable[Outcome]"
"""A route that hands back a future, and is no coroutine, spares its request a task."""
Header: TypeAlias = tuple[bytes, bytes]
Response: TypeAlias = tuple[int, tuple[Header, ...], bytes]
"""A status, the headers but for the length, and a body."""

JSON_HEADERS = ((b"content-type", b"application/json"),)


def refusal(error: BaseException) -> Response:
    if not isinstance(error, RollcastError):
        log.error("a request failed", exc_info=error)
        return 500, JSON_HEADERS, orjson.dumps({"detail": "the request failed: the service's log has the cause"})
    headers = ((name.encode(), value.encode()) for name, value in headers_of(error).items())
    return status_of(error), (*JSON_HEADERS, *headers), orjson.dumps({"detail": str(error)})
