"""Lean routes: plain functions of bytes, for the requests where FastAPI's own work would be most of the cost."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from service.access import Headers, Right
from service.state import Service


class Call(NamedTuple):
    series_id: str
    """From the path, where it has one."""
    query: bytes
    headers: Headers
    body: bytes


Reply: TypeAlias = tuple[int, bytes]
"""A status and a JSON body."""


@dataclass(frozen=True)
class LeanRoute:
    method: str
    path: str
    """May end in `{series_id}`."""
    right: Right
    handle: Callable[[Service, Call], Awaitable[Reply]]
    body_type: Any = None
    reply_type: Any = None
    parameters: dict[str, str] = field(default_factory=dict)
    """With the types, for the API reference: each query parameter's meaning."""
