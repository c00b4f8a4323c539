"""Bounds the requests in progress and their bodies, so that no caller can keep the others out."""

import asyncio
from dataclasses import dataclass
from time import monotonic

from starlette.types import Receive

from rollcast_core.errors import RollcastError
from rollcast_core.wire import MAX_BODY_BYTES
from rollcast_service.errors import TooLargeError, UnavailableError

_MAX_BYTES_IN_PROGRESS = 2 * MAX_BODY_BYTES
_UPLOAD_SECONDS = 60
_SMALL_BODY_BYTES = 2**16
_STALL_SECONDS = 2
"""An upload is stalled if so long has not brought another small body's worth."""
_REFUSALS_PER_SECOND = 500
_LONGEST_REFUSAL_SECONDS = 10
_OVERLOADED = "the service is overloaded: try again shortly, or add workers or replicas"


@dataclass(slots=True, eq=False)
class Slot:
    """What one admitted request holds."""

    reserved_bytes: int = 0
    uploader: asyncio.Task[object] | None = None
    upload_deadline: float = 0


class Admission:
    def __init__(self, max_requests: int) -> None:
        self._max_requests = max_requests
        self.requests = self._bytes = 0
        self._uploads: dict[Slot, float] = {}
        """When each unfinished upload last made progress, the earliest first."""
        self._next_refusal = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def admit(self, is_exempt: bool) -> Slot:
        """Every slot must be given back with `release`."""
        if self.requests >= self._max_requests and not is_exempt and not self._drop_stalled_upload():
            raise UnavailableError(_OVERLOADED)
        self.requests += 1
        return Slot()

    def release(self, slot: Slot) -> None:
        self.requests -= 1
        self._bytes -= slot.reserved_bytes

    async def pace_refusal(self) -> None:
        """Callers who retry at once would otherwise take all of the time that the admitted ones need."""
        now = monotonic()
        wait = min(self._next_refusal - now, _LONGEST_REFUSAL_SECONDS)
        self._next_refusal = now + max(wait, 0) + 1 / _REFUSALS_PER_SECOND
        await asyncio.sleep(wait)

    async def read_body(self, slot: Slot, receive: Receive, announced_bytes: int) -> bytes:
        """A body takes room only once a good part of it has come, so a small one is never refused for room."""
        body, has_more, progress, now = bytearray(), True, 0, monotonic()
        slot.uploader, slot.upload_deadline, self._uploads[slot] = asyncio.current_task(), now + _UPLOAD_SECONDS, now
        self._timer = self._timer or asyncio.get_running_loop().call_later(1, self._drop_late_uploads)
        try:
            while (size := max(announced_bytes, len(body))) <= MAX_BODY_BYTES:
                if len(body) > progress + _SMALL_BODY_BYTES:
                    progress = len(body)
                    self._reserve(slot, size)
                if not has_more:
                    return bytes(body)
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise RollcastError("the caller hung up before the end of the body")
                body += message["body"]
                has_more = message["more_body"]
        except asyncio.CancelledError:
            if slot in self._uploads:  # so it was not dropped here
                raise
            if monotonic() < slot.upload_deadline:
                raise UnavailableError("the body stalled while other requests needed its room: send it again") from None
            raise RollcastError(f"the body took over {_UPLOAD_SECONDS} s to arrive: send smaller ones") from None
        finally:
            self._uploads.pop(slot, None)
            body.clear()  # or an error's traceback would keep it
        raise TooLargeError(f"a body may hold at most {MAX_BODY_BYTES // 2**20} MiB: split the request")

    def _reserve(self, slot: Slot, size: int) -> None:
        self._uploads.pop(slot, None)
        self._uploads[slot] = monotonic()
        while self._bytes - slot.reserved_bytes + size > _MAX_BYTES_IN_PROGRESS:
            if not self._drop_stalled_upload():
                raise UnavailableError(_OVERLOADED)
        self._bytes += size - slot.reserved_bytes
        slot.reserved_bytes = size

    def _drop_stalled_upload(self) -> bool:
        """Ends the upload that has been stalled for longest. False if none is stalled."""
        slot = next(iter(self._uploads), None)
        if slot is None or monotonic() - self._uploads[slot] < _STALL_SECONDS:
            return False
        self._drop(slot)
        return True

    def _drop_late_uploads(self) -> None:
        """One timer serves all, as a timer for each would take a twentieth of a small request's time."""
        for slot in [slot for slot in self._uploads if slot.upload_deadline < monotonic()]:
            self._drop(slot)
        self._timer = asyncio.get_running_loop().call_later(1, self._drop_late_uploads)

    def _drop(self, slot: Slot) -> None:
        del self._uploads[slot]
        self._bytes, slot.reserved_bytes = self._bytes - slot.reserved_bytes, 0
        if slot.uploader:
            slot.uploader.cancel()
