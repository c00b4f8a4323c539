from typing import Annotated

from fastapi import Depends, Request
from starlette.convertors import PathConvertor, register_url_convertor

from rollcast_service.service import Service


class _AnyText(PathConvertor):
    """Starlette's own `path` stops at a line break, and would take the id `a\\n` for `a`."""

    regex = r"(?s:.*)"


register_url_convertor("text", _AnyText())


async def _service(request: Request) -> Service:
    service: Service = request.state.service
    return service


Running = Annotated[Service, Depends(_service)]
