"""`GET /health/live` and `GET /health/ready`."""

from fastapi import FastAPI, HTTPException

from sigmaserve.api.problems import OPENAPI_ERROR_RESPONSES
from sigmaserve.runtime.service import Service
from sigmaserve.schemas import Health


def add_health_routes(app: FastAPI, service: Service) -> None:
    """Each `name` determines an OpenAPI `operationId`, on which generated clients depend."""

    @app.get("/v2/health/live", include_in_schema=False)
    @app.get("/health/live", name="live")
    async def check_liveness() -> Health:
        return Health(status="live")

    @app.get("/v2/health/ready", include_in_schema=False)
    @app.get("/health/ready", name="ready", responses=OPENAPI_ERROR_RESPONSES)
    async def check_readiness() -> Health:
        """Return 503 while the server is stopping or unhealthy.

        The port opens only after the model has passed its self-test on its device.
        """
        if service.admission.is_closed:
            raise HTTPException(503, service.watchdog.fatal_error or "the server is stopping")
        return Health(status="ready")
