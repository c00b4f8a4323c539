"""The web page and the API reference. Both are static, and read everything through the API."""

from pathlib import Path

from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import FileResponse, Response

from rollcast_service.api.endpoints import Request, endpoint
from rollcast_service.api.parameters import Query
from rollcast_service.errors import NotFoundError

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in (Path(__file__).parents[2] / "static").iterdir() if path.suffix in _MEDIA_TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class PageQuery(Query, extra="ignore"):
    """Mail and chat programs add parameters of their own to a link."""


@endpoint("GET", "/")
async def get_page(request: Request[PageQuery]) -> FileResponse:
    return FileResponse(_FILES["index.html"], headers=_HEADERS, media_type="text/html")


@endpoint("GET", "/static/page/{name}")
async def get_page_file(request: Request[PageQuery]) -> FileResponse:
    if not (file := _FILES.get(request.path_params["name"])):
        raise NotFoundError("there is no such file")
    return FileResponse(file, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])


@endpoint("GET", "/docs")
async def get_reference(request: Request[PageQuery]) -> Response:
    return get_swagger_ui_html(
        openapi_url="/openapi.json",
        title="Rollcast",
        swagger_js_url="/static/docs/swagger-ui-bundle.js",
        swagger_css_url="/static/docs/swagger-ui.css",
        swagger_favicon_url="/static/docs/favicon.png",
    )
