"""The metadata and inference routes of the Open Inference Protocol, under `/v2`."""

from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple, get_args

import numpy as np
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute

from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.inference.predictor import BasePredictor
from sigmaserve.api.body.batch import check_batch_size
from sigmaserve.api.body.forms import decode_text
from sigmaserve.api.body.limits import MEDIA_FIELDS, get_max_body_bytes
from sigmaserve.api.body.request import run_parser
from sigmaserve.api.body.stream import BoundedBody
from sigmaserve.api.body.tensors import (
    DTYPE_BY_DATATYPE,
    HEADER_LENGTH_HEADER,
    InferenceHeader,
    decode_tensors,
    encode_tensors,
)
from sigmaserve.api.middleware.access_log import MODALITIES_KEY
from sigmaserve.api.routes.batch import ResponseSizeLimit
from sigmaserve.runtime.batch import run_batch
from sigmaserve.runtime.registry import Predictors
from sigmaserve.runtime.responses import ResponseBuilder
from sigmaserve.runtime.service import Service
from sigmaserve.schemas import ModalityName, PredictRequest


class _Output(NamedTuple):
    datatype: str
    is_per_label: bool
    get_row: Callable[[ResponseBuilder], Any]


def _get_probabilities(builder: ResponseBuilder) -> list[float]:
    return [builder.result.prediction.probabilities[label] for label in builder.label_set.labels]


def _get_label_mask(builder: ResponseBuilder) -> list[bool]:
    predicted_labels = set(builder.result.prediction.labels)
    return [label in predicted_labels for label in builder.label_set.labels]


_OUTPUTS = {
    "label": _Output("BYTES", False, lambda item: next(iter(item.result.prediction.probabilities))),
    "probabilities": _Output("FP32", True, _get_probabilities),
    "predicted": _Output("BOOL", True, _get_label_mask),
    "sigma": _Output("FP32", False, lambda item: item.result.prediction.sigma),
    "needs_review": _Output("BOOL", False, lambda item: item.result.prediction.needs_review),
    "response": _Output(
        "BYTES", False, lambda item: item.build_predict_response().model_dump_json()
    ),
}
_BYTES_PER_NUMBER = 24  # as JSON
_PARAMETER_NAMES = ("task", "coverage", "top_k", "video_sound", "degrade", "degrade_only")


class _ProtocolRoute(APIRoute):
    """Reports errors as `{"error": message}`, which is what the protocol's clients read."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()

        async def convert_errors(request: Request) -> Response:
            try:
                return await handle_request(request)
            except InputError as error:
                status = 413 if isinstance(error, TooLargeError) else 400
                return JSONResponse({"error": str(error)}, status)
            except HTTPException as error:
                return JSONResponse({"error": error.detail}, error.status_code)

        return convert_errors


def add_open_inference_routes(router: APIRouter, service: Service) -> None:
    limits = service.settings.limits

    async def describe_server() -> dict[str, object]:
        extensions = ["binary_tensor_data"]
        return {"name": "sigmaserve", "version": version("sigmaserve"), "extensions": extensions}

    async def describe_model(request: Request) -> dict[str, object]:
        return _build_metadata(_find_predictor(service.models.get_predictors(), request))

    async def check_model_readiness(request: Request) -> dict[str, object]:
        name = _find_predictor(service.models.get_predictors(), request).metadata.name
        if service.admission.is_closed:
            raise HTTPException(503, "the server is stopping")
        return {"name": name, "ready": True}

    async def run_inference(request: Request) -> Response:
        name = _find_predictor(service.models.get_predictors(), request).metadata.name
        content = await BoundedBody(request, get_max_body_bytes(limits)).request.body()
        parse = partial(_parse_body, name, request.headers.get(HEADER_LENGTH_HEADER))
        header, samples = await run_parser(parse, content, limits)
        request.scope[MODALITIES_KEY] = "batch"
        with service.models.lease_predictors() as predictors:
            model_version = _find_predictor(predictors, request).version
            collector = _OutputCollector(header, len(samples))
            await run_batch(service.pipeline, predictors, samples, collector.store_outcome)
        fields = {"model_name": name, "model_version": model_version}
        fields |= {"id": header.id} if header.id else {}
        body, headers = encode_tensors(fields, collector.build_tensors(), header)
        return Response(body, headers=headers)

    add_route = partial(
        router.add_api_route, route_class_override=_ProtocolRoute, include_in_schema=False
    )
    add_route("/v2", describe_server)
    for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        add_route(path, describe_model)
        add_route(f"{path}/ready", check_model_readiness)
        add_route(f"{path}/infer", run_inference, methods=["POST"])


class _OutputCollector:
    """Keeps only each sample's output rows, so that its decoded media are freed at once."""

    def __init__(self, header: InferenceHeader, sample_count: int) -> None:
        names = [output.name for output in header.outputs] or list(_OUTPUTS)
        if not _OUTPUTS.keys() >= set(names):
            raise InputError("outputs", f"unknown output; the outputs are {', '.join(_OUTPUTS)}")
        self._rows_by_name: dict[str, list[Any]] = {name: [None] * sample_count for name in names}
        self._size_limit = ResponseSizeLimit()

    def store_outcome(self, index: int, outcome: ResponseBuilder | Exception) -> None:
        """The protocol has no error for one sample, so an error fails the whole request."""
        if isinstance(outcome, InputError):
            raise type(outcome)(f"{outcome.field} of sample {index}", outcome.cause)
        if isinstance(outcome, Exception):
            raise outcome
        for name, rows in self._rows_by_name.items():
            row = rows[index] = _OUTPUTS[name].get_row(outcome)
            size = len(row) if isinstance(row, str) else _BYTES_PER_NUMBER * np.size(row)
            self._size_limit.add_bytes(size)

    def build_tensors(self) -> dict[str, Any]:
        return {
            name: np.array(rows, DTYPE_BY_DATATYPE[_OUTPUTS[name].datatype])
            for name, rows in self._rows_by_name.items()
        }


def _find_predictor(predictors: Predictors, request: Request) -> BasePredictor:
    predictor = predictors.get(request.path_params["name"])
    if not predictor or request.path_params.get("version") not in (None, predictor.version):
        raise HTTPException(404, "no served model has this name and version; see GET /models")
    return predictor


def _build_metadata(predictor: BasePredictor) -> dict[str, object]:
    accepts_labels = predictor.metadata.label_graph is not None
    label_count = -1 if accepts_labels else len(predictor.label_source.default.labels)
    input_names = [*predictor.metadata.modalities, *(["labels"] if accepts_labels else [])]
    return {
        "name": predictor.metadata.name,
        "versions": [predictor.version],
        "platform": "sigmaserve",
        "inputs": [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in input_names],
        "outputs": [
            {
                "name": name,
                "datatype": output.datatype,
                "shape": [-1, label_count] if output.is_per_label else [-1],
            }
            for name, output in _OUTPUTS.items()
        ],
    }


def _parse_body(
    model_name: str, header_length: str | None, content: bytes, limits: Limits
) -> tuple[InferenceHeader, list[PredictRequest | InputError]]:
    header, tensors = decode_tensors(content, limits, header_length)
    for name in tensors.keys() - {*get_args(ModalityName), "labels"}:
        raise InputError(name, "unknown input; see the model's metadata")
    for name in tensors.keys() - MEDIA_FIELDS:
        tensors[name] = [
            decode_text(name, item) if isinstance(item, bytes) else item for item in tensors[name]
        ]
    parameters = [(name, header.parameters.get(name)) for name in _PARAMETER_NAMES]
    defaults = PredictRequest.from_fields(
        [*parameters, ("model", model_name), ("labels", tensors.pop("labels", None))]
    )
    sample_counts = set(map(len, tensors.values()))
    if len(sample_counts) != 1 or 0 in sample_counts:
        raise InputError("inputs", "expected modalities of equal length, with at least one element")
    check_batch_size(sample_counts.pop(), "inputs")
    rows = zip(*tensors.values(), strict=True)
    return header, [_build_sample(dict(zip(tensors, row, strict=True)), defaults) for row in rows]


def _build_sample(
    inputs: Mapping[str, Any], defaults: PredictRequest
) -> PredictRequest | InputError:
    try:
        return PredictRequest.from_fields(inputs.items()).with_defaults(defaults)
    except InputError as error:
        return error
