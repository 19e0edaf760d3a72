"""The main loop of the process that runs the models for several front ends."""

import multiprocessing
import signal
import socket
from contextlib import suppress
from ctypes import c_uint64
from multiprocessing.connection import Connection

from sigmafuse.core.process import configure_process
from sigmaserve.launcher.signals import STOP_SIGNALS
from sigmaserve.runtime.loading import ModelLoader, log_startup
from sigmaserve.settings import Settings
from sigmaserve.telemetry.logs import configure_json_logging, event_logger
from sigmaserve.telemetry.metrics import Metrics
from sigmaserve.transport.engine_server import EngineServer

_CHECK_INTERVAL_SECONDS = 0.1


def run_engine(
    listener: socket.socket, settings: Settings, url: str, worker_count: int, heartbeat: c_uint64
) -> int:
    """Serve until the supervisor ends this process, or until it is unhealthy or orphaned."""
    configure_json_logging()
    configure_process(settings.limits)
    metrics = Metrics()
    loader = ModelLoader(settings.bundle, settings.to_model_options(), metrics)
    server = EngineServer(loader.load_predictors, settings, metrics)
    for signal_number in STOP_SIGNALS:  # the front ends still have to finish their requests
        signal.signal(signal_number, signal.SIG_IGN)
    listener.settimeout(_CHECK_INTERVAL_SECONDS)
    supervisor, is_announced = multiprocessing.parent_process(), False
    while server.sessions or (supervisor and supervisor.is_alive()):
        heartbeat.value += 1
        with suppress(TimeoutError):
            server.add_front_end(Connection(listener.accept()[0].detach()))
        server.remove_finished_sessions()
        if cause := server.find_fatal_error():
            event_logger.error("not ready", extra={"cause": cause})
            return 1
        if (
            not is_announced
            and sum(session.is_ready for session in server.sessions) >= worker_count
        ):
            is_announced = True
            log_startup(server.predictors, url)
    return 0
