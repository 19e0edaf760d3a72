"""Decompresses a gzip or deflate request body while it arrives."""

import zlib

from anyio.lowlevel import checkpoint
from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sigmaserve.api.body.limits import check_body_size

_ENCODINGS = ("gzip", "x-gzip", "deflate")
_WINDOW_BITS = zlib.MAX_WBITS | 32  # accepts a gzip header or a zlib header
_MAX_MESSAGE_BYTES = 256 * 1024  # bounds the time for which one message blocks the event loop
_MAX_MEMBERS = 10_000  # concatenated gzip streams; bgzip writes one for each 64 KiB


class DecompressionMiddleware:
    """Presents a compressed body as a chunked, uncompressed one.

    It must run outside `AdmissionMiddleware`, so that the decompressed bytes are reserved.
    """

    def __init__(self, app: ASGIApp, max_body_bytes: int) -> None:
        self._app = app
        self._max_body_bytes = max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if headers.get("content-encoding", "").lower() in _ENCODINGS:
                declared_bytes = int(headers.get("content-length", 0))
                receive = _Decompressor(receive, declared_bytes, self._max_body_bytes).receive
                # The outer middleware reads results from `scope`, so it is not copied.
                scope["headers"] = [
                    (name, value)
                    for name, value in headers.raw
                    if name not in (b"content-encoding", b"content-length")
                ]
        await self._app(scope, receive, send)


class _Decompressor:
    """Limits the compressed size. `BoundedBody` limits the decompressed size."""

    def __init__(self, receive: Receive, declared_bytes: int, max_bytes: int) -> None:
        self._receive = receive
        self._declared_bytes, self._max_bytes = declared_bytes, max_bytes
        self._stream = zlib.decompressobj(_WINDOW_BITS)
        self._pending_input = b""
        self._received_bytes = 0
        self._member_count = 1
        self._has_more_input = self._has_more_output = True

    async def receive(self) -> Message:
        if not self._has_more_output:
            return await self._receive()
        check_body_size(self._declared_bytes, self._max_bytes)
        if self._pending_input or not self._has_more_input:
            await checkpoint()
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._pending_input = message.get("body", b"")
            self._has_more_input = message.get("more_body", False)
            self._received_bytes += len(self._pending_input)
            check_body_size(self._received_bytes, self._max_bytes)
        chunk = self._decompress_chunk()
        if not (self._has_more_input or self._pending_input):
            self._has_more_output = bool(self._received_bytes) and not self._stream.eof
            if self._has_more_output and not chunk:
                raise HTTPException(400, "The compressed body is truncated.")
        return {"type": "http.request", "body": chunk, "more_body": self._has_more_output}

    def _decompress_chunk(self) -> bytes:
        if self._stream.eof:
            if not self._pending_input:
                return b""
            self._stream = zlib.decompressobj(_WINDOW_BITS)
            self._member_count += 1
            if self._member_count > _MAX_MEMBERS:
                raise HTTPException(413, f"The body has more than {_MAX_MEMBERS:,} gzip members.")
        try:
            chunk = self._stream.decompress(self._pending_input, _MAX_MESSAGE_BYTES)
        except zlib.error as error:
            detail = f"The body is not in the format that `Content-Encoding` declares ({error})."
            raise HTTPException(400, detail) from None
        stream = self._stream
        self._pending_input = stream.unused_data if stream.eof else stream.unconsumed_tail
        return chunk
