"""Compares models that are trained and served in the default precision with float32 models."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer

from benchmarks.bundles import ensure_bundles, open_model
from benchmarks.metrics import (
    compute_mean_score,
    compute_paired_difference,
    create_primary_metric,
    get_difference_headings,
)
from benchmarks.tables import print_header, print_row
from sigmafuse.core.arrays import Array
from sigmafuse.core.devices import PrecisionChoice
from sigmafuse.core.results import Task
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.dataset import load_dataset
from sigmafuse.data.rows import Row
from sigmafuse.inference.options import ModelOptions
from sigmafuse.uncertainty.predictions import Predictions


def main(manifest: Path, bundles: Path, float32_bundles: Path, seeds: int = 3) -> None:
    """Compare the default precision with float32.

    Every test row of MANIFEST must have every modality. The directories BUNDLES and
    FLOAT32_BUNDLES store the trained models, which later runs reuse.
    """
    dataset = load_dataset(manifest)
    rows = dataset.splits["test"]
    targets = dataset.build_targets(rows)
    default_paths = ensure_bundles(manifest, bundles, seeds)
    float32_paths = ensure_bundles(manifest, float32_bundles, seeds, "float32")
    with open_model(default_paths[0]) as model:
        print(f"Default precision: {model.predictor.precision}")
    runs_by_configuration = [
        [_predict_in_precision(path, "auto", rows) for path in default_paths],
        [_predict_in_precision(path, "float32", rows) for path in float32_paths],
        [_predict_in_precision(path, "float32", rows) for path in default_paths],
    ]
    metric_name, metric = create_primary_metric(dataset.task)
    print_header(
        "subset",
        f"default ({metric_name})",
        f"float32 ({metric_name})",
        *get_difference_headings(),
        "agreement with float32 (fraction)",
        f"default bundle served in float32 ({metric_name})",
        "agreement with that (fraction)",
    )
    for subset in enumerate_subsets(dataset.modalities):
        default_masks, float32_masks, served_in_float32_masks = (
            [run.get_label_mask(subset) for run in runs] for runs in runs_by_configuration
        )
        difference = compute_paired_difference(metric, default_masks, float32_masks, targets)
        print_row(
            [
                subset,
                compute_mean_score(metric, default_masks, targets),
                compute_mean_score(metric, float32_masks, targets),
                *difference.format_cells(),
                _compute_agreement(default_masks, float32_masks, dataset.task),
                compute_mean_score(metric, served_in_float32_masks, targets),
                _compute_agreement(default_masks, served_in_float32_masks, dataset.task),
            ]
        )


def _predict_in_precision(
    bundle: Path, precision: PrecisionChoice, rows: Sequence[Row]
) -> Predictions:
    with open_model(bundle, ModelOptions(precision=precision)) as model:
        return model.encode_and_predict(rows)


def _compute_agreement(first: Sequence[Array], second: Sequence[Array], task: Task) -> float:
    """Return the fraction of equal rows, or of equal label decisions if `task` is multi-label."""
    is_equal = np.stack(first) == np.stack(second)
    return float(np.mean(is_equal if task == "multi-label" else is_equal.all(-1)))


if __name__ == "__main__":
    typer.run(main)
