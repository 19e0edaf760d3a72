"""Formats every error response as an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sigmafuse.core.errors import InputError, TooLargeError
from sigmaserve.runtime.admission import AdmissionError
from sigmaserve.schemas import Problem

_MEDIA_TYPE = "application/problem+json"
_RETRY_AFTER_SECONDS = 1
CLOSE_HEADERS = {"Connection": "close"}
OPENAPI_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status_range: {
        "description": description,
        "content": {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for status_range, description in (
        ("4XX", "The request is invalid. The body names the field and the cause."),
        ("5XX", "The server is overloaded, exceeded the deadline, or failed."),
    )
}


def add_exception_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def handle_input_error(request: Request, error: InputError) -> Response:
        return render_problem(create_input_problem(error))

    @app.exception_handler(AdmissionError)
    async def handle_admission_error(request: Request, error: AdmissionError) -> Response:
        return create_admission_response(error)

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        return create_problem_response(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(request: Request, error: ClientDisconnect) -> Response:
        detail = "body: the connection closed before the upload was complete"
        return create_problem_response(400, detail, "body")


def create_problem(status: int, detail: str, field: str | None = None) -> Problem:
    # The client's text may be invalid Unicode, which cannot be serialized.
    return Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=_escape_surrogates(detail),
        field=field and _escape_surrogates(field),
    )


def create_input_problem(error: InputError) -> Problem:
    return create_problem(413 if isinstance(error, TooLargeError) else 422, str(error), error.field)


def create_problem_response(
    status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    return render_problem(create_problem(status, detail, field), headers)


def render_problem(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(problem.model_dump_json(), problem.status, headers, _MEDIA_TYPE)


def create_admission_response(error: AdmissionError) -> Response:
    headers = {"Retry-After": str(_RETRY_AFTER_SECONDS)}
    if error.reason == "stopping":
        headers |= CLOSE_HEADERS
    detail = f"{error} Retry after {_RETRY_AFTER_SECONDS} s."
    return create_problem_response(503, detail, headers=headers)


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
