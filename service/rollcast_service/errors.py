"""Every failure that a caller can see, with its HTTP status. Any other `RollcastError` is a 422."""

from rollcast_core.errors import RollcastError


class NoKeyError(RollcastError):
    pass


class ForbiddenError(RollcastError):
    pass


class NotFoundError(RollcastError):
    pass


class TooLargeError(RollcastError):
    pass


class WrongMediaError(RollcastError):
    pass


class MalformedWriteError(RollcastError):
    """For remote write, whose senders know only 400."""


class UnavailableError(RollcastError):
    """Overload, or the store is away. The request is safe to repeat."""


_STATUSES: dict[type[RollcastError], int] = {
    MalformedWriteError: 400,
    NoKeyError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    TooLargeError: 413,
    WrongMediaError: 415,
    UnavailableError: 503,
}


def status_of(error: RollcastError) -> int:
    return _STATUSES.get(type(error), 422)


def headers_of(error: RollcastError) -> dict[str, str]:
    return {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status_of(error), {})


def unknown_series(series_id: str) -> NotFoundError:
    return NotFoundError(f"there is no series {series_id[:600]!r}: its first point, at POST /observations, creates it")
