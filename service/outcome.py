"""What becomes of a request to a lean route."""

from collections.abc import Awaitable
from typing import TypeAlias

Reply: TypeAlias = tuple[int, bytes]
"""A status and a JSON body."""

Outcome: TypeAlias = "Reply | BaseException | Awaitable[Outcome]"
"""A route that hands back a future, and is no coroutine, spares its request a task."""
