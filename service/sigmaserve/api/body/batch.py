"""Reads the JSON body of `POST /predict/batch`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from pydantic import TypeAdapter, ValidationError
from python_multipart.multipart import parse_options_header

from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmaserve.api.body.json_body import parse_bounded_json, require_object
from sigmaserve.api.body.limits import get_max_body_bytes
from sigmaserve.api.body.request import reject_query_fields, run_parser
from sigmaserve.api.body.stream import BoundedBody
from sigmaserve.schemas import MAX_BATCH_ITEMS, ItemId, PredictRequest

_ID_ADAPTER = TypeAdapter[ItemId](ItemId)


class BatchItem(NamedTuple):
    id: ItemId
    request: PredictRequest | InputError  # an invalid item fails alone


def build_openapi_batch_body() -> dict[str, Any]:
    request_schema = PredictRequest.model_json_schema()
    fields = request_schema["properties"]
    item_schema = request_schema | {"properties": {"id": _ID_ADAPTER.json_schema(), **fields}}
    items_schema = {"type": "array", "items": item_schema, "maxItems": MAX_BATCH_ITEMS}
    schema = request_schema | {
        "title": "BatchRequest",
        "properties": {"items": items_schema, **fields},
        "required": ["items"],
    }
    example = {"items": [{"id": "a", "text": "a small dog barks"}], "top_k": 3}
    content = {"application/json": {"schema": schema, "example": example}}
    return {"requestBody": {"required": True, "content": content}}


async def read_batch(request: Request, limits: Limits) -> list[BatchItem]:
    reject_query_fields(request)
    media_type, _ = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"application/json":
        raise HTTPException(415, "`Content-Type` must be application/json.")
    content = await BoundedBody(request, get_max_body_bytes(limits)).request.body()
    return await run_parser(_parse_batch, content, limits)


def check_batch_size(item_count: int, field: str) -> None:
    if item_count > MAX_BATCH_ITEMS:
        cause = f"the batch has {item_count:,} items, above the limit of {MAX_BATCH_ITEMS:,}"
        raise TooLargeError(field, cause)


def _parse_batch(content: bytes, limits: Limits) -> list[BatchItem]:
    body = parse_bounded_json(content, "body", limits, MAX_BATCH_ITEMS)
    items, default_members = _extract_member(require_object(body, "body"), "items")
    if not isinstance(items, list):
        raise InputError("items", "expected a list of objects, each with the fields of a request")
    check_batch_size(len(items), "items")
    defaults = PredictRequest.from_fields(default_members)
    return [_parse_item(item, defaults) for item in items]


def _parse_item(item: object, defaults: PredictRequest) -> BatchItem:
    item_id = None
    try:
        raw_id, members = _extract_member(require_object(item, "items"), "id")
        item_id = _validate_id(raw_id)
        return BatchItem(item_id, PredictRequest.from_fields(members).with_defaults(defaults))
    except InputError as error:
        return BatchItem(item_id, error)


def _validate_id(raw_id: object) -> ItemId:
    try:
        return _ID_ADAPTER.validate_python(raw_id, strict=True)
    except ValidationError:
        raise InputError("id", "expected a Unicode string or an integer") from None


def _extract_member(
    members: Sequence[tuple[str, Any]], name: str
) -> tuple[Any, list[tuple[str, Any]]]:
    """Return the value of the member `name`, or `None`, and the other members."""
    values = [value for key, value in members if key == name]
    if len(values) > 1:
        raise InputError(name, "was sent more than once")
    return values[0] if values else None, [member for member in members if member[0] != name]
