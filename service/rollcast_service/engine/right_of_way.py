"""Requests go before the sweep, but not for ever."""

import asyncio
import contextlib

_LONGEST_YIELD_SECONDS = 0.05
# While requests keep coming, the sweep leaves the core idle in between, so that the store need not queue for one.
_PAUSE_SECONDS = 0.01


class RightOfWay:
    """A request needs many turns of the event loop, and each batch of the sweep would lengthen one of them."""

    def __init__(self) -> None:
        self._requests, self._has_company = 0, False
        self._is_clear = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()

    def __enter__(self) -> None:
        self._requests, self._has_company = self._requests + 1, True
        self._is_clear.clear()

    def __exit__(self, *_: object) -> None:
        self._requests -= 1
        if not self._requests:
            self._is_clear.set()

    async def give_way(self) -> None:
        """Returns between two batches of requests, to one caller at a time."""
        async with self._one_at_a_time:
            has_company, self._has_company = self._has_company, False
            await asyncio.sleep(_PAUSE_SECONDS * has_company)
            if self._requests:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._is_clear.wait(), _LONGEST_YIELD_SECONDS)
