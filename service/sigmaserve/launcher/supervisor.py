"""Runs a server's processes, and replaces one that dies or hangs.

Only ending its process recovers from a thread that is stuck in a decoder, or from a failed device.
This module imports no model library.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Sequence
from ctypes import c_uint64
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.sharedctypes import RawValue
from types import FrameType

from sigmafuse.core.errors import SigmafuseError
from sigmaserve.launcher.plan import plan_roles
from sigmaserve.launcher.roles import EngineProcess, Role
from sigmaserve.launcher.signals import RELOAD_SIGNALS, STOP_SIGNALS
from sigmaserve.settings import ServeSettings
from sigmaserve.telemetry.logs import configure_json_logging, event_logger

# The last argument is the heartbeat: a shared counter that the process increments while it serves.
EntryPoint = Callable[[Role, c_uint64], object]

# A fork server would be the worker's parent, and would die from a signal to the process group.
_SPAWN_CONTEXT = multiprocessing.get_context("spawn")
# By default, glibc raises its threshold after a large block is freed, and then keeps such blocks.
_ALLOCATOR_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": 8 * 2**20, "MALLOC_TRIM_THRESHOLD_": 16 * 2**20}
_CHECK_INTERVAL_SECONDS = 0.5
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 1, 30


def run_server(settings: ServeSettings, entry_point: EntryPoint) -> int:
    """Supervise `entry_point`, which must be picklable, and return the command's exit status."""
    settings.check_network_exposure()
    configure_json_logging()
    for name, value in _ALLOCATOR_VARIABLES.items():
        os.environ.setdefault(name, str(value))
    with plan_roles(settings) as roles:
        return _Supervisor([_Child(role, entry_point) for role in roles]).supervise_children()


class _Child:
    """One role, and the successive processes that have it."""

    def __init__(self, role: Role, entry_point: EntryPoint) -> None:
        self.role, self._entry_point = role, entry_point
        self.process: BaseProcess | None = None
        self.has_served = False
        self._heartbeat = RawValue(c_uint64)
        self._last_heartbeat = self._missed_count = self._backoff_seconds = 0
        self._start_time = 0.0  # in `time.monotonic()` seconds

    @property
    def is_serving(self) -> bool:
        return self.process is not None and self._heartbeat.value > 0

    def start_if_due(self) -> None:
        if not self.process and time.monotonic() >= self._start_time:
            self._heartbeat.value = self._last_heartbeat = self._missed_count = 0
            process = _SPAWN_CONTEXT.Process(
                target=self._entry_point, args=(self.role, self._heartbeat)
            )
            process.start()
            self.process = process

    def send_signal(self, signal_number: int) -> None:
        if (process := self.process) and process.pid and process.exitcode is None:
            os.kill(process.pid, signal_number)

    def check_heartbeat(self) -> None:
        """Kill the process if its heartbeat starts and then stalls for `stuck_seconds`."""
        # Checks are counted, not timed, so that suspending all processes is not taken for a hang.
        heartbeat = self._heartbeat.value
        self._missed_count = self._missed_count + 1 if 0 < self._last_heartbeat == heartbeat else 0
        self._last_heartbeat = heartbeat
        if self._missed_count * _CHECK_INTERVAL_SECONDS > self.role.settings.stuck_seconds:
            self.send_signal(signal.SIGKILL)

    def take_exit_status(self) -> int | None:
        """Return the exit status once, after the process has ended."""
        if not self.process or (exit_status := self.process.exitcode) is None:
            return None
        self.process = None
        self.has_served |= self._heartbeat.value > 0
        self.role.release_shared_state()
        return exit_status

    def schedule_restart(self, exit_status: int) -> None:
        # Without a heartbeat, a replacement failed to load, and the cause may be temporary.
        doubled = min(max(2 * self._backoff_seconds, _MIN_BACKOFF_SECONDS), _MAX_BACKOFF_SECONDS)
        self._backoff_seconds = 0 if self._heartbeat.value else doubled
        self._start_time = time.monotonic() + self._backoff_seconds
        fields = {"exit_status": exit_status, "backoff_seconds": self._backoff_seconds}
        event_logger.error("restarting", extra={"role": self.role.name, **fields})


class _Supervisor:
    def __init__(self, children: Sequence[_Child]) -> None:
        self._children = children
        self._workers = [child for child in children if not isinstance(child.role, EngineProcess)]
        self._is_stopping = False

    def supervise_children(self) -> int:
        for signal_number in (*STOP_SIGNALS, *RELOAD_SIGNALS):
            signal.signal(signal_number, self._forward_signal)
        try:
            while not self._is_stopping or any(worker.process for worker in self._workers):
                self._start_children()
                sentinels = [child.process.sentinel for child in self._children if child.process]
                ended = wait(sentinels, _CHECK_INTERVAL_SECONDS)
                for child in self._children:
                    if child.process and child.process.sentinel in ended:
                        child.process.join()  # its descriptors close before it can be reaped
                    elif not ended:
                        child.check_heartbeat()
                    if exit_status := self._check_exit(child):
                        return exit_status
            return 0
        finally:
            for child in self._children:
                if child.process:
                    child.process.kill()
                    child.process.join()

    def _start_children(self) -> None:
        for child in self._children:
            if not self._is_stopping:
                child.start_if_due()
                if self._is_stopping:  # the signal may have come before the process had an id
                    child.send_signal(signal.SIGTERM)

    def _check_exit(self, child: _Child) -> int | None:
        """Return an exit status if the child failed before it ever served."""
        if (exit_status := child.take_exit_status()) is None or self._is_stopping:
            return None
        if child.has_served:
            child.schedule_restart(exit_status)
            return None
        if exit_status < 0:
            signal_name = signal.Signals(-exit_status).name
            raise SigmafuseError(
                f"{signal_name} ended the {child.role.name} while it loaded the model"
            )
        return exit_status or 1  # the process has printed the cause

    def _forward_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if signal_number in RELOAD_SIGNALS:  # one worker reloads the models of all
            for worker in [worker for worker in self._workers if worker.is_serving][:1]:
                worker.send_signal(signal_number)
            return
        is_forced_stop = self._is_stopping and signal_number == signal.SIGINT
        self._is_stopping = True
        for worker in self._workers:
            worker.send_signal(signal.SIGKILL if is_forced_stop else signal_number)
