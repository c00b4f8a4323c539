"""Models, health and metrics."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from starlette.responses import Response

from rollcast_core.file_options import FileOptions
from rollcast_service.api.endpoints import Request, endpoint
from rollcast_service.api.parameters import Query
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.errors import UnavailableError


class ModelInputs(BaseModel):
    targets: list[str]
    """The first is sent as `value`, the others among the features."""
    features: list[str]
    known: list[str]


class ModelInfo(BaseModel):
    name: str
    version: str
    network: str
    device: str
    precision: str | None
    step: str | None
    """None for a model that follows each series' own step."""
    horizon: int | None
    context: int | None
    timezone: str
    inputs: ModelInputs
    classes: list[str]
    file_options: FileOptions | None
    """How its training file was read."""


class Models(BaseModel):
    models: list[ModelInfo]
    routes: dict[str, str]
    """Patterns of series ids, tried in order. A series that matches none gets the built-in model."""
    route_options: dict[str, dict[str, str | float]]
    """The settings of the routes that have some."""
    options: dict[str, str | float]
    """Those of `rollcast serve`, for the models that have no step of their own."""
    refused: dict[str, str]
    """What is on disk and not in service, with the reason."""
    timezone: str
    buffer: int


@endpoint("GET", "/models")
async def get_models(request: Request[Query]) -> Models:
    """The loaded models, with the device and precision really in use."""
    service, models = request.service, request.service.registry.models
    route_options = {pattern: route.options.model_dump(exclude_none=True) for pattern, route in models.routes.items()}
    return Models(
        models=[_describe(model) for model in models.by_name.values() if model.bundle or models.uses(model)],
        routes={pattern: route.model for pattern, route in models.routes.items()},
        route_options={pattern: options for pattern, options in route_options.items() if options},
        options=service.settings.series_options.model_dump(exclude_none=True),
        refused=service.registry.refused,
        timezone=models.zone,
        buffer=service.writer.capacity,
    )


@endpoint("GET", "/healthz")
async def get_health(request: Request[Query]) -> dict[str, str]:
    """Whether the process answers. Needs no key."""
    return {"status": "ok"}


@endpoint("GET", "/readyz")
async def get_readiness(request: Request[Query]) -> dict[str, str]:
    """Whether the models are loaded and the store can be read. Needs no key."""
    try:
        await request.service.store.check_readable()
    except UnavailableError:  # whose message names the store, to a caller who has shown no key
        raise UnavailableError("the store cannot be read: the service's log has the cause") from None
    return {"status": "ready"}


@endpoint("GET", "/metrics")
async def get_metrics(request: Request[Query]) -> Response:
    """Prometheus metrics, summed over the workers."""
    return Response(request.service.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _describe(model: ServedModel) -> ModelInfo:
    manifest = model.bundle.manifest if model.bundle else None
    covariates = manifest.spec.covariates if manifest else ()
    return ModelInfo(
        name=model.name,
        version=model.version,
        network=manifest.network if manifest else model.name,
        device=model.device,
        precision=model.precision,
        step=model.step.iso if model.step else None,
        horizon=model.horizon,
        context=manifest.spec.context if manifest else None,
        timezone=model.zone,
        inputs=ModelInputs(
            targets=list(model.targets),
            features=[column.name for column in covariates if not column.known_ahead],
            known=[column.name for column in covariates if column.known_ahead],
        ),
        classes=list(model.spec.classes) if model.spec else [],
        file_options=manifest.file_options if manifest and model.spec else None,
    )
