"""Compares `sigmaserve predict` with HTTP requests for the same rows, and scales it tenfold."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import typer

from benchmarks.inputs import read_row_inputs
from benchmarks.processes import CommandUsage, measure_command, start_sigmaserve
from benchmarks.tables import print_header, print_row
from benchmarks.timing import measure_seconds
from examples.shapes import write_manifest
from sigmafuse.data.manifest import read_manifest
from sigmafuse.data.rows import Row

_SCALE_FACTOR = 10


def main(manifest: Path, bundle: Path, rows: int = 400, clients: int = 16, rounds: int = 3) -> None:
    """Measure the throughput and peak memory of batch scoring.

    Both timings include loading the model. MANIFEST must have no empty cells. Its rows are
    repeated if it has too few.
    """
    large_rows = list(islice(cycle(read_manifest(manifest.absolute())), _SCALE_FACTOR * rows))
    small_rows = large_rows[:rows]
    measurements = [
        (
            *_measure_predict_command(bundle, small_rows),
            measure_seconds(lambda: _predict_over_http(bundle, small_rows, clients)),
        )
        for _ in range(rounds)
    ]
    command_seconds, peak_mib, http_seconds = map(median, zip(*measurements, strict=True))
    large_usage = _measure_predict_command(bundle, large_rows)

    print_header("rows", "throughput (rows/s)", "speedup over HTTP (ratio)", "peak memory (MiB)")
    speedup = f"{http_seconds / command_seconds:.2f}"
    print_row([f"{rows:,}", f"{rows / command_seconds:.1f}", speedup, f"{peak_mib:,}"])
    large_throughput = f"{len(large_rows) / large_usage.seconds:.1f}"
    print_row([f"{len(large_rows):,}", large_throughput, "", f"{large_usage.peak_mib:,}"])


def _measure_predict_command(bundle: Path, rows: Sequence[Row]) -> CommandUsage:
    with TemporaryDirectory() as directory:
        table = write_manifest(Path(directory) / "rows.csv", [dict(row.cells) for row in rows])
        output_path = table.with_stem("scored")
        return measure_command("predict", "--model", bundle, table, "--out", output_path)


def _predict_over_http(bundle: Path, rows: Sequence[Row], client_count: int) -> None:
    with start_sigmaserve(bundle) as server, ThreadPoolExecutor(client_count) as pool:

        def post_row(row: Row) -> None:
            server.post_form("/predict", read_row_inputs(row), include="subsets")

        list(pool.map(post_row, rows))


if __name__ == "__main__":
    typer.run(main)
