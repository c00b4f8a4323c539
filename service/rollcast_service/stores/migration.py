"""What the two stores' migrations from format 1 have in common."""

import logging
import os
import struct
import time

from rollcast_service.stores.contract import SCORECARD_ID_BYTES, STORE_FORMAT

log = logging.getLogger(__name__)

_OLD_ENTRY_HEAD = struct.Struct("<32xII")  # after the entry's key: the scorecard's layout and size
_REPORT_SECONDS = 5.0


def scorecard_in(old_cache_entry: bytes) -> bytes:
    """The scorecard that a cache entry of format 1 holds, as one of format 2. Empty if there is none."""
    layout, size = _OLD_ENTRY_HEAD.unpack_from(old_cache_entry) if old_cache_entry else (0, 0)
    if layout != 1 or not size:
        return b""
    old = old_cache_entry[_OLD_ENTRY_HEAD.size : _OLD_ENTRY_HEAD.size + size]
    # The sums move from the end to the start, which is the part that changes, and are followed by some new ones.
    return b"".join([os.urandom(SCORECARD_ID_BYTES), old[:80], old[-72:], bytes(48), old[80:-72]])


class Progress:
    """Tells the log how far a migration has got."""

    def __init__(self, where: str, series: int) -> None:
        self._where, self._left, self._reported = where, series, time.monotonic()
        log.info("migrating %s to format %d: %d series to move", where, STORE_FORMAT, series)

    def advance(self, series: int) -> None:
        self._left -= series
        if time.monotonic() - self._reported >= _REPORT_SECONDS:
            self._reported = time.monotonic()
            log.info("migrating %s: at most %d series are left", self._where, self._left)

    def finish(self) -> None:
        log.info("%s is now of format %d", self._where, STORE_FORMAT)
