"""The error that Rollcast raises for anything that the user can mend."""

from collections.abc import Iterable, Mapping
from typing import Any


class RollcastError(Exception):
    """A problem that the user can mend. The message gives the cause and the remedy.

    The client's `ServiceError` and `RejectedPointsError` are subclasses, so catching this catches both.
    """


def describe(errors: Iterable[Mapping[str, Any]]) -> str:
    """Returns pydantic's errors as one line. The values are left out, since they may be secrets."""
    return "; ".join(": ".join(filter(None, (".".join(map(str, error["loc"])), error["msg"]))) for error in errors)
