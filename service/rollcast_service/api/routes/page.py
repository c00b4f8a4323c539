"""The web page. It is static, and reads everything through the API."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from rollcast_service.errors import NotFoundError

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in (Path(__file__).parents[2] / "static").iterdir() if path.suffix in _MEDIA_TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("/")
async def get_page() -> FileResponse:
    return await get_page_file("index.html")


@router.get("/static/page/{name}")
async def get_page_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise NotFoundError("there is no such file")
    return FileResponse(_FILES[name], headers=_HEADERS, media_type=_MEDIA_TYPES[_FILES[name].suffix])
