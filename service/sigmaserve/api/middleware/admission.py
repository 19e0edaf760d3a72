"""Holds an admission permit for each inference request, from before its body is read."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sigmaserve.api.paths import INFERENCE_ROUTES, get_route_name
from sigmaserve.api.problems import create_admission_response
from sigmaserve.runtime.admission import AdmissionController, AdmissionError

PERMIT_KEY = "sigmaserve.permit"  # in the ASGI scope of an admitted request


class AdmissionMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        admission: AdmissionController,
        max_body_bytes: int,
    ) -> None:
        self._app = app
        self._admission = admission
        self._max_body_bytes = max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or get_route_name(scope) not in INFERENCE_ROUTES:
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        is_chunked = "transfer-encoding" in headers or "content-length" not in headers
        declared_bytes = None if is_chunked else int(headers["content-length"])
        if (declared_bytes or 0) > self._max_body_bytes:
            declared_bytes = None  # it gets a 413 without being read, which a 503 must not mask
        try:
            permit = scope[PERMIT_KEY] = self._admission.acquire_permit(declared_bytes)
        except AdmissionError as error:
            await create_admission_response(error)(scope, receive, send)
            return
        received_bytes = 0

        async def receive_and_reserve() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            self._admission.reserve_bytes(permit, received_bytes)
            return message

        try:
            await self._app(scope, receive_and_reserve, send)
        finally:
            self._admission.release_permit(permit)
