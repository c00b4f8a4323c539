"""Listing, reading and forgetting series."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel

from rollcast_core.arrays import Floats
from rollcast_core.table import LARGEST_NUMBER, NO_POINTS, POINT, Points, category_code
from rollcast_service.api.routes.dependencies import Running
from rollcast_service.api.serialisation import to_json
from rollcast_service.errors import unknown_series
from rollcast_service.stores.contract import VALUE, Stored

router = APIRouter(tags=["series"])


async def _named_series(
    series_id: str,
    in_query: Annotated[str, Query(alias="id", description="In place of the path's, which is then empty.")] = "",
) -> str:
    """A browser resolves `.` and `..` in a path, however they are escaped."""
    return series_id or in_query


NamedSeries = Annotated[str, Depends(_named_series)]


class SeriesPage(BaseModel):
    series: list[str]
    next: str | None
    """Pass it as `after` for the next page."""
    total: int
    """In the store, whatever the prefix."""


class Buffer(BaseModel):
    series_id: str
    timezone: str
    observations: dict[str, list[float | str | None]]


@router.get("/series")
async def list_series(
    service: Running, prefix: str = "", after: str = "", limit: Annotated[int, Query(ge=1, le=10_000)] = 100
) -> SeriesPage:
    """Ids in order, a page at a time."""
    ids = await service.store.list_series(prefix, after, limit + 1)
    cursor = ids[limit - 1] if len(ids) > limit else None
    return SeriesPage(series=ids[:limit], next=cursor, total=await service.store.count_series())


@router.get("/observations/{series_id:text}", response_model=Buffer)
async def get_observations(service: Running, series_id: NamedSeries) -> Response:
    """The buffer, oldest first, with a column for each feature."""
    [stored] = await service.store.read([series_id], [VALUE])
    while stored and stored.catalog.keys() - stored.columns.keys():
        [stored] = await service.store.read([series_id], [VALUE, *stored.catalog])
    if stored is None:
        raise unknown_series(series_id)
    table = _table(stored, service.writer.capacity)
    reply = {"series_id": series_id, "timezone": service.registry.lineup.route(series_id).zone, "observations": table}
    return Response(to_json(reply), media_type="application/json")


@router.delete("/observations/{series_id:text}")
async def delete_observations(service: Running, series_id: NamedSeries) -> dict[str, str]:
    """Forgets the series, with its forecast and its scores."""
    if not await service.writer.delete(series_id):
        raise unknown_series(series_id)
    return {"deleted": series_id}


def _table(stored: Stored, capacity: int) -> dict[str, Any]:
    columns = {name: np.frombuffer(points, POINT) for name, points in stored.columns.items()}
    values = columns.pop(VALUE, NO_POINTS)
    columns = {name: _without_spare(points, values, capacity) for name, points in sorted(columns.items())}
    times = np.unique(np.concatenate([points["time"] for points in (values, *columns.values())]))

    def aligned(points: Points) -> Floats:
        cells = np.full(len(times), np.nan)  # JSON null
        cells[times.searchsorted(points["time"])] = points["value"]
        return cells

    table: dict[str, Any] = {"timestamp": times.astype("datetime64[us]"), "value": aligned(values)}
    for name, points in columns.items():
        texts = {category_code(text): text for text in stored.catalog[name].values()}
        cells = [texts[cell] if cell > LARGEST_NUMBER else cell for cell in aligned(points).tolist()]
        table[f"features.{name}" if name in ("timestamp", "value") else name] = cells
    return table


def _without_spare(feature: Points, values: Points, capacity: int) -> Points:
    """A feature's room for points ahead fills with old ones while it is not needed. Those are past the buffer."""
    if len(values) >= capacity:
        return feature[feature["time"].searchsorted(values["time"][0]) :]
    return feature if len(values) else feature[-capacity:]
