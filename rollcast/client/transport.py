"""Requests to the service, with timeouts and retries. Every call of the API is safe to repeat."""

import random
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

import httpx
import orjson

from rollcast.client.results import ServiceError

_RETRIED_STATUSES = (429, 502, 503, 504)
_NOTHING_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 60.0


class _Exchange(NamedTuple):
    response: httpx.Response
    may_be_repeat: bool
    """Whether the service may have carried out an earlier attempt."""


class Transport:
    """Sends requests over pooled connections, and repeats those that fail for a passing reason."""

    def __init__(self, url: str, api_key: str | None, timeout: float, retries: int) -> None:
        headers = {b"Content-Type": b"application/json"}
        if api_key:
            headers[b"Authorization"] = f"Bearer {api_key.strip()}".encode()
        try:
            self._http = httpx.Client(
                base_url=url if "://" in url else f"http://{url}", headers=headers, timeout=timeout
            )
        except httpx.InvalidURL as error:
            raise ServiceError(f"cannot read the URL ({error}): write it like http://127.0.0.1:8000") from None
        self._retries = retries

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: bytes | None = None, **query: Any) -> Any:
        """Sends a request and returns its JSON reply.

        A refusal raises `ServiceError`, unless it lists rejected points.
        """
        given = {name: value for name, value in query.items() if value is not None}
        response, may_be_repeat = self._send(method, path, body, given)
        try:
            reply = orjson.loads(response.content)
        except orjson.JSONDecodeError:
            reply = None
        if not isinstance(reply, dict):
            raise ServiceError(
                f"{self._address} answered {response.status_code}, and not as Rollcast does: check the URL",
                response.status_code,
            )
        is_already_deleted = method == "DELETE" and response.status_code == httpx.codes.NOT_FOUND and may_be_repeat
        if response.is_success or is_already_deleted or "rejected" in reply:
            return reply
        raise ServiceError(str(reply.get("detail", reply)), response.status_code)

    @property
    def _address(self) -> str:
        return str(self._http.base_url.copy_with(userinfo=b""))

    def _send(self, method: str, path: str, body: bytes | None, query: dict[str, Any]) -> _Exchange:
        attempt, may_be_repeat = 0, False
        while True:
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(attempt, 20), _LONGEST_PAUSE_SECONDS)
            is_last = attempt >= self._retries
            try:
                response = self._http.request(method, path, content=body, params=query)
            except httpx.LocalProtocolError:  # whose message would quote the key
                raise ServiceError("the key cannot be sent in a header: check it for line breaks") from None
            except httpx.RequestError as error:
                if is_last:
                    raise ServiceError(
                        f"no answer from {self._address} ({error}): check the URL, and that `rollcast serve` runs"
                    ) from None
                may_be_repeat |= not isinstance(error, _NOTHING_SENT)
            else:
                pause = max(pause, _seconds_asked(response.headers.get("retry-after", "")))
                if response.status_code not in _RETRIED_STATUSES or is_last or pause > _LONGEST_PAUSE_SECONDS:
                    return _Exchange(response, may_be_repeat)
                # A proxy or a store can time out after the work is done.
                may_be_repeat |= response.is_server_error
            # A little later than asked, so that refused callers do not all come back at once.
            time.sleep(pause * random.uniform(1, 1.25))
            attempt += 1


def _seconds_asked(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date else 0
