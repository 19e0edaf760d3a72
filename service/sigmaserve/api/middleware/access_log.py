"""Assigns each request an id, and records its outcome in the log and the metrics."""

import random
import re
import time
from collections.abc import Callable, Container

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sigmaserve.api.paths import HEALTH_ROUTES, get_route_name
from sigmaserve.api.problems import create_problem, render_problem
from sigmaserve.schemas import Problem
from sigmaserve.telemetry.logs import event_logger, get_failure_fields
from sigmaserve.telemetry.metrics import Metrics

MODALITIES_KEY = "sigmaserve.modalities"  # in the ASGI scope, once a route has parsed the body
_REQUEST_ID_KEY = "sigmaserve.request_id"
_CLIENT_CLOSED_STATUS = 499  # nginx's status for a request whose client disconnected
_POLLED_ROUTES = HEALTH_ROUTES | {"/metrics"}
_REQUEST_ID_PATTERN = re.compile(r"[0-9a-fA-F-]{8,64}")


def report_failure(scope: Scope, error: Exception) -> Problem:
    """Log an unexpected error, and return a problem document that refers to the log."""
    request_id = scope[_REQUEST_ID_KEY]
    event_logger.error("failure", extra={"request_id": request_id, **get_failure_fields(error)})
    detail = f"The server failed. Its log has the details under request_id {request_id}."
    return create_problem(500, detail)


class AccessLogMiddleware:
    """It also converts an unhandled exception to a 500 response, and calls `on_failure`."""

    def __init__(
        self,
        app: ASGIApp,
        route_names: Container[str],
        metrics: Metrics,
        on_failure: Callable[[], None],
    ) -> None:
        self._app = app
        self._route_names = route_names
        self._metrics = metrics
        self._on_failure = on_failure

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        client_request_id = Headers(scope=scope).get("x-request-id", "")
        request_id = scope[_REQUEST_ID_KEY] = (
            client_request_id
            if _REQUEST_ID_PATTERN.fullmatch(client_request_id)
            else f"{random.getrandbits(128):032x}"  # `uuid4` would release the GIL
        )
        start_time = time.perf_counter()
        status: int | None = None
        end_time: float | None = None

        async def send_with_request_id(message: Message) -> None:
            nonlocal status, end_time
            if message["type"] == "http.response.start":
                status, end_time = message["status"], time.perf_counter()
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_request_id)
        except Exception as error:
            response = render_problem(report_failure(scope, error))
            self._on_failure()
            if status is None:
                await response(scope, receive, send_with_request_id)
        finally:
            seconds = (end_time or time.perf_counter()) - start_time
            self._record_request(scope, request_id, status or _CLIENT_CLOSED_STATUS, seconds)

    def _record_request(self, scope: Scope, request_id: str, status: int, seconds: float) -> None:
        route = name if (name := get_route_name(scope)) in self._route_names else "other"
        fields = {"route": route, "status": status, "modalities": scope.get(MODALITIES_KEY, "none")}
        self._metrics.requests.labels(**fields).inc()
        if status == 200:  # fast refusals would mask slow responses
            self._metrics.request_seconds.labels(route).observe(seconds)
        if status != 200 or route not in _POLLED_ROUTES:
            log_fields = {"request_id": request_id, "seconds": round(seconds, 4)}
            event_logger.info("request", extra=fields | log_fields)
