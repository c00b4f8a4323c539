"""Reading a request's body and sending a response, over ASGI."""

import asyncio

from starlette.types import Receive, Send

from rollcast_core.errors import RollcastError
from rollcast_core.wire import MAX_BODY_BYTES
from rollcast_service.api.outcome import Response
from rollcast_service.errors import TooLargeError

_UPLOAD_SECONDS = 60


async def read_body(receive: Receive) -> bytes:
    message = await receive()
    body: bytes = message.get("body", b"")
    if message.get("more_body"):
        whole = bytearray(body)
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                while message.get("more_body") and len(whole) <= MAX_BODY_BYTES:
                    message = await receive()
                    whole += message.get("body", b"")
        except TimeoutError:
            raise RollcastError(f"the body took over {_UPLOAD_SECONDS} s to arrive: send smaller ones") from None
        body = bytes(whole)
    if len(body) > MAX_BODY_BYTES:
        raise too_large()
    if message["type"] == "http.disconnect":
        raise RollcastError("the caller hung up before the end of the body")
    return body


async def send_response(send: Send, response: Response) -> None:
    status, headers, body = response
    length = [(b"content-length", b"%d" % len(body))] if body else []
    await send({"type": "http.response.start", "status": status, "headers": [*headers, *length]})
    await send({"type": "http.response.body", "body": body})


def too_large() -> TooLargeError:
    return TooLargeError(f"a body may hold at most {MAX_BODY_BYTES // 2**20} MiB: split the request")
