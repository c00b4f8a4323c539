"""Writing, listing and forgetting series."""

from pydantic import BaseModel, Field
from starlette.responses import Response

from rollcast_core.wire import MAX_POINTS, Observation, WriteReply
from rollcast_service.api.endpoints import Request, endpoint
from rollcast_service.api.parameters import ForecastQuery, Query, SeriesQuery
from rollcast_service.api.routes.forecasts import forecast_options, limit_reply, list_forecasts
from rollcast_service.api.serialisation import read_json, to_json
from rollcast_service.engine.runner import DEFAULT_OPTIONS
from rollcast_service.errors import MalformedWriteError, MediaTypeError, TooLargeError, unknown_series
from rollcast_service.ingest.remote_write import read_write_request
from rollcast_service.ingest.validation import ObservationBatch


class WriteQuery(ForecastQuery):
    forecast: bool = False
    """With `true`, the reply holds a forecast of each series written."""


class ListQuery(Query):
    prefix: str = ""
    after: str = ""
    """The last page's `next`."""
    limit: int = Field(100, ge=1, le=10_000)


class SeriesPage(BaseModel):
    series: list[str]
    next: str | None
    """Pass it as `after` for the next page."""
    total: int
    """In the store, whatever the prefix."""


@endpoint("POST", "/observations", body=Observation | list[Observation], reply=WriteReply)
async def post_observations(request: Request[WriteQuery]) -> bytes | Response:
    """Stores one observation or an array of them. If some are bad the others are still stored, and the reply is 422."""
    service, wants_forecast, options = request.service, request.query.forecast, forecast_options(request)
    content = read_json(request.body, request.headers)
    items = content if isinstance(content, list) else [content]
    if len(items) > MAX_POINTS:
        raise TooLargeError(f"a request may hold at most {MAX_POINTS} observations: split it")
    # A series that is forecast here, as the sweep would do it, need not be swept.
    batch = ObservationBatch(items, service.registry.models, not wants_forecast or options != DEFAULT_OPTIONS)
    if wants_forecast and len(items) > service.settings.batch_size:
        limit_reply(request, batch.series_ids(), options)
    if wants_forecast:
        pending = await service.scheduler.write_and_forecast(batch, options)
        reply = batch.reply() | await list_forecasts(request, pending, on_refusal=" (the points are stored)")
    else:
        await service.scheduler.write(batch)
        reply = batch.reply()
    return Response(to_json(reply), 422, media_type="application/json") if reply["rejected"] else to_json(reply)


@endpoint("POST", "/api/v1/write", body=bytes)
async def post_remote_write(request: Request[Query]) -> Response:
    """Prometheus remote write 1.0. A series' id is its name and sorted labels, such as `up{job="node"}`."""
    service, content_type = request.service, request.headers.get(b"content-type", b"")
    if not content_type.startswith(b"application/x-protobuf") or b"write.v2" in content_type:
        raise MediaTypeError("send remote write 1.0: a prometheus.WriteRequest, as application/x-protobuf")
    observations, problems, unread_samples = read_write_request(request.body)
    service.metrics.rejected("invalid").inc(unread_samples)
    batch = ObservationBatch(observations, service.registry.models)
    await service.scheduler.write(batch)
    reply = batch.reply()
    problems += (f"{observations[one['index']]['series_id'][:200]}: {one['reason']}" for one in reply["rejected"][:1])
    if problems:
        stored = reply["accepted"]
        raise MalformedWriteError(f"{stored} samples were stored and the others rejected, as in {problems[0]}")
    return Response(status_code=204)


@endpoint("DELETE", "/observations/{series_id}")
async def delete_observations(request: Request[SeriesQuery]) -> dict[str, str]:
    """Forgets the series, with its history, its forecast and its scores."""
    series_id = request.path_params["series_id"] or request.query.id
    if not await request.service.writer.delete(series_id):
        raise unknown_series(series_id)
    return {"deleted": series_id}


@endpoint("GET", "/series")
async def list_series(request: Request[ListQuery]) -> SeriesPage:
    """Ids in order, a page at a time."""
    store, query, limit = request.service.store, request.query, request.query.limit
    ids = await store.list_series(query.prefix, query.after, limit + 1)
    cursor = ids[limit - 1] if len(ids) > limit else None
    return SeriesPage(series=ids[:limit], next=cursor, total=await store.count_series())
