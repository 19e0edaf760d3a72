"""Measures how often the built-in model detects speech in the audio of a dataset."""

from contextlib import closing
from pathlib import Path

import numpy as np
import typer

from benchmarks.inputs import select_random_rows
from benchmarks.tables import print_header, print_row
from sigmafuse.builtin.resolve import open_predictor
from sigmafuse.data.manifest import read_manifest
from sigmafuse.inference.predictor import Predictor


def main(manifests: list[Path], split: str = "test", rows: int = 80) -> None:
    """Predict at most --rows audio inputs from each of MANIFESTS, with that manifest's labels."""
    with closing(open_predictor(None)) as predictor:
        print_header(
            "dataset",
            "rows",
            "with a transcript (rows)",
            "with a probability above 0.5 (rows)",
            "mean sigma",
        )
        for manifest in manifests:
            _measure_manifest(predictor, manifest, split, rows)


def _measure_manifest(predictor: Predictor, manifest: Path, split: str, max_row_count: int) -> None:
    all_rows = read_manifest(manifest)
    labels = sorted({label for row in all_rows for label in row.labels})
    rows = select_random_rows([row for row in all_rows if row.split == split], max_row_count)
    results = [predictor.predict(audio=row.read_raw("audio"), labels=labels) for row in rows]
    transcript_count = sum(bool(result.transcript and result.transcript.text) for result in results)
    confident_count = sum(max(result.prediction.probabilities.values()) > 0.5 for result in results)
    mean_sigma = np.mean([result.prediction.sigma for result in results])
    print_row([manifest.parent.name, len(rows), transcript_count, confident_count, mean_sigma])


if __name__ == "__main__":
    typer.run(main)
