"""The OpenAPI document, from the endpoints' types."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter
from starlette.responses import Response

from rollcast_core.wire import Problem, WriteReply
from rollcast_service.api.auth import is_public
from rollcast_service.api.endpoints import Endpoint


def build_openapi(app: FastAPI, endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def content(kind: Any) -> dict[str, Any]:
        if kind is bytes:
            return {"content": {"application/x-protobuf": {"schema": {"type": "string", "format": "binary"}}}}
        if kind is Response:
            return {}
        schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(schema.pop("$defs", {}))
        return {"content": {"application/json": {"schema": schema}}}

    paths: dict[str, Any] = {}
    for endpoint in endpoints:
        handler, success = endpoint.handler, "204" if endpoint.body_type is bytes else "200"
        operation: dict[str, Any] = {
            "tags": [handler.__module__.rpartition(".")[2]],
            "operationId": handler.__name__,
            "summary": handler.__name__.replace("_", " ").title(),
            "description": handler.__doc__,
            "parameters": _parameters(endpoint),
            "security": [] if is_public(endpoint.path) else [{"key": []}, {}],
            "responses": {
                success: {"description": "Success"} | content(endpoint.reply_type),
                "default": {"description": "The cause and the remedy"} | content(Problem),
            },
        }
        if endpoint.body_type:
            operation["requestBody"] = {"required": True} | content(endpoint.body_type)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    partly = {"description": "Some points, or the whole request, were refused"} | content(WriteReply | Problem)
    paths["/observations"]["post"]["responses"]["422"] = partly
    return {
        "openapi": app.openapi_version,
        "info": {"title": app.title, "summary": app.summary, "version": app.version},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    in_query = endpoint.query_type.model_json_schema()["properties"]
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in endpoint.route.param_convertors
    ] + [
        {"name": name, "in": "query", "description": schema.pop("description", ""), "schema": schema}
        for name, schema in in_query.items()
    ]
