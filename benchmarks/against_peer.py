"""Compares sigmaserve with the LitServe peer over HTTP, in one run on the same image+text rows."""

import base64
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median

import typer
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.inputs import select_random_rows
from benchmarks.processes import Server, start_server, start_sigmaserve
from benchmarks.tables import print_header, print_row
from benchmarks.timing import measure_seconds
from sigmafuse.data.manifest import read_manifest
from sigmafuse.data.rows import Row

_WARMUP_REQUESTS = 8
_SEQUENTIAL_REQUESTS = 16  # in each round
_CONCURRENT_REQUESTS = 48  # in each round
_REQUESTS_PER_ROUND = _SEQUENTIAL_REQUESTS + _CONCURRENT_REQUESTS

RequestBody = dict[str, str | bytes]


@dataclass(frozen=True)
class LoadGenerator:
    """Sends requests to one server, and records their timings."""

    server: Server
    client_count: int
    latencies: list[float] = field(default_factory=list)  # in seconds, for each request
    throughputs: list[float] = field(default_factory=list)  # in requests/s, for each round

    def record_latencies(self, bodies: Sequence[RequestBody]) -> None:
        self.latencies.extend(measure_seconds(partial(self._post_json, body)) for body in bodies)

    def record_throughput(self, bodies: Sequence[RequestBody]) -> None:
        self.throughputs.append(len(bodies) / self.send_concurrently(bodies))

    def send_concurrently(self, bodies: Sequence[RequestBody]) -> float:
        """Return the elapsed time in seconds."""
        with ThreadPoolExecutor(self.client_count) as pool:
            return measure_seconds(lambda: list(pool.map(self._post_json, bodies)))

    def compute_summary(self) -> dict[tuple[str, str], float]:
        """Return each measurement by its name and unit."""
        return {
            (f"throughput, {self.client_count} clients", "requests/s"): median(self.throughputs),
            ("median latency, 1 client", "ms"): 1000 * median(self.latencies),
            ("resident memory after the run", "MiB"): self.server.read_resident_mib(),
            ("startup time", "s"): self.server.startup_seconds,
        }

    def _post_json(self, body: RequestBody) -> None:
        self.server.client.post("/predict", json=body).raise_for_status()


def main(manifest: Path, bundle: Path, clients: int = 8, rounds: int = 5) -> None:
    """Compare the throughput, latency, memory and startup time of both servers.

    No server receives a row twice. In each round, one server is suspended while the other is
    timed.
    """
    row_count = _WARMUP_REQUESTS + rounds * _REQUESTS_PER_ROUND
    bodies = list(map(_build_body, select_random_rows(read_manifest(manifest), row_count)))
    with (
        start_sigmaserve(bundle) as server,
        start_server(["benchmarks.peer"], "/health") as peer_server,
    ):
        load, peer_load = LoadGenerator(server, clients), LoadGenerator(peer_server, clients)
        load.send_concurrently(bodies[:_WARMUP_REQUESTS])
        peer_load.send_concurrently(bodies[:_WARMUP_REQUESTS])
        encoder_seconds = 0.0
        for round_bodies in batched(bodies[_WARMUP_REQUESTS:], _REQUESTS_PER_ROUND):
            sequential_bodies = round_bodies[:_SEQUENTIAL_REQUESTS]
            concurrent_bodies = round_bodies[_SEQUENTIAL_REQUESTS:]
            with peer_server.suspend_processes():
                initial_encoder_seconds = _fetch_encoder_seconds(server)
                load.record_latencies(sequential_bodies)
                encoder_seconds += _fetch_encoder_seconds(server) - initial_encoder_seconds
                load.record_throughput(concurrent_bodies)
            with server.suspend_processes():
                peer_load.record_latencies(sequential_bodies)
                peer_load.record_throughput(concurrent_bodies)
        _print_comparison(load, peer_load)
    overhead_fraction = 1 - encoder_seconds / sum(load.latencies)
    print(f"With one client, {overhead_fraction:.1%} of the latency is outside the encoders.")


def _build_body(row: Row) -> RequestBody:
    image = row.read_raw("image")
    assert isinstance(image, bytes)
    return {"image": base64.b64encode(image).decode(), "text": row.read_raw("text")}


def _fetch_encoder_seconds(server: Server) -> float:
    return next(
        sample.value
        for metric in text_string_to_metric_families(server.client.get("/metrics").text)
        for sample in metric.samples
        if sample.name == "sigmaserve_stage_seconds_sum" and sample.labels == {"stage": "encode"}
    )


def _print_comparison(load: LoadGenerator, peer_load: LoadGenerator) -> None:
    summary, peer_summary = load.compute_summary(), peer_load.compute_summary()
    print_header("server", *(f"{name} ({unit})" for name, unit in summary))
    print_row(["sigmaserve", *(f"{value:.1f}" for value in summary.values())])
    print_row(["peer", *(f"{value:.1f}" for value in peer_summary.values())])

    print_header("measurement", "sigmaserve / peer (ratio)")
    for (name, unit), value in summary.items():
        print_row([name, f"{value / peer_summary[name, unit]:.2f}"])
    pairs = zip(load.throughputs, peer_load.throughputs, strict=True)
    ratios = [throughput / peer_throughput for throughput, peer_throughput in pairs]
    print(f"\nThe throughput ratio of a round ranged from {min(ratios):.2f} to {max(ratios):.2f}.")


if __name__ == "__main__":
    typer.run(main)
