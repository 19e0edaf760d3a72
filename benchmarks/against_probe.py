"""Compares models from several seeds with the linear probe, for each subset of the modalities."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer

from benchmarks.bundles import ensure_bundles, open_model
from benchmarks.metrics import (
    Metric,
    compute_accuracy,
    compute_macro_auroc,
    compute_mean_score,
    compute_paired_difference,
    create_area_metric,
    get_difference_headings,
)
from benchmarks.probe import embed_splits, embed_training_splits, fit_probe
from benchmarks.tables import print_header, print_row
from sigmafuse.core.arrays import Array
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.dataset import load_dataset
from sigmafuse.uncertainty.scores import compute_macro_f1


def main(manifest: Path, bundles: Path, seeds: int = 3) -> None:
    """Compare sigmaserve with the probe on the same test rows.

    MANIFEST needs train, val and test rows that have every modality. The directory BUNDLES stores
    the trained models, which later runs reuse. The refitted probe also trains on the val rows.
    """
    dataset, runs = load_dataset(manifest), []
    paths = ensure_bundles(manifest, bundles, seeds)
    for path in paths:
        with open_model(path) as model:
            runs.append(model.encode_and_predict(dataset.splits["test"]))
    with open_model(paths[-1]) as model:
        training, validation = embed_training_splits(model, dataset)
        embeddings, targets = embed_splits(model, dataset, "test")

    def print_comparison(
        name: str, subset: str, metric: Metric, outputs: Sequence[Array], baselines: Sequence[Array]
    ) -> None:
        cells = [name, subset, compute_mean_score(metric, outputs, targets)]
        for baseline in baselines:
            difference = compute_paired_difference(metric, outputs, [baseline], targets)
            cells += [metric(baseline, targets), *difference.format_cells()]
        print_row(cells)

    print_header(
        "metric",
        "subset",
        "sigmaserve (score)",
        "probe (score)",
        *get_difference_headings("sigmaserve minus probe"),
        "refitted probe (score)",
        *get_difference_headings("sigmaserve minus refitted probe"),
    )
    subsets, probe_masks_by_subset = list(enumerate_subsets(dataset.modalities)), []
    for subset in subsets:
        tuned_probe = fit_probe(dataset.task, subset, training, validation)
        probes = tuned_probe, tuned_probe.refit(training, validation)
        probe_probabilities = [probe.predict_probabilities(embeddings) for probe in probes]
        probe_masks = [probe.predict_label_mask(embeddings) for probe in probes]
        probe_masks_by_subset.append(probe_masks)
        probabilities = [run.get_probabilities(subset) for run in runs]
        if dataset.task == "multi-label":
            masks = [run.get_label_mask(subset) for run in runs]
            print_comparison("macro-F1", subset, compute_macro_f1, masks, probe_masks)
            name, metric = "macro AUROC", compute_macro_auroc
        else:
            name, metric = "accuracy", compute_accuracy
        print_comparison(name, subset, metric, probabilities, probe_probabilities)
    if len(subsets) > 1:
        print_comparison(
            "missing-rate area",
            "missing-both",
            create_area_metric(dataset, dataset.modalities),
            [np.stack([run.get_label_mask(subset) for subset in subsets], 1) for run in runs],
            list(np.stack(probe_masks_by_subset, 2)),
        )


if __name__ == "__main__":
    typer.run(main)
