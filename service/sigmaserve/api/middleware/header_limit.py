"""Refuses a request whose URL and headers are oversized, behind any HTTP server.

`sigmaserve serve` refuses such a request while it arrives, in `launcher/http_protocol.py`. Ray
Serve's proxy has no such hook, so it has already buffered the headers when this check runs.
"""

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from sigmaserve.api.problems import CLOSE_HEADERS, create_problem_response

MAX_HEADER_BYTES = 64 * 1024
_DELIMITER_BYTES = len(b": \r\n")


class HeaderLimitMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and _count_header_bytes(scope) > MAX_HEADER_BYTES:
            app = create_header_limit_response()
        await app(scope, receive, send)


def create_header_limit_response() -> Response:
    detail = f"The request line and headers exceed the limit of {MAX_HEADER_BYTES:,} bytes."
    return create_problem_response(431, detail, headers=CLOSE_HEADERS)


def _count_header_bytes(scope: Scope) -> int:
    url_bytes = len(scope.get("raw_path") or scope["path"]) + len(scope["query_string"])
    return url_bytes + sum(
        len(name) + len(value) + _DELIMITER_BYTES for name, value in scope["headers"]
    )
