"""Runs servers on loopback and `sigmaserve` commands, and measures their time and memory."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

_STARTUP_TIMEOUT_SECONDS = 900  # the first start builds the built-in model


@dataclass(frozen=True)
class Server:
    client: httpx.Client
    process: psutil.Process
    port: int
    startup_seconds: float

    def post_form(
        self,
        route: str,
        inputs: Mapping[str, bytes | str],
        expected_status: int = 200,
        **fields: str | list[str],
    ) -> None:
        response = self.client.post(route, files=inputs, data=fields)
        if response.status_code != expected_status:
            raise RuntimeError(
                f"POST {route} returned status {response.status_code} "
                f"instead of {expected_status}: {response.text}"
            )

    def read_resident_mib(self) -> int:
        return self._sum_status_field("VmRSS") // 1024

    def read_peak_resident_mib(self) -> int:
        return self._sum_status_field("VmHWM") // 1024

    @contextmanager
    def suspend_processes(self) -> Iterator[None]:
        """Keep the server off the CPU. An idle server may still poll its queue."""
        processes = _list_process_tree(self.process)
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                process.resume()

    def _sum_status_field(self, field: str) -> int:
        """Return a field of /proc/PID/status in KiB, summed over the server's processes."""
        paths = (
            Path(f"/proc/{process.pid}/status") for process in _list_process_tree(self.process)
        )
        return sum(int(path.read_text().split(f"{field}:")[1].split()[0]) for path in paths)


class CommandUsage(NamedTuple):
    seconds: float
    peak_mib: int


def start_sigmaserve(bundle: Path | None, *options: str) -> AbstractContextManager[Server]:
    """Serve `bundle`, or the built-in model if it is `None`."""
    return start_server(["sigmaserve", "serve", *filter(None, [bundle]), *options], "/health/ready")


@contextmanager
def start_server(arguments: Sequence[str | Path], readiness_route: str) -> Iterator[Server]:
    """Run `python -m ARGUMENTS --port PORT`, and wait until `readiness_route` succeeds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client:
        start_time = time.perf_counter()
        command = [sys.executable, "-m", *arguments, "--port", str(port)]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        try:
            _wait_until_ready(process, client, readiness_route)
            yield Server(client, process, port, time.perf_counter() - start_time)
        finally:
            with suppress(psutil.NoSuchProcess):
                _kill_process_tree(process)
            process.wait()


def measure_command(*arguments: str | Path) -> CommandUsage:
    """Run `sigmaserve ARGUMENTS`.

    On Linux, the reported peak is at least this process's resident memory, which the child
    inherits. Callers must therefore not import torch.
    """
    start_time, command = time.perf_counter(), [sys.executable, "-m", "sigmaserve", *arguments]
    process = subprocess.Popen(command, stdout=sys.stderr)
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return CommandUsage(time.perf_counter() - start_time, usage.ru_maxrss // 1024)


def _wait_until_ready(process: psutil.Popen, client: httpx.Client, route: str) -> None:
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get(route).is_success:
                return
        if (exit_code := process.poll()) is not None:
            raise RuntimeError(f"The server exited with code {exit_code} before it was ready.")
        time.sleep(0.05)
    raise TimeoutError(f"GET {route} did not succeed within {_STARTUP_TIMEOUT_SECONDS} s.")


def _list_process_tree(root: psutil.Process) -> list[psutil.Process]:
    return [*root.children(recursive=True), root]


def _kill_process_tree(root: psutil.Process) -> None:
    for process in _list_process_tree(root):
        with suppress(psutil.NoSuchProcess):
            process.kill()
