"""Reads a form or a JSON body into one `PredictRequest`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from anyio import to_thread
from fastapi import HTTPException, Request
from python_multipart.multipart import parse_options_header

from sigmafuse.core.errors import InputError
from sigmafuse.core.limits import Limits
from sigmaserve.api.body.charsets import parse_charset
from sigmaserve.api.body.forms import LIST_FIELDS, parse_urlencoded_body, read_multipart_body
from sigmaserve.api.body.json_body import parse_json_body
from sigmaserve.api.body.limits import get_max_body_bytes
from sigmaserve.api.body.stream import BoundedBody
from sigmaserve.schemas import PredictRequest

_INLINE_PARSE_LIMIT_BYTES = 100_000  # a smaller body parses faster than a thread dispatch


def build_openapi_body() -> dict[str, Any]:
    """Describe both content types, because FastAPI derives only one per route."""
    schema = PredictRequest.model_json_schema()
    form_properties = {
        name: {"description": field.get("description", ""), **field["anyOf"][0], "default": ""}
        for name, field in schema["properties"].items()
    }
    for name in LIST_FIELDS:
        form_properties[name]["default"] = []
    content = {
        "multipart/form-data": {
            "schema": {"type": "object", "properties": form_properties},
            # Without this, Swagger UI would join the items with commas.
            "encoding": {name: {"style": "form", "explode": True} for name in LIST_FIELDS},
        },
        "application/json": {"schema": schema, "example": {"text": "a small dog barks"}},
    }
    return {"requestBody": {"required": True, "content": content}}


async def read_request(request: Request, limits: Limits) -> PredictRequest:
    reject_query_fields(request)
    media_type, options = parse_options_header(request.headers.get("content-type"))
    body = BoundedBody(request, get_max_body_bytes(limits))
    if media_type.lower() == b"multipart/form-data":
        return await read_multipart_body(body, options.get(b"boundary", b""), limits)
    if not (content := await body.request.body()):
        return PredictRequest.from_fields([])
    if media_type.lower() == b"application/json":
        return await run_parser(parse_json_body, content, limits)
    if media_type.lower() == b"application/x-www-form-urlencoded":
        charset = parse_charset(request.headers["content-type"])
        return await run_parser(partial(parse_urlencoded_body, charset=charset), content, limits)
    raise HTTPException(415, "`Content-Type` must be multipart/form-data or application/json.")


def reject_query_fields(request: Request) -> None:
    for name in request.query_params:
        if name in PredictRequest.model_fields:
            raise InputError(name, "this field belongs in the body, not in the URL")


async def run_parser[Body](
    parse: Callable[[bytes, Limits], Body], content: bytes, limits: Limits
) -> Body:
    if len(content) < _INLINE_PARSE_LIMIT_BYTES:
        return parse(content, limits)
    return await to_thread.run_sync(parse, content, limits)
