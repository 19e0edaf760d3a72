"""Compares the HTTP throughput of two bundles on the rows of a manifest, in alternating rounds."""

import base64
from pathlib import Path
from statistics import median

import typer

from benchmarks.processes import start_sigmaserve
from benchmarks.tables import print_header, print_row
from benchmarks.wrk import run_load
from sigmafuse.data.manifest import read_manifest

_BODY_COUNT = 100


def main(
    manifest: Path,
    bundle: Path,
    baseline: Path,
    connections: int = 8,
    seconds: int = 5,
    rounds: int = 5,
) -> None:
    bodies = [
        {
            name: base64.b64encode(cell.read_bytes()).decode() if isinstance(cell, Path) else cell
            for name, cell in row.cells.items()
        }
        for row in read_manifest(manifest)[:_BODY_COUNT]
    ]
    with start_sigmaserve(bundle) as server, start_sigmaserve(baseline) as baseline_server:
        rates = []
        for _ in range(rounds):
            rates.append([])
            for target in (server, baseline_server):
                result = run_load(target, "/predict", bodies, connections, seconds)
                target.client.post("/predict", json=bodies[0])  # waits for the backlog
                rates[-1].append(result.requests_per_second)
    ratios = [rate / baseline_rate for rate, baseline_rate in rates]
    print_header("bundle (requests/s)", "baseline (requests/s)", "ratio", "lowest", "highest")
    print_row([*map(median, zip(*rates, strict=True)), median(ratios), min(ratios), max(ratios)])


if __name__ == "__main__":
    typer.run(main)
