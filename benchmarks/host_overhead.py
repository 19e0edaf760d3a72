"""Compares the text throughput of a tiny model with that of a route that only parses JSON.

The model costs almost nothing, so the ratio measures the server's own cost per request, which is
what limits it on a GPU.
"""

import statistics
from pathlib import Path

import numpy as np
import typer

from benchmarks.processes import Server, start_server, start_sigmaserve
from benchmarks.tables import print_header, print_row
from benchmarks.wrk import run_load

_BUNDLE = Path(__file__).parents[1] / "tests/bundles/format-3"
_BODY_COUNT = 500
_BATCH_SIZE = 64


def main(connections: int = 48, seconds: int = 5, rounds: int = 3) -> None:
    rng = np.random.default_rng(0)
    texts: list[object] = [
        {"text": " ".join(f"w{word}" for word in rng.integers(20, size=word_count))}
        for word_count in rng.integers(3, 25, _BODY_COUNT)
    ]
    batches: list[object] = [
        {"items": texts[start : start + _BATCH_SIZE]}
        for start in range(0, 4 * _BATCH_SIZE, _BATCH_SIZE)
    ]

    def measure_rate(server: Server, route: str, bodies: list[object], connections: int) -> float:
        return run_load(server, route, bodies, connections, seconds).requests_per_second

    with (
        start_server(["benchmarks.bare_route"], "/openapi.json") as bare_server,
        start_sigmaserve(_BUNDLE) as server,
    ):
        rates_by_round = [
            (
                measure_rate(bare_server, "/predict", texts, connections),
                measure_rate(server, "/predict", texts, connections),
                _BATCH_SIZE * measure_rate(server, "/predict/batch", batches, 2),
            )
            for _ in range(rounds)
        ]
    print_header("Route", "Texts per second", "Relative to the bare route")
    for index, name in enumerate(("Bare FastAPI route", "/predict", "/predict/batch")):
        rate = statistics.median(rates[index] for rates in rates_by_round)
        ratio = statistics.median(rates[index] / rates[0] for rates in rates_by_round)
        print_row([name, f"{rate:,.0f}", f"{ratio:.2f}"])


if __name__ == "__main__":
    typer.run(main)
