"""Assembles the FastAPI application from the routes and the middleware."""

import asyncio
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Security
from fastapi.middleware.cors import CORSMiddleware
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from sigmaserve.api.body.decompression import DecompressionMiddleware
from sigmaserve.api.body.limits import get_max_body_bytes
from sigmaserve.api.middleware.access_log import AccessLogMiddleware
from sigmaserve.api.middleware.admission import AdmissionMiddleware
from sigmaserve.api.middleware.auth import ApiKeyMiddleware
from sigmaserve.api.middleware.deadline import DeadlineMiddleware
from sigmaserve.api.middleware.header_limit import HeaderLimitMiddleware
from sigmaserve.api.middleware.origins import OriginCheckMiddleware
from sigmaserve.api.middleware.root_path import RootPathMiddleware
from sigmaserve.api.paths import INFERENCE_ROUTES, PUBLIC_ROUTES
from sigmaserve.api.problems import OPENAPI_ERROR_RESPONSES, add_exception_handlers
from sigmaserve.api.routes.batch import add_batch_route
from sigmaserve.api.routes.health import add_health_routes
from sigmaserve.api.routes.inference import add_inference_routes
from sigmaserve.api.routes.open_inference import add_open_inference_routes
from sigmaserve.api.routes.operations import add_operation_routes
from sigmaserve.api.routes.pages import DOCS_STATIC_PATH, add_playground_routes
from sigmaserve.runtime.service import Service


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        background_task = asyncio.create_task(service.run_background_tasks())
        yield
        background_task.cancel()

    app = FastAPIOffline(
        title="sigmaserve",
        version=version("sigmaserve"),
        description="Send any combination of image, text, audio and video, and leave the other "
        "fields empty. [The playground](.) visualizes the responses.",
        redoc_url=None,
        static_url=DOCS_STATIC_PATH,
        lifespan=manage_lifespan,
    )
    add_exception_handlers(app)
    # This dependency only documents the key. `ApiKeyMiddleware` checks it, before admission.
    security = [Security(HTTPBearer(auto_error=False))] if service.settings.api_key else []
    protected_router = APIRouter(dependencies=security, responses=OPENAPI_ERROR_RESPONSES)
    add_inference_routes(protected_router, service)
    add_batch_route(protected_router, service)
    add_open_inference_routes(protected_router, service)
    add_operation_routes(protected_router, service)
    app.include_router(protected_router)
    add_health_routes(app, service)
    add_playground_routes(app)
    paths = {route.path for route in protected_router.routes if isinstance(route, APIRoute)}
    _add_middleware(app, service, PUBLIC_ROUTES | INFERENCE_ROUTES | paths)
    return app


def _add_middleware(app: FastAPI, service: Service, route_names: Container[str]) -> None:
    """A request passes through the middleware in reverse order, from the last one added."""
    settings, metrics = service.settings, service.metrics
    app.add_middleware(DeadlineMiddleware, settings=settings, metrics=metrics)
    max_body_bytes = get_max_body_bytes(settings.limits)
    app.add_middleware(
        AdmissionMiddleware, admission=service.admission, max_body_bytes=max_body_bytes
    )
    app.add_middleware(DecompressionMiddleware, max_body_bytes=max_body_bytes)
    if settings.api_key:
        app.add_middleware(ApiKeyMiddleware, api_key=settings.api_key, metrics=metrics)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "POST"),
            allow_headers=("Authorization", "Content-Encoding", "X-Request-ID"),
            expose_headers=("Retry-After", "X-Request-ID"),
        )
    app.add_middleware(OriginCheckMiddleware, settings=settings, metrics=metrics)
    app.add_middleware(HeaderLimitMiddleware)
    app.add_middleware(
        AccessLogMiddleware,
        route_names=route_names,
        metrics=metrics,
        on_failure=service.watchdog.request_self_test,
    )
    if settings.root_path:
        app.add_middleware(RootPathMiddleware, root_path=settings.root_path)
