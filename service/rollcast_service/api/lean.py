"""Lean routes: plain functions of bytes, for the requests where FastAPI's own work would be most of the cost."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from rollcast_service.api.auth import Headers, Right
from rollcast_service.api.outcome import Outcome
from rollcast_service.service import Service


@dataclass(slots=True)
class Call:
    series_id: str
    """From the path, where it has one."""
    query: bytes
    headers: Headers
    body: bytes


@dataclass(frozen=True)
class LeanRoute:
    method: str
    path: str
    """May end in `{series_id}`."""
    right: Right
    handle: Callable[[Service, Call], Awaitable[Outcome]]
    body_type: Any = None
    reply_type: Any = None
    parameters: dict[str, str] = field(default_factory=dict)
    """With the types, for the API reference: each query parameter's meaning."""
