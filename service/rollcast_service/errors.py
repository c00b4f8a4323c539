"""The failures that a caller can see, with their HTTP statuses. Any other `RollcastError` is a 422."""

from rollcast_core.errors import RollcastError


class StatusError(RollcastError):
    status: int


class MalformedWriteError(StatusError):
    status = 400  # the only client error that remote write's senders know


class UnauthorizedError(StatusError):
    status = 401


class ForbiddenError(StatusError):
    status = 403


class NotFoundError(StatusError):
    status = 404


class TooLargeError(StatusError):
    status = 413


class MediaTypeError(StatusError):
    status = 415


class UnavailableError(StatusError):
    status = 503  # overload, or the store is away: the request is safe to repeat


def unknown_series(series_id: str) -> NotFoundError:
    return NotFoundError(f"there is no series {series_id[:600]!r}: its first point, at POST /observations, creates it")
