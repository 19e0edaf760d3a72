"""Trains without a quarter of the labels, and measures how many of their rows go to review."""

import csv
from pathlib import Path

import numpy as np
import typer

from benchmarks.bundles import open_model
from benchmarks.tables import print_header, print_row
from sigmafuse.bundle.metadata import METADATA_FILE
from sigmafuse.data.dataset import load_dataset
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.train import train
from sigmafuse.uncertainty.review import ReviewPolicy

_UNSEEN_FRACTION = 0.25
_KNOWN_ACCEPTANCE = 0.9


def main(manifest: Path, directory: Path) -> None:
    """MANIFEST is a single-label CSV file of texts. DIRECTORY receives the trained model."""
    dataset, bundle = load_dataset(manifest), directory / "model"
    shuffled_labels = np.random.default_rng(1).permutation(dataset.labels)
    unseen_labels = set(shuffled_labels[: round(_UNSEEN_FRACTION * len(shuffled_labels))])
    if not (bundle / METADATA_FILE).exists():
        directory.mkdir(parents=True, exist_ok=True)
        with (
            manifest.open(newline="") as source,
            (directory / "known.csv").open("w", newline="") as target,
        ):
            reader = csv.DictReader(source)
            writer = csv.DictWriter(target, reader.fieldnames or [])
            writer.writeheader()
            writer.writerows(row for row in reader if row["label"] not in unseen_labels)
        train(directory / "known.csv", bundle, TrainingOptions(finetune="off"))
    rows = dataset.splits["test"]
    with open_model(bundle) as model:
        predictions = model.encode_and_predict(rows)
    is_unseen = np.array([row.labels[0] in unseen_labels for row in rows])
    novelty, confidence = predictions.outputs.novelty[:, 0], predictions.get_confidence("text")
    policies = {
        "default settings": ~ReviewPolicy(predictions).get_accepted_mask("text"),
        "novelty alone": novelty > np.quantile(novelty[~is_unseen], _KNOWN_ACCEPTANCE),
        "confidence alone": confidence < np.quantile(confidence[~is_unseen], 1 - _KNOWN_ACCEPTANCE),
    }
    print_header("policy", "known rows accepted (fraction)", "unseen rows reviewed (fraction)")
    for name, is_reviewed in policies.items():
        print_row([name, 1 - is_reviewed[~is_unseen].mean(), is_reviewed[is_unseen].mean()])


if __name__ == "__main__":
    typer.run(main)
