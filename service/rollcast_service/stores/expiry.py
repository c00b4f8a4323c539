"""Deletes the series that have had no write for as long as the store's own record says."""

import asyncio
import logging
import math
import time
from itertools import compress

from rollcast_core.time.clock import SECOND
from rollcast_core.time.steps import Step
from rollcast_service.stores.contract import Store, written_at

log = logging.getLogger(__name__)

_NEVER = "never"
_RECORD, _LAST_PASS = "expire_after", "expiry_pass_at"
_SERIES_AT_A_TIME = 1000
_LEAST_SERIES_PER_SECOND = 5000
_LONGEST_PASS_SECONDS = 300
_LONGEST_REST_SECONDS = 60
_REPORT_SECONDS = 10
_IDS_TO_REPORT = 3


class Expiry:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._expire_after = _NEVER
        self._unreported: list[str] = []

    async def settle(self, expire_after: str | None, shorten: bool) -> None:
        """Records this start's wish, unless the store keeps its series for longer and `shorten` is not given."""
        wanted = expire_after or _NEVER
        self._expire_after = await self._store.settle_setting(
            _RECORD, lambda old: max(old, wanted, key=_seconds) if old and not shorten else wanted
        )
        if _seconds(self._expire_after) > _seconds(wanted):
            log.warning(
                "--expire-after %s is ignored, since the store's recorded expiry is longer (%s): add --shorten-expiry "
                "to change it for every service on this store, or --namespace to keep this one's series apart",
                wanted,
                self._expire_after,
            )

    async def run_pass(self, series_count: int) -> None:
        """Looks at every series, unless some worker of some replica has just done so or is doing it."""
        pace = max(series_count / _LONGEST_PASS_SECONDS, _LEAST_SERIES_PER_SECOND)
        age = await self._recorded_age()
        if age == math.inf or not await self._take_turn(series_count / pace + min(age / 10, _LONGEST_REST_SECONDS)):
            return
        reported = due = time.monotonic()
        try:
            async for ids in self._store.find_idle(int(time.time() - age), _SERIES_AT_A_TIME):
                if ids:
                    await self._delete(ids)
                if time.monotonic() - reported > _REPORT_SECONDS:
                    reported = time.monotonic()
                    self._report()
                due += _SERIES_AT_A_TIME / pace
                await asyncio.sleep(max(due - time.monotonic(), 0))
        finally:
            self._report()

    async def _recorded_age(self) -> float:
        """In seconds. A store that has lost the record gets it back."""
        self._expire_after = await self._store.settle_setting(_RECORD, lambda old: old or self._expire_after)
        return _seconds(self._expire_after)

    async def _take_turn(self, interval: float) -> bool:
        last, now = (await self._store.read_settings()).get(_LAST_PASS), int(time.time())
        return abs(now - int(last or 0)) > interval and await self._store.swap_setting(_LAST_PASS, last, str(now))

    async def _delete(self, ids: list[str]) -> None:
        # Since the pass began, the record may have been lengthened, and these series written to.
        oldest = time.time() - await self._recorded_age()
        found = zip(ids, await self._store.read(ids, ()), strict=True)
        idle = {key: stored for key, stored in found if stored and written_at(stored.revision) + 1 <= oldest}
        self._unreported += compress(idle, await self._store.delete_each(idle))

    def _report(self) -> None:
        if ids := self._unreported:
            examples = ", ".join(map(repr, ids[:_IDS_TO_REPORT]))
            log.info("deleted %d series with no write for %s, such as %s", len(ids), self._expire_after, examples)
            ids.clear()


def _seconds(expire_after: str) -> float:
    return math.inf if expire_after == _NEVER else Step.parse(expire_after).duration / SECOND
