"""Compares both back ends with LitServe over HTTP on a GPU, for requests with an image and a text.

The encoders have the default architectures and random weights, so nothing is downloaded.
"""

import base64
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median

import numpy as np
import typer

from benchmarks.processes import Server, start_server, start_sigmaserve
from benchmarks.random_model import create_sample, train_random_model
from benchmarks.tables import print_header, print_row
from benchmarks.wrk import LoadResult, run_load

_BODY_COUNT = 64
_WARM_UP_SECONDS, _LATENCY_SECONDS = 3, 2
_TUNED_PEER_OPTIONS = ("--batch=32", "--workers=12", "--api-servers=4")  # for 16 cores


def main(directory: Path, connections: int = 256, seconds: int = 5, rounds: int = 3) -> None:
    """DIRECTORY holds the generated model, which a later run reuses. It takes about 2 GB."""
    # Exports of random weights stay out of the user's cache.
    os.environ["SIGMASERVE_CACHE_DIR"] = str(directory / "cache")
    train_random_model(directory)
    rng = np.random.default_rng(1)
    samples = [create_sample(rng) for _ in range(_BODY_COUNT)]
    bodies = [{"image": base64.b64encode(image).decode(), "text": text} for image, text in samples]

    def measure_server(context: AbstractContextManager[Server], round_count: int) -> LoadResult:
        with context as server:
            return _measure_server(server, bodies, connections, seconds, round_count)

    peer = [
        "benchmarks.peer",
        *(f"--{name}-encoder={directory / name}" for name in ("image", "text")),
    ]
    tuned_peer = measure_server(start_server([*peer, *_TUNED_PEER_OPTIONS], "/health"), rounds)
    single_peer = measure_server(start_server([*peer, "--batch=32"], "/health"), 1)
    print_header(
        "server",
        "throughput (requests/s)",
        "relative to tuned LitServe",
        "median for one client (ms)",
        "relative to one LitServe worker",
    )

    def print_result(name: str, result: LoadResult) -> None:
        rate, latency = result
        throughput = [f"{rate:,.0f}", f"{rate / tuned_peer.requests_per_second:.2f}"]
        latency_ratio = latency / single_peer.median_milliseconds
        print_row([name, *throughput, f"{latency:.1f}", f"{latency_ratio:.2f}"])

    print_result("LitServe, tuned", tuned_peer)
    print_result("LitServe, one worker", single_peer)
    for backend in ("onnx", "torch"):
        context = start_sigmaserve(directory / "bundle", "--device=cuda", f"--backend={backend}")
        print_result(f"sigmaserve, {backend}", measure_server(context, rounds))


def _measure_server(
    server: Server, bodies: Sequence[object], connections: int, seconds: int, round_count: int
) -> LoadResult:
    """Return the median throughput with `connections`, and the median latency of one client."""
    run_load(server, "/predict", bodies, connections, _WARM_UP_SECONDS)
    results = [
        run_load(server, "/predict", bodies, connections, seconds) for _ in range(round_count)
    ]
    server.client.post("/predict", json=bodies[0]).raise_for_status()  # waits for the backlog
    latency = run_load(server, "/predict", bodies, 1, _LATENCY_SECONDS).median_milliseconds
    return LoadResult(median(result.requests_per_second for result in results), latency)


if __name__ == "__main__":
    typer.run(main)
