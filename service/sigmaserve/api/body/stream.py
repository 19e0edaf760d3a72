"""Enforces the size limit on a request body while it arrives."""

import re

from fastapi import HTTPException, Request
from starlette.types import Message

from sigmaserve.api.body.limits import check_body_size

_TAIL_BYTES = 4096
_GZIP_SIGNATURE = b"\x1f\x8b\x08"
# Other values are ignored, because some clients put a character set in `Content-Encoding`.
_COMPRESSION_PATTERN = re.compile(r"gzip|deflate|compress|\bbr\b|zstd|bzip2|xz|lz4|snappy", re.I)


class BoundedBody:
    """Read the body through `request`. FastAPI's built-in limit responds in plain text."""

    def __init__(self, source_request: Request, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.tail = b""  # the last `_TAIL_BYTES` received
        self.request = Request(source_request.scope, self._receive_message)
        self._source_request = source_request
        self._received_bytes = 0
        check_body_size(int(source_request.headers.get("content-length", 0)), max_bytes)
        # `DecompressionMiddleware` removes the header if it supports the encoding.
        if _COMPRESSION_PATTERN.search(
            encoding := source_request.headers.get("content-encoding", "")
        ):
            detail = f"`Content-Encoding: {encoding[:60]}` is not supported; use gzip or deflate."
            raise HTTPException(415, detail, {"Accept-Encoding": "gzip, deflate"})

    async def _receive_message(self) -> Message:
        message = await self._source_request.receive()
        chunk = message.get("body", b"")
        if not self._received_bytes and chunk.startswith(_GZIP_SIGNATURE):
            raise HTTPException(415, "The body is gzip data; send `Content-Encoding: gzip`.")
        self._received_bytes += len(chunk)
        check_body_size(self._received_bytes, self.max_bytes)
        self.tail = (self.tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return message
