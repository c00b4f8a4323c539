from collections.abc import Iterable, Mapping
from typing import Any


class RollcastError(Exception):
    """Something the user can mend. The message gives the cause and the remedy."""


def describe(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one line. It leaves the values out: they may be secrets."""
    return "; ".join(": ".join(filter(None, (".".join(map(str, error["loc"])), error["msg"]))) for error in errors)
