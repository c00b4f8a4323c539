"""The OpenAPI document: FastAPI's own, with the lean routes and the error replies added."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from rollcast_core.wire import Problem, WriteReply
from rollcast_service.api.lean import LeanRoute

_JSON = "application/json"


def build_reference(app: FastAPI, routes: Sequence[LeanRoute]) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    components = document.setdefault("components", {})
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}, {}]

    def content(kind: Any) -> dict[str, Any]:
        if kind is bytes:
            return {"content": {"application/x-protobuf": {"schema": {"type": "string", "format": "binary"}}}}
        schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        components["schemas"].update(schema.pop("$defs", {}))
        return {"content": {_JSON: {"schema": schema}}}

    lean: dict[str, Any] = {}
    for route in routes:
        parameters: list[dict[str, Any]] = [
            {"name": name, "in": "query", "description": meaning, "schema": {"type": "string"}}
            for name, meaning in route.parameters.items()
        ]
        if route.path.endswith("{series_id}"):
            parameters.insert(0, {"name": "series_id", "in": "path", "required": True, "schema": {"type": "string"}})
        success = {"200": content(route.reply_type)} if route.reply_type else {"204": {}}
        operation: dict[str, Any] = {
            "tags": ["forecasts"],
            "operationId": route.handle.__name__,
            "summary": route.handle.__name__.replace("_", " ").title(),
            "description": route.handle.__doc__,
            "parameters": parameters,
            "responses": {status: {"description": "Success", **reply} for status, reply in success.items()},
        }
        if route.body_type:
            operation["requestBody"] = {"required": True, **content(route.body_type)}
        lean.setdefault(route.path, {})[route.method.lower()] = operation

    document["paths"] = lean | document["paths"]
    problem = {"description": "The cause and the remedy", **content(Problem)}
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = problem
    for probe in ("/healthz", "/readyz"):
        document["paths"][probe]["get"]["security"] = []
    partly = {"description": "Some points, or the whole request, were refused", **content(WriteReply | Problem)}
    lean["/observations"]["post"]["responses"]["422"] = partly
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    return document
