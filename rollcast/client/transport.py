"""Requests to the service, with timeouts and retries. Every call of the API is safe to repeat."""

import random
import time
from typing import Any

import httpx
import orjson

from rollcast.client.results import ServiceError

_RETRIED_STATUSES = (429, 502, 503, 504)
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 60.0


class Transport:
    def __init__(self, url: str, api_key: str | None, timeout: float, retries: int) -> None:
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        )
        try:
            self._http = httpx.Client(
                base_url=url if "://" in url else f"http://{url}", headers=headers, timeout=timeout
            )
        except httpx.InvalidURL as error:
            raise ServiceError(f"cannot read the URL ({error}): write it like http://127.0.0.1:8000", None) from None
        self._retries = retries

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: bytes | None = None, **query: Any) -> Any:
        """The JSON reply. One that lists rejected points is not an error here."""
        response = self._send(method, path, body, {name: value for name, value in query.items() if value is not None})
        try:
            reply = orjson.loads(response.content)
        except orjson.JSONDecodeError:
            raise ServiceError(
                f"{self._address} answered {response.status_code} and no JSON: is it a Rollcast service?",
                response.status_code,
            ) from None
        if response.is_success or "rejected" in reply:
            return reply
        raise ServiceError(str(reply.get("detail", reply)), response.status_code)

    @property
    def _address(self) -> str:
        return str(self._http.base_url.copy_with(userinfo=b""))

    def _send(self, method: str, path: str, body: bytes | None, query: dict[str, Any]) -> httpx.Response:
        attempt = 0
        while True:
            pause = _FIRST_PAUSE_SECONDS * 2**attempt
            try:
                response = self._http.request(method, path, content=body, params=query)
            except httpx.TransportError as error:
                if attempt == self._retries:
                    cause = "the request is malformed" if isinstance(error, httpx.LocalProtocolError) else error
                    raise ServiceError(
                        f"no answer from {self._address} ({cause}): check the URL, and that `rollcast serve` runs", None
                    ) from None
            else:
                if response.status_code not in _RETRIED_STATUSES or attempt == self._retries:
                    return response
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    pause = max(pause, int(asked))
            # A little later than asked, so that refused callers do not all come back at once.
            time.sleep(min(pause * random.uniform(1, 1.25), _LONGEST_PAUSE_SECONDS))
            attempt += 1
