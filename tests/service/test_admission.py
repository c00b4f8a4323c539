import asyncio

import pytest

from rollcast_core.errors import RollcastError
from rollcast_service.api import admission
from rollcast_service.api.admission import Admission
from rollcast_service.errors import UnavailableError


async def upload_nothing(limits):
    slot = limits.admit(is_exempt=False)
    try:
        await limits.read_body(slot, asyncio.Event().wait, 100)
    finally:
        limits.release(slot)


def test_the_time_limit_of_an_upload_runs_from_its_head(monkeypatch):
    monkeypatch.setattr(admission, "_UPLOAD_SECONDS", 0)
    with pytest.raises(RollcastError, match="to arrive"):
        asyncio.run(asyncio.wait_for(upload_nothing(Admission(1)), 60))


def test_a_stalled_upload_gives_its_slot_to_a_new_request_and_a_fresh_one_does_not(monkeypatch):
    async def scenario():
        limits = Admission(1)
        upload = asyncio.create_task(upload_nothing(limits))
        await asyncio.sleep(0)
        monkeypatch.setattr(admission, "_STALL_SECONDS", 3600)
        with pytest.raises(UnavailableError, match="overloaded"):
            limits.admit(is_exempt=False)
        monkeypatch.setattr(admission, "_STALL_SECONDS", 0)
        limits.admit(is_exempt=False)
        with pytest.raises(UnavailableError, match="stalled"):
            await upload
        assert limits.requests == 1

    asyncio.run(scenario())


def test_refusals_are_spaced_out(monkeypatch):
    waits = []

    async def note(seconds):
        waits.append(max(seconds, 0))

    async def scenario():
        limits = Admission(1)
        for _ in range(10_000):
            await limits.pace_refusal()

    monkeypatch.setattr(admission, "monotonic", lambda: 100.0)
    monkeypatch.setattr(asyncio, "sleep", note)
    asyncio.run(scenario())
    assert (waits[0], waits[500], max(waits)) == pytest.approx((0, 1, 10))
