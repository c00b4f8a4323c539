"""Who may make a request."""

import hmac
from functools import lru_cache
from urllib.parse import urlsplit

from rollcast_service.errors import ForbiddenError, UnauthorizedError
from rollcast_service.settings import Settings, is_loopback

_PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_OTHER_SITES = (b"cross-site", b"same-site")
_NO_OTHER_SITES = "with no key this service answers no other site's pages: set ROLLCAST_API_KEY"


def is_public(path: str) -> bool:
    """Whether the path holds no data, and so needs no key."""
    return path in _PUBLIC_PATHS or path.startswith("/static/")


class Auth:
    def __init__(self, settings: Settings) -> None:
        self._is_open = not settings.has_key
        self._write_key, self._read_key = (
            key.get_secret_value().encode() if key else None for key in (settings.api_key, settings.read_key)
        )

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        """Raises unless the caller may make this request."""
        if is_public(path):
            return
        if self._is_open:
            _require_local(headers.get(b"host", b"localhost"), headers.get(b"origin"))
            # An <img> or <script> tag sends no Origin. A link that the user follows shows nothing to its site.
            if headers.get(b"sec-fetch-site") in _OTHER_SITES and headers.get(b"sec-fetch-dest") != b"document":
                raise ForbiddenError(_NO_OTHER_SITES)
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        key = key.strip() if scheme.lower() == b"bearer" else b""
        if self._write_key and hmac.compare_digest(key, self._write_key):
            return
        if not (self._read_key and hmac.compare_digest(key, self._read_key)):
            raise UnauthorizedError("this service needs a valid key: send it as `Authorization: Bearer KEY`")
        if method not in ("GET", "HEAD") and path != "/forecast":  # where a POST only reads
            raise ForbiddenError("this key may only read: writing takes the service's ROLLCAST_API_KEY")


@lru_cache(maxsize=64)
def _require_local(host: bytes, origin: bytes | None) -> None:
    """With no key, keeps out pages from other sites, also those whose name has been pointed at this machine."""
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
    except ValueError:
        name = ""
    if not is_loopback(name):
        raise ForbiddenError("with no key this service answers only as localhost: set ROLLCAST_API_KEY")
    if origin is not None and origin.partition(b"://")[2] != host:
        raise ForbiddenError(_NO_OTHER_SITES)
