"""Cancels an admitted request when it times out or its client disconnects."""

import asyncio
from contextlib import suppress

import anyio
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sigmafuse.core.cancellation import RequestCancelledError, cancel_event
from sigmaserve.api.middleware.admission import PERMIT_KEY
from sigmaserve.api.problems import CLOSE_HEADERS, create_problem_response
from sigmaserve.runtime.admission import Permit
from sigmaserve.settings import OverloadSettings
from sigmaserve.telemetry.metrics import Metrics, RejectionReason

# Most requests end sooner, and then do not pay for the task that monitors them.
_MONITOR_DELAY_SECONDS = 0.1  # the minimum of --deadline-seconds


class DeadlineMiddleware:
    """It must run inside `AdmissionMiddleware`, whose permit carries the cancellation."""

    def __init__(self, app: ASGIApp, settings: OverloadSettings, metrics: Metrics) -> None:
        self._app = app
        self._settings = settings
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if PERMIT_KEY not in scope:
            await self._app(scope, receive, send)
            return
        request = _CancellableRequest(scope, receive, send, self._settings, self._metrics)
        await request.run_app(self._app)


class _CancellableRequest:
    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        settings: OverloadSettings,
        metrics: Metrics,
    ) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._settings = settings
        self._metrics = metrics
        self._permit: Permit = scope[PERMIT_KEY]
        self._has_response_started = False
        self._body_received = asyncio.Event()
        self._received_message_count = 0
        self._cancel_scope = anyio.CancelScope()
        self._monitor_task: asyncio.Task[None] | None = None

    async def run_app(self, app: ASGIApp) -> None:
        token = cancel_event.set(self._permit.cancel_event)
        timer = asyncio.get_running_loop().call_later(_MONITOR_DELAY_SECONDS, self._start_monitor)
        try:
            with self._cancel_scope, suppress(RequestCancelledError):
                await app(self._scope, self._receive_body, self._send_unless_cancelled)
        finally:
            timer.cancel()
            if self._monitor_task:
                self._monitor_task.cancel()
            cancel_event.reset(token)

    def _start_monitor(self) -> None:
        self._monitor_task = asyncio.create_task(self._cancel_on_interruption())

    async def _cancel_on_interruption(self) -> None:
        reason = await self._wait_for_interruption()
        if self._has_response_started:
            return
        self._permit.cancel()
        self._metrics.record_rejection(reason)
        if reason != "client_left":
            await self._create_timeout_response(reason)(self._scope, self._receive, self._send)
        self._cancel_scope.cancel()

    async def _wait_for_interruption(self) -> RejectionReason:
        with anyio.move_on_after(self._settings.deadline_seconds - _MONITOR_DELAY_SECONDS):
            while not self._body_received.is_set():  # until then, the route consumes the messages
                message_count = self._received_message_count
                with anyio.move_on_after(self._settings.upload_idle_seconds):
                    await self._body_received.wait()
                if self._received_message_count == message_count:
                    return "stalled"
            while (await self._receive())["type"] != "http.disconnect":
                pass
            return "client_left"
        return "deadline"

    def _create_timeout_response(self, reason: RejectionReason) -> Response:
        limit = f"--deadline-seconds ({self._settings.deadline_seconds:g})"
        if self._body_received.is_set():
            return create_problem_response(504, f"The response was not ready within {limit}.")
        detail = f"body: the upload did not finish within {limit}"
        if reason == "stalled":
            idle_limit = f"--upload-idle-seconds ({self._settings.upload_idle_seconds:g})"
            detail = f"body: the upload paused for longer than {idle_limit}"
        return create_problem_response(408, detail, "body", CLOSE_HEADERS)

    async def _receive_body(self) -> Message:
        message = await self._receive()
        self._received_message_count += 1
        if message["type"] == "http.request" and not message.get("more_body"):
            self._body_received.set()
        return message

    async def _send_unless_cancelled(self, message: Message) -> None:
        if not self._permit.cancel_event.is_set():
            self._has_response_started = True
            await self._send(message)
