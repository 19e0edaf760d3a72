"""The worker's HTTP server. It accepts connections only after the model is loaded."""

import asyncio
import multiprocessing
import signal
import socket
import time
from contextlib import closing, suppress
from ctypes import c_uint64
from types import FrameType

import uvicorn

from sigmafuse.core.errors import SigmafuseError
from sigmaserve.api.app import create_app
from sigmaserve.launcher.http_protocol import BoundedHeadersProtocol
from sigmaserve.launcher.signals import RELOAD_SIGNALS, STOP_SIGNALS
from sigmaserve.load_table import LoadTable
from sigmaserve.runtime.front_end import FrontEndService
from sigmaserve.runtime.loading import log_startup
from sigmaserve.runtime.service import Service, StandaloneService
from sigmaserve.settings import Settings
from sigmaserve.telemetry.logs import configure_json_logging

_UNHEALTHY_GRACE_PERIOD_SECONDS = 1.0  # lets a readiness probe see the 503 before the worker exits
_SHUTDOWN_TIMEOUT_SECONDS = 10  # for sending the responses that are already complete


def run_standalone_worker(
    listener: socket.socket, settings: Settings, url: str, heartbeat: c_uint64
) -> int:
    configure_json_logging()
    with closing(StandaloneService(settings)) as service:
        server = _DrainingServer(service, listener, heartbeat)
        log_startup(service.models.get_predictors(), url)
        return server.serve_until_stopped()


def run_front_end(
    listener: socket.socket,
    settings: Settings,
    engine_address: str,
    load_table: LoadTable,
    heartbeat: c_uint64,
) -> int:
    configure_json_logging()
    with closing(FrontEndService(settings, engine_address, load_table)) as service:
        return _DrainingServer(service, listener, heartbeat).serve_until_stopped()


class _DrainingServer(uvicorn.Server):
    """Stops by refusing new requests with 503, not by closing connections that may be in use."""

    def __init__(self, service: Service, listener: socket.socket, heartbeat: c_uint64) -> None:
        """Open the port, and take over the process's signals."""
        app = create_app(service)
        config = uvicorn.Config(
            app,
            http=BoundedHeadersProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=service.settings.keep_alive_seconds,
        )
        super().__init__(config)
        self._service, self._heartbeat = service, heartbeat
        self._last_ready_time = time.monotonic()
        self._is_reload_pending = False
        self._reload_task: asyncio.Task[None] | None = None
        self._listener = listener
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, self.handle_exit)
        for signal_number in RELOAD_SIGNALS:
            signal.signal(signal_number, self.handle_reload)
        listener.listen(config.backlog)

    def serve_until_stopped(self) -> int:
        """Return the exit status, which is 1 if the worker is unhealthy. Threads may outlive it."""
        # `run` would then wait for the remaining tasks, and one may await a stuck thread.
        create_loop = self.config.get_loop_factory() or asyncio.new_event_loop
        create_loop().run_until_complete(self.serve([self._listener]))
        return 1 if self._service.watchdog.fatal_error else 0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.admission.close()

    def handle_reload(self, signal_number: int, frame: FrameType | None) -> None:
        self._is_reload_pending = True

    async def on_tick(self, counter: int) -> bool:
        """Return whether to shut down. uvicorn calls this ten times per second."""
        self._heartbeat.value += 1
        admission, supervisor = self._service.admission, multiprocessing.parent_process()
        if supervisor and not supervisor.is_alive():
            admission.close()
        if not admission.is_closed:
            self._last_ready_time = time.monotonic()
        elif self._service.watchdog.fatal_error and isinstance(self._service, FrontEndService):
            for server in self.servers:  # new connections then go to the other workers
                server.close()
        if self._is_reload_pending:
            self._is_reload_pending = False
            self._reload_task = asyncio.create_task(self._reload_model())
        return await super().on_tick(counter) or self._is_drained()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """An unhealthy worker skips the graceful shutdown, which would wait for stuck requests."""
        if not self._service.watchdog.fatal_error:
            with suppress(TimeoutError):
                await asyncio.wait_for(super().shutdown(sockets), _SHUTDOWN_TIMEOUT_SECONDS)

    def _is_drained(self) -> bool:
        admission, fatal_error = self._service.admission, self._service.watchdog.fatal_error
        grace_period_seconds = _UNHEALTHY_GRACE_PERIOD_SECONDS if fatal_error else 0
        closed_seconds = time.monotonic() - self._last_ready_time
        return admission.is_closed and admission.is_idle and closed_seconds > grace_period_seconds

    async def _reload_model(self) -> None:
        with suppress(SigmafuseError):  # the service has logged the cause
            await self._service.reload_model()
