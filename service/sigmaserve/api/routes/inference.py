"""`POST /predict` and `POST /explain`."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, Request, Response

from sigmaserve.api.body.request import build_openapi_body, read_request
from sigmaserve.api.middleware.access_log import MODALITIES_KEY
from sigmaserve.runtime.registry import select_predictor
from sigmaserve.runtime.responses import ResponseBuilder
from sigmaserve.runtime.service import Service
from sigmaserve.schemas import ExplainResponse, PredictResponse


def add_inference_routes(router: APIRouter, service: Service) -> None:
    pipeline, limits = service.pipeline, service.settings.limits

    @asynccontextmanager
    async def run_inference(http_request: Request) -> AsyncIterator[ResponseBuilder]:
        """A request uses one model from its first stage to its last, even across a reload."""
        request = await read_request(http_request, limits)
        http_request.scope[MODALITIES_KEY] = "+".join(request.inputs) or "none"
        with service.models.lease_predictors() as predictors:
            yield await pipeline.run_request(select_predictor(predictors, request.model), request)

    @router.post("/predict", openapi_extra=build_openapi_body(), response_model=PredictResponse)
    async def predict(http_request: Request) -> Response:
        """Return a prediction for every subset of the modalities sent, and each token's sigma."""
        async with run_inference(http_request) as builder:
            return Response(
                builder.build_predict_response().model_dump_json(), media_type="application/json"
            )

    @router.post(
        "/explain",
        openapi_extra=build_openapi_body(),
        response_model=ExplainResponse,
        responses={200: {"content": {"image/png": {}}}},
    )
    async def explain(http_request: Request) -> ExplainResponse | Response:
        """Return the response of `/predict` with attributions, heatmaps and contributions.

        With `Accept: image/png`, return one image that combines the heatmaps.
        """
        accept = http_request.headers.get("accept", "")
        async with run_inference(http_request) as builder:
            if _parse_quality(accept, "image/png") > _parse_quality(accept, "application/json"):
                png = await pipeline.render_heatmaps(builder.build_heatmap_png)
                return Response(png, media_type="image/png")
            return await pipeline.render_heatmaps(builder.build_explain_response)


def _parse_quality(accept: str, media_type: str) -> float:
    """Return the `q` value of `media_type` in an `Accept` header, or 0 if it is not listed."""
    match = re.search(rf"{media_type}\s*(?:;\s*q=([01](?:\.\d*)?))?", accept.lower())
    return float(match[1] or 1) if match else 0.0
