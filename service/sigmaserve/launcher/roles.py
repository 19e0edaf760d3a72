"""The kinds of process that the supervisor runs. Each imports the model libraries only in `run`."""

import socket
from abc import ABC, abstractmethod
from ctypes import c_uint64
from dataclasses import dataclass

from sigmaserve.load_table import LoadTable
from sigmaserve.settings import Settings


@dataclass(frozen=True)
class Role(ABC):
    """It is pickled to the new process."""

    name: str
    settings: Settings
    listener: socket.socket

    @abstractmethod
    def run(self, heartbeat: c_uint64) -> int:
        """Return the exit status. Increment `heartbeat` regularly once the process is serving."""

    def release_shared_state(self) -> None:  # noqa: B027
        """The supervisor calls this after the process has ended."""


@dataclass(frozen=True)
class StandaloneWorker(Role):
    url: str

    def run(self, heartbeat: c_uint64) -> int:
        from sigmaserve.launcher.server import run_standalone_worker

        return run_standalone_worker(self.listener, self.settings, self.url, heartbeat)


@dataclass(frozen=True)
class FrontEnd(Role):
    engine_address: str
    load_table: LoadTable

    def run(self, heartbeat: c_uint64) -> int:
        from sigmaserve.launcher.server import run_front_end

        return run_front_end(
            self.listener, self.settings, self.engine_address, self.load_table, heartbeat
        )

    def release_shared_state(self) -> None:
        self.load_table.clear_worker()


@dataclass(frozen=True)
class EngineProcess(Role):
    """Its `listener` accepts the front ends."""

    url: str
    worker_count: int

    def run(self, heartbeat: c_uint64) -> int:
        from sigmaserve.launcher.engine_process import run_engine

        return run_engine(self.listener, self.settings, self.url, self.worker_count, heartbeat)
