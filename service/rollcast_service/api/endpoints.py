"""Turns a typed handler into a plain ASGI endpoint. FastAPI's own routes cost more than a ready forecast does."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, get_args, get_type_hints

from pydantic_core import to_json
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from rollcast_service.api.parameters import QueryT, parse_query
from rollcast_service.service import Service


class _AnyText(PathConvertor):
    """Starlette's own `path` stops at a line break, and would take the id `a\\n` for `a`."""

    regex = r"(?s:.*)"


register_url_convertor("text", _AnyText())


@dataclass(slots=True)
class Request(Generic[QueryT]):
    service: Service
    query: QueryT
    path_params: dict[str, str]
    headers: dict[bytes, bytes]
    body: bytes


Handler = Callable[[Request[Any]], Awaitable[object]]
"""Returns JSON as bytes, an object to encode as JSON, or a `Response` for any other type or status."""


class Endpoint:
    """A handler with its method and path. Its annotations give the query's type and the reply's."""

    def __init__(self, method: str, path: str, handler: Handler, body_type: Any, reply_type: Any) -> None:
        hints = get_type_hints(handler)
        self.method, self.path, self.handler, self.body_type = method, path, handler, body_type
        [self.query_type], self.reply_type = get_args(hints["request"]), reply_type or hints["return"]
        self.route = Route(path.replace("}", ":text}"), self, methods=[method])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, query = scope["state"], parse_query(self.query_type, scope["query_string"])
        request = Request(state["service"], query, scope["path_params"], state["headers"], state.get("body", b""))
        reply = await self.handler(request)
        if isinstance(reply, Response):
            state["status"] = reply.status_code
            return await reply(scope, receive, send)
        body = reply if isinstance(reply, bytes) else to_json(reply, inf_nan_mode="null")
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": body})


def endpoint(method: str, path: str, body: Any = None, reply: Any = None) -> Callable[[Handler], Endpoint]:
    """A decorator. `body` and `reply` are types for the API reference, where the annotations do not give them."""
    return lambda handler: Endpoint(method, path, handler, body, reply)
