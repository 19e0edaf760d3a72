"""Converts requests to HTTP bodies, and HTTP responses to results or exceptions."""

import json
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from sigmafuse.core.errors import InputError, SigmafuseError, TooLargeError
from sigmaserve.client.batch import BatchOutcome
from sigmaserve.client.errors import ServiceError
from sigmaserve.schemas import BatchFailure, BatchResponse, PredictRequest, PredictResponse, Problem

# Maps each multipart field to its file name, which is `None` unless it is a file, and its content.
Form = dict[str, tuple[str | None, bytes | str]]

_FIELD_ERROR_BY_STATUS = {413: TooLargeError, 422: InputError}
# One item can cause these statuses. Any other status concerns the server or the API key.
_ITEM_STATUSES = (HTTPStatus.INTERNAL_SERVER_ERROR, HTTPStatus.GATEWAY_TIMEOUT)


def build_form(request: PredictRequest) -> Form:
    return {
        name: (name, value)
        if isinstance(value, bytes)
        else (None, value if isinstance(value, str) else json.dumps(value))
        for name, value in request
        if value is not None
    }


def build_chunk_request(requests: Sequence[PredictRequest]) -> tuple[str, dict[str, Any]]:
    """Return a route and httpx's arguments. A single item is a form, which needs no base64."""
    if len(requests) == 1:
        return "predict", {"files": build_form(requests[0])}
    items = [request.model_dump(exclude={"labels"}, exclude_none=True) for request in requests]
    return "predict/batch", {"json": {"items": items, "labels": requests[0].labels}}


def parse_chunk_response(response: httpx.Response, item_count: int) -> list[BatchOutcome]:
    """Raise `ServiceError` only for a failure that would affect every other chunk too."""
    try:
        if item_count == 1:
            return [parse_response(response, PredictResponse)]
        results = parse_response(response, BatchResponse).results
    except SigmafuseError as error:
        if isinstance(error, ServiceError) and error.status not in _ITEM_STATUSES:
            raise
        return [error.with_traceback(None)] * item_count
    return [
        _convert_problem(result.error)
        if isinstance(result, BatchFailure)
        else PredictResponse(**dict(result))
        for result in results
    ]


def parse_response[Body: BaseModel](response: httpx.Response, body_class: type[Body]) -> Body:
    """Raise `InputError` if the server rejected a field, and `ServiceError` for other failures."""
    status = response.status_code
    try:
        if response.is_success:
            return body_class.model_validate_json(response.content)
        problem = Problem.model_validate_json(response.content)
    except ValidationError:  # the response came from a proxy or from another service
        message = f"{status} {response.reason_phrase}: the response is not in sigmaserve's format"
        raise ServiceError(message, status) from None
    raise _convert_problem(problem)


def _convert_problem(problem: Problem) -> SigmafuseError:
    if problem.field and (error_class := _FIELD_ERROR_BY_STATUS.get(problem.status)):
        return error_class(problem.field, problem.detail.removeprefix(f"{problem.field}: "))
    return ServiceError(f"{problem.status} {problem.title}: {problem.detail}", problem.status)
