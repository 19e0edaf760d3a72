"""Bounds the request line and headers, which uvicorn's httptools parser buffers without limit."""

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from sigmaserve.api.middleware.header_limit import MAX_HEADER_BYTES, create_header_limit_response

_CLOSE_DELAY_SECONDS = 2


class BoundedHeadersProtocol(HttpToolsProtocol):
    """Counts the bytes since the parser last delivered any body, so trailers are bounded too."""

    _pending_bytes = 0
    _is_refused = False

    def data_received(self, data: bytes | memoryview) -> None:
        remaining = memoryview(data)
        while remaining and not (self._is_refused or self.transport.is_closing()):
            if not (available_bytes := MAX_HEADER_BYTES - self._pending_bytes):
                self._refuse_request()
                return
            chunk, remaining = remaining[:available_bytes], remaining[available_bytes:]
            self._pending_bytes += len(chunk)
            super().data_received(chunk)

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        super().on_body(body)

    def _refuse_request(self) -> None:
        self._is_refused = True
        if self.cycle and not self.cycle.response_complete:  # the application owns the response
            self.transport.close()
            return
        response = create_header_limit_response()
        headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
        self.transport.write(STATUS_LINE[431] + headers + b"\r\n" + response.body)
        # Closing at once would reset the connection before the client has read the response.
        self.loop.call_later(_CLOSE_DELAY_SECONDS, self.transport.close)
