"""Sends requests at a fixed multiple of a server's peak throughput, and measures its goodput."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import cycle
from pathlib import Path
from typing import Annotated, NamedTuple

import httpx
import numpy as np
import typer
import uvloop

from benchmarks.inputs import read_row_inputs, select_random_rows
from benchmarks.processes import start_sigmaserve
from benchmarks.tables import print_header, print_row
from sigmafuse.data.manifest import read_manifest
from sigmafuse.data.rows import Row

_MAX_ROW_COUNT = 200
_PEAK_DURATION_SECONDS = 15
_PEAK_CLIENT_COUNT = 16
_MAX_IDLE_SECONDS = 2  # the server may close a connection that has been idle for longer
_LIVENESS_REQUEST = b"GET /health/live HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"
_LIVENESS_REQUESTS_PER_SECOND = 10


class IdleConnection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    release_time: float


class ReplayClient:
    """Sends serialized requests. httpx would use much of the CPU that the server needs."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle_connections: list[IdleConnection] = []
        # In seconds, by status code or by the name of an exception.
        self.latencies: dict[int | str, list[float]] = defaultdict(list)

    async def send_request(self, request: bytes) -> None:
        start_time = time.perf_counter()
        outcome: int | str
        try:
            reader, writer = await self._acquire_connection()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            [content_length] = re.findall(rb"content-length: (\d+)", head)
            await reader.readexactly(int(content_length))
            self._idle_connections.append(IdleConnection(reader, writer, time.perf_counter()))
            outcome = int(head[9:12])
        except (OSError, EOFError) as error:
            outcome = type(error).__name__
        self.latencies[outcome].append(time.perf_counter() - start_time)

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop().writer.close()

    async def _acquire_connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Reuse the most recently released connection, or open a new one."""
        if self._idle_connections:
            reader, writer, release_time = self._idle_connections.pop()
            if time.perf_counter() - release_time < _MAX_IDLE_SECONDS:
                return reader, writer
            writer.close()
        return await asyncio.open_connection("127.0.0.1", self._port)


def main(
    manifest: Path,
    bundle: Path,
    load_factor: Annotated[
        float, typer.Option("--times", help="The request rate, as a multiple of the peak.")
    ] = 10,
    seconds: Annotated[float, typer.Option(help="The duration of the overload.")] = 120,
) -> None:
    """Overload a server on loopback with the rows of MANIFEST.

    The peak throughput is measured before and after the overload, with clients that wait for each
    response.
    """
    rows = select_random_rows(read_manifest(manifest), _MAX_ROW_COUNT)
    requests = list(map(_serialize_request, rows))
    with start_sigmaserve(bundle) as server:
        initial_peak = uvloop.run(_measure_peak_throughput(server.port, requests))
        rate = load_factor * initial_peak
        load_client, liveness_client = ReplayClient(server.port), ReplayClient(server.port)
        elapsed_seconds = uvloop.run(
            _run_overload(load_client, liveness_client, requests, rate, seconds)
        )
        final_peak = uvloop.run(_measure_peak_throughput(server.port, requests))

    goodput = len(load_client.latencies[200]) / elapsed_seconds
    print_header(
        "peak before (requests/s)",
        "peak after (requests/s)",
        "offered load (requests/s)",
        "goodput (requests/s)",
        "goodput / mean peak (ratio)",
    )
    rates = [f"{value:.1f}" for value in (initial_peak, final_peak, rate, goodput)]
    print_row([*rates, f"{2 * goodput / (initial_peak + final_peak):.2f}"])
    print_header("route", "outcome", "requests", "median (ms)", "p99 (ms)", "maximum (ms)")
    for route, client in (("/predict", load_client), ("/health/live", liveness_client)):
        for outcome, latencies in client.latencies.items():
            if latencies:
                quantiles_ms = 1000 * np.quantile(latencies, [0.5, 0.99, 1])
                cells = [f"{quantile:.0f}" for quantile in quantiles_ms]
                print_row([route, outcome, len(latencies), *cells])


def _serialize_request(row: Row) -> bytes:
    request = httpx.Request("POST", "http://127.0.0.1/predict", files=read_row_inputs(row))
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    return f"POST /predict HTTP/1.1\r\n{headers}\r\n".encode() + request.read()


async def _measure_peak_throughput(port: int, requests: Sequence[bytes]) -> float:
    """Return the successful requests per second under a closed-loop load."""
    start_time, request_stream = time.perf_counter(), cycle(requests)
    with closing(ReplayClient(port)) as client:

        async def send_until_deadline() -> None:
            while time.perf_counter() - start_time < _PEAK_DURATION_SECONDS:
                await client.send_request(next(request_stream))

        await asyncio.gather(*(send_until_deadline() for _ in range(_PEAK_CLIENT_COUNT)))
        if 200 not in client.latencies:
            raise RuntimeError(f"No request succeeded. The outcomes were {list(client.latencies)}.")
        return len(client.latencies[200]) / (time.perf_counter() - start_time)


async def _run_overload(
    load_client: ReplayClient,
    liveness_client: ReplayClient,
    requests: Sequence[bytes],
    rate: float,
    duration_seconds: float,
) -> float:
    """Send an open-loop load of `rate` requests per second. Return the elapsed seconds."""
    start_time = time.perf_counter()

    async def send_at_rate(client: ReplayClient, stream: Iterator[bytes], rate: float) -> None:
        async with asyncio.TaskGroup() as tasks:
            for offset in np.arange(0, duration_seconds, 1 / rate).tolist():
                await asyncio.sleep(start_time + offset - time.perf_counter())
                tasks.create_task(client.send_request(next(stream)))

    with closing(load_client), closing(liveness_client):
        await asyncio.gather(
            send_at_rate(load_client, cycle(requests), rate),
            send_at_rate(
                liveness_client, cycle([_LIVENESS_REQUEST]), _LIVENESS_REQUESTS_PER_SECOND
            ),
        )
        return time.perf_counter() - start_time


if __name__ == "__main__":
    typer.run(main)
