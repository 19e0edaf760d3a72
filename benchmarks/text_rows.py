"""Writes a manifest of short synthetic texts, for timing training and scoring on many rows."""

from pathlib import Path

import numpy as np
import typer

from examples.shapes import write_manifest
from sigmafuse.builtin.resolve import EVERYDAY_LABELS

_LABEL_COUNT = 10


def main(manifest: Path, rows: int = 50_000) -> None:
    """Write MANIFEST. Each text contains its label and four to ten distractor nouns."""
    nouns, rng = EVERYDAY_LABELS.read_text("utf-8").splitlines(), np.random.default_rng(0)
    labels, distractors = nouns[:_LABEL_COUNT], nouns[_LABEL_COUNT:]
    records = []
    for label in rng.choice(labels, rows):
        words = [label, *rng.choice(distractors, rng.integers(4, 11))]
        records.append({"label": label, "text": " ".join(rng.permutation(words))})
    write_manifest(manifest, records)


if __name__ == "__main__":
    typer.run(main)
