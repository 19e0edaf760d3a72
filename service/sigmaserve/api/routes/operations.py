"""`GET /model`, `GET /models`, `POST /model/reload` and `GET /metrics`."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from sigmafuse.core.errors import SigmafuseError
from sigmaserve.runtime.registry import select_predictor
from sigmaserve.runtime.responses import build_model_response
from sigmaserve.runtime.service import Service
from sigmaserve.schemas import ModelListResponse, ModelResponse


def add_operation_routes(router: APIRouter, service: Service) -> None:
    """Each `name` determines an OpenAPI `operationId`, on which generated clients depend."""

    @router.get("/model", name="model")
    async def get_model() -> ModelResponse:
        """Describe the default model, with the back end and the device that are in use."""
        return build_model_response(select_predictor(service.models.get_predictors()))

    @router.get("/models", name="models")
    async def list_models() -> ModelListResponse:
        """Describe every served model. A request selects one by its name in the field `model`."""
        predictors = service.models.get_predictors().values()
        return ModelListResponse(models=list(map(build_model_response, predictors)))

    @router.post("/model/reload", name="reload")
    async def reload_model() -> ModelResponse:
        """Load and verify the bundles at the served paths, then replace the current models."""
        try:
            await service.reload_model()
        except SigmafuseError as error:
            detail = f"The reload failed, and the current model stays in service: {error}"
            raise HTTPException(409, detail) from error
        return await get_model()

    @router.get("/metrics", name="scrape", response_class=PlainTextResponse)
    async def scrape_metrics() -> Response:
        return Response(await service.scrape_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
