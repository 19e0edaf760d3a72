"""Parses JSON from a request, after a scan that bounds the time and memory of parsing it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from sigmafuse.core.errors import InputError
from sigmafuse.core.limits import Limits
from sigmaserve.api.body.charsets import decode_utf8
from sigmaserve.api.body.limits import (
    MEDIA_FIELDS,
    check_item_count,
    check_non_media_size,
    get_max_non_media_bytes,
)
from sigmaserve.schemas import PredictRequest

_MAX_DEPTH = 8
_TOKEN_PATTERN = re.compile(
    rb'"(?P<media>%b)"\s*+:\s*+"|"(?P<string>(?:[^"\\]++|\\.)*+)"?(?P<colon>\s*+:)?|[][{},]'
    % "|".join(MEDIA_FIELDS).encode(),
    re.DOTALL,
)


class _JsonObject(tuple[tuple[str, Any], ...]):
    """Keeps repeated keys, of which a dict would silently keep the last."""


def parse_json_body(content: bytes, limits: Limits) -> PredictRequest:
    members = require_object(parse_bounded_json(content, "body", limits), "body")
    return PredictRequest.from_fields(members)


def require_object(value: object, field: str) -> Sequence[tuple[str, Any]]:
    """Return the members of a parsed JSON object, or raise `InputError` about `field`."""
    if not isinstance(value, _JsonObject):
        raise InputError(field, "expected a JSON object")
    return value


def parse_bounded_json(
    content: bytes,
    field: str,
    limits: Limits,
    sample_count: int = 1,
    object_class: type[Any] = _JsonObject,
) -> Any:
    """Raise `InputError` about `field`, or about the member that exceeds a limit."""
    _check_json_bounds(content, field, limits, sample_count)
    if (text := decode_utf8(content)) is None:
        raise InputError(field, "not valid JSON: it is not UTF-8 text")
    try:
        return json.loads(text.removeprefix("\ufeff"), object_pairs_hook=object_class)
    except ValueError as error:
        raise InputError(field, f"not valid JSON ({error})") from error


def _check_json_bounds(content: bytes, field: str, limits: Limits, sample_count: int) -> None:
    """Scan the tokens without allocating for them. Base64 media is skipped, not scanned."""
    scan_end = get_max_non_media_bytes(limits)
    position = media_bytes = depth = token_count = 0
    while token := _TOKEN_PATTERN.search(content, position, scan_end + media_bytes):
        position = token.end()
        if token["media"]:
            closing_quote = content.find(b'"', position)
            if closing_quote < 0:  # truncated, which the parser reports
                return
            if content[closing_quote - 1] == ord("\\"):
                raise InputError(token["media"].decode(), "expected base64 or a data URI")
            media_bytes += closing_quote - position
            position = closing_quote + 1
        elif token["colon"] and depth == 1:
            name = token["string"][:60].decode(errors="replace")
            field = name if name in PredictRequest.model_fields else field
        elif token["string"] is None:
            depth += (token[0] in b"[{") - (token[0] in b"]}")
            if depth > _MAX_DEPTH:
                raise InputError(field, f"JSON is nested deeper than the limit of {_MAX_DEPTH}")
        # A string in a list is two tokens with its comma, and any other item is at least one.
        token_count += 1
        check_item_count(token_count // 2, field, limits, sample_count)
    check_non_media_size(len(content) - media_bytes, field, limits)
