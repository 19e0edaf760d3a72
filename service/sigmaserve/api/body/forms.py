"""Parses multipart and URL-encoded forms, within the limits on their non-media part."""

import re
from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from typing import Any
from urllib.parse import unquote_to_bytes

from anyio import to_thread
from fastapi import HTTPException
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from sigmafuse.core.limits import Limits
from sigmafuse.modalities.decoding import check_file_size
from sigmaserve.api.body.charsets import decode_field, parse_charset
from sigmaserve.api.body.json_body import parse_bounded_json
from sigmaserve.api.body.limits import (
    MEDIA_FIELDS,
    check_item_count,
    check_non_media_size,
    get_max_item_count,
)
from sigmaserve.api.body.stream import BoundedBody
from sigmaserve.schemas import PredictRequest

LIST_FIELDS = ("labels", "include")
_TEXT_FIELDS = PredictRequest.model_fields.keys() - MEDIA_FIELDS
_JSON_LIST_START = re.compile(r'\s*+\[\s*+["\]]')
# Unquoting allocates per escape, so a large value is unquoted in chunks that split no escape.
_QUOTED_CHUNK = re.compile(rb".{1,65536}[^%]*+", re.DOTALL)


class _BoundedMultipartParser(MultiPartParser):
    """Refuses a form as soon as its bytes outside the media parts exceed their limit."""

    def __init__(self, body: BoundedBody, limits: Limits) -> None:
        self._limits = limits
        self._field_sizes = Counter[str]()
        self._form_charset = parse_charset(body.request.headers.get("content-type"))
        super().__init__(
            body.request.headers,
            self._stream_chunks(body),
            max_fields=get_max_item_count(limits),
            max_part_size=body.max_bytes,
        )

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        name = self._current_part.field_name
        self._field_sizes[name if name in PredictRequest.model_fields else "body"] += end - start
        super().on_part_data(data, start, end)

    def on_part_end(self) -> None:
        """Starlette would decode a field that is not UTF-8 as Latin-1."""
        part = self._current_part
        if part.file is not None or part.field_name not in _TEXT_FIELDS:
            super().on_part_end()
            return
        charset = parse_charset(dict(part.item_headers).get(b"content-type")) or self._form_charset
        text = decode_field(part.field_name, bytes(part.data), charset)
        self.items.append((part.field_name, text))

    async def _stream_chunks(self, body: BoundedBody) -> AsyncGenerator[bytes]:
        received_bytes = 0
        async for chunk in body.request.stream():
            yield chunk
            received_bytes += len(chunk)
            sizes = self._field_sizes.copy()
            media_bytes = sum(sizes.pop(name, 0) for name in MEDIA_FIELDS)
            largest_field = max(sizes, key=sizes.__getitem__, default="body")
            check_non_media_size(received_bytes - media_bytes, largest_field, self._limits)


async def read_multipart_body(body: BoundedBody, boundary: bytes, limits: Limits) -> PredictRequest:
    try:
        form = await _BoundedMultipartParser(body, limits).parse()
    except MultiPartException as error:
        raise HTTPException(400, error.message) from error
    try:
        # The parser drops an unfinished last part, which would look like a missing modality.
        if b"--%b--" % boundary not in body.tail:
            raise HTTPException(400, "The form is truncated: its closing boundary is missing.")
        return await to_thread.run_sync(_build_request, form.multi_items(), limits)
    finally:
        await form.close()


def parse_urlencoded_body(
    content: bytes, limits: Limits, charset: str | None = None
) -> PredictRequest:
    check_item_count(content.count(b"&"), "body", limits)
    parts, non_media_bytes = [], 0
    for pair in filter(None, content.split(b"&")):
        quoted_name, _, quoted_value = pair.partition(b"=")
        name = _unquote(quoted_name[:200]).decode(errors="replace")
        non_media_bytes += len(quoted_name if name in MEDIA_FIELDS else pair)
        check_non_media_size(non_media_bytes, name[:60], limits)
        parts.append((name, decode_text(name, _unquote(quoted_value), charset)))
    return _build_request(parts, limits)


def _unquote(quoted: bytes) -> bytes:
    chunks = _QUOTED_CHUNK.finditer(quoted.replace(b"+", b" "))
    return b"".join(unquote_to_bytes(chunk[0]) for chunk in chunks)


def _build_request(parts: Iterable[tuple[str, str | UploadFile]], limits: Limits) -> PredictRequest:
    fields: list[tuple[str, Any]] = []
    lists: dict[str, list[Any]] = {}
    for name, part in parts:
        value = _read_upload(name, part, limits) if isinstance(part, UploadFile) else part
        if name not in LIST_FIELDS:
            fields.append((name, value))
        elif isinstance(value, str) and value.strip():
            lists.setdefault(name, []).extend(_parse_list_items(name, value, limits))
            check_item_count(len(lists[name]), name, limits)
    return PredictRequest.from_fields([*fields, *lists.items()])


def _read_upload(name: str, upload: UploadFile, limits: Limits) -> bytes | str:
    if name in MEDIA_FIELDS:
        check_file_size(name, upload.size or 0, limits)
    content = upload.file.read()
    if name not in _TEXT_FIELDS:
        return content
    return decode_text(name, content, parse_charset(upload.content_type))


def decode_text(name: str, content: bytes, charset: str | None = None) -> str:
    """Decode a value that may come from a file, and therefore start with a byte order mark."""
    return decode_field(name, content, charset).removeprefix("\ufeff")


def _parse_list_items(name: str, value: str, limits: Limits) -> list[Any]:
    """A form's value is one item, unless it is written as a JSON list of strings."""
    if not _JSON_LIST_START.match(value):
        return [value]
    return list(parse_bounded_json(value.encode(), name, limits))
