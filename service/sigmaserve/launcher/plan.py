"""Decides which processes a server has, and creates the sockets that they share."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

from joblib import cpu_count

from sigmafuse.backends.driver import check_cuda_driver
from sigmafuse.core.devices import DeviceChoice
from sigmafuse.core.errors import BackendError
from sigmaserve.launcher.roles import EngineProcess, FrontEnd, Role, StandaloneWorker
from sigmaserve.load_table import LoadTable
from sigmaserve.settings import REQUESTS_PER_WORKER, ServeSettings

_MAX_DEFAULT_WORKER_COUNT = 16  # more would saturate the engine, and each loads the tokenizers
_GPU_WORKERS_PER_CORE = 3 / 4  # decoding is the limit, and the engine needs the other cores
_CPU_WORKERS_PER_CORE = 1 / 8  # the encoders need nearly every core


def choose_worker_count(device: DeviceChoice) -> int:
    workers_per_core = _CPU_WORKERS_PER_CORE
    if device != "cpu":
        with suppress(BackendError):  # the process that loads the model reports the cause
            check_cuda_driver()
            workers_per_core = _GPU_WORKERS_PER_CORE
    return max(1, min(int(workers_per_core * cpu_count()), _MAX_DEFAULT_WORKER_COUNT))


@contextmanager
def plan_roles(settings: ServeSettings) -> Iterator[list[Role]]:
    """The sockets outlive each process, so connections wait in the backlog for a replacement."""
    worker_count = settings.workers or choose_worker_count(settings.device)
    max_requests = settings.max_requests or REQUESTS_PER_WORKER * worker_count
    settings = settings.model_copy(update={"max_requests": max_requests})
    with _bind_port(settings) as listener:
        url = settings.format_url(listener.getsockname()[1])
        if worker_count == 1:
            yield [StandaloneWorker("worker", settings, listener, url)]
            return
        with _create_engine_listener() as engine_listener:
            address, load_table = engine_listener.getsockname(), LoadTable(worker_count)
            yield [
                EngineProcess("engine", settings, engine_listener, url, worker_count),
                *(
                    FrontEnd(
                        f"worker-{index}",
                        settings,
                        listener,
                        address,
                        load_table.select_worker(index),
                    )
                    for index in range(worker_count)
                ),
            ]


@contextmanager
def _bind_port(settings: ServeSettings) -> Iterator[socket.socket]:
    """Binding first reports a port that is in use before the minutes that loading may take."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    with socket.socket(family, proto=socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((settings.host, settings.port))
        except OSError as error:
            raise settings.create_listen_error(error) from error
        yield listener


@contextmanager
def _create_engine_listener() -> Iterator[socket.socket]:
    """Only this user can connect, because the socket's directory has mode 0700."""
    with (
        TemporaryDirectory(prefix="sigmaserve-") as directory,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(f"{directory}/engine")
        listener.listen()
        yield listener
