"""Measures coverage, and the error rate of accepted predictions, over random calibration splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from scipy.special import logit

from benchmarks.bundles import ensure_bundles, open_model
from benchmarks.metrics import compute_paired_difference, get_difference_headings
from benchmarks.probe import embed_splits, fit_probe
from benchmarks.tables import print_header, print_row
from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task
from sigmafuse.data.dataset import Dataset, load_dataset
from sigmafuse.evaluation.subsets import COVERAGES, measure_sets
from sigmafuse.uncertainty.conformal import compute_prediction_sets
from sigmafuse.uncertainty.fit_calibration import fit_calibration
from sigmafuse.uncertainty.outputs import OutputBatch
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.review import ReviewPolicy
from sigmafuse.uncertainty.scores import compute_row_f1

_SIGMASERVE, _PROBE = "sigmaserve", "probe"

# One tuple for each split, by subset, target (coverage or error rate) and model name.
Measurements = Mapping[tuple[str, float, str], list[tuple[float, ...]]]


class ModelOutputs(NamedTuple):
    name: str
    output_keys: dict[str, str]  # for each subset, the key under which `outputs` holds it
    outputs: OutputBatch


def main(
    manifest: Path,
    bundles: Path,
    error_rate: Annotated[list[float], typer.Option(help="A target error rate. Repeatable.")],
    seeds: int = 3,
    splits: int = 100,
) -> None:
    """Check the guarantees of sigmaserve, and of a probe with the same calibration.

    For each seed, the calibration and test rows are pooled, and split again at random into parts
    of the original sizes. The directory BUNDLES stores the trained models, which later runs reuse.
    """
    set_measurements: Measurements = defaultdict(list)
    review_measurements: Measurements = defaultdict(list)
    for seed, bundle in enumerate(ensure_bundles(manifest, bundles, seeds)):
        dataset, rng = load_dataset(manifest, seed=seed), np.random.default_rng(seed)
        models, targets = _predict_pooled_rows(bundle, dataset)
        for _ in range(splits):
            calibration_indices, test_indices = np.split(
                rng.permutation(len(targets)), [len(dataset.splits["calibration"])]
            )
            for name, output_keys, outputs in models:
                for rate in error_rate:
                    predictions = _calibrate_on_rows(
                        outputs, targets, calibration_indices, dataset.task, rate
                    )
                    for subset, key in output_keys.items():
                        review_measurements[subset, rate, name].append(
                            _measure_review(predictions, key, targets, test_indices)
                        )
                # Prediction sets do not depend on the error rate, so the last calibration is used.
                for subset, key in output_keys.items():
                    for coverage in COVERAGES:
                        label_sets = compute_prediction_sets(predictions, key, coverage)
                        set_metrics = measure_sets(label_sets[test_indices], targets[test_indices])
                        set_measurements[subset, coverage, name].append(
                            (set_metrics.coverage, set_metrics.size)
                        )
    _print_set_table(set_measurements)
    _print_review_table(review_measurements)


def _predict_pooled_rows(bundle: Path, dataset: Dataset) -> tuple[list[ModelOutputs], Array]:
    """Return the outputs of the bundle and of each subset's probe, and the rows' targets."""
    with open_model(bundle) as model:
        rows = dataset.splits["calibration"] + dataset.splits["test"]
        outputs = model.encode_and_predict(rows).outputs
        embeddings, targets = embed_splits(model, dataset, "calibration", "test")
        training, validation = (embed_splits(model, dataset, name) for name in ("train", "val"))
    subsets = list(outputs.subset_index)
    models = [ModelOutputs(_SIGMASERVE, {subset: subset for subset in subsets}, outputs)]
    for subset in subsets:
        probe = fit_probe(dataset.task, subset, training, validation).refit(training, validation)
        probe_outputs = _convert_to_outputs(probe.predict_probabilities(embeddings), dataset.task)
        models.append(ModelOutputs(_PROBE, {subset: _PROBE}, probe_outputs))
    return models, targets


def _convert_to_outputs(probabilities: Array, task: Task) -> OutputBatch:
    """Represent a probe as a model with one modality, whose inputs raise no review flag."""
    clipped = probabilities.astype(np.float64).clip(1e-12, 1 - 1e-12)
    logits = logit(clipped) if task == "multi-label" else np.log(clipped)
    zeros = np.zeros((len(logits), 1))
    return OutputBatch.from_complete_rows([_PROBE], logits[:, None], zeros, zeros, zeros)


def _calibrate_on_rows(
    outputs: OutputBatch, targets: Array, indices: Array, task: Task, error_rate: float
) -> Predictions:
    """Return predictions for all rows, with a calibration that is fitted on `indices` only."""
    calibration_outputs = outputs.select_rows(indices)
    calibration = fit_calibration(calibration_outputs, targets[indices], indices, task, error_rate)
    return Predictions(outputs, calibration, task)


def _measure_review(
    predictions: Predictions, subset: str, targets: Array, test_indices: Array
) -> tuple[float, float, float]:
    """Return the test rows' accepted fraction and error rate, and the pooled rows' error rate."""
    is_accepted = ReviewPolicy(predictions).get_accepted_mask(subset)
    errors = 1 - compute_row_f1(predictions.get_label_mask(subset), targets)
    test_error_rate, pooled_error_rate = (
        errors[indices] @ is_accepted[indices] / max(is_accepted[indices].sum(), 1)
        for indices in (test_indices, slice(None))
    )
    return is_accepted[test_indices].mean(), test_error_rate, pooled_error_rate


def _print_set_table(measurements: Measurements) -> None:
    print_header(
        "subset",
        "target coverage (fraction)",
        "coverage (fraction)",
        "standard error",
        "set size (labels)",
        "probe set size (labels)",
        *get_difference_headings(),
    )
    for subset, target in dict.fromkeys(key[:2] for key in measurements):
        coverages, sizes = np.transpose(measurements[subset, target, _SIGMASERVE])
        _, probe_sizes = np.transpose(measurements[subset, target, _PROBE])
        standard_error = f"{coverages.std() / len(coverages) ** 0.5:.4f}"
        comparison = _compare_means(sizes, probe_sizes)
        print_row([subset, f"{target:g}", coverages.mean(), standard_error, *comparison])


def _print_review_table(measurements: Measurements) -> None:
    print_header(
        "subset",
        "target error rate (fraction)",
        "error rate (fraction)",
        "above target on test rows (fraction of splits)",
        "above target on pooled rows (fraction of splits)",
        "accepted (fraction)",
        "probe accepted (fraction)",
        *get_difference_headings(),
    )
    for subset, target in dict.fromkeys(key[:2] for key in measurements):
        fractions, test_rates, pooled_rates = np.transpose(
            measurements[subset, target, _SIGMASERVE]
        )
        probe_fractions, _, _ = np.transpose(measurements[subset, target, _PROBE])
        mean_rate = fractions @ test_rates / fractions.sum() if fractions.any() else "-"
        violation_rates = [np.mean(rates > target) for rates in (test_rates, pooled_rates)]
        comparison = _compare_means(fractions, probe_fractions)
        print_row([subset, f"{target:g}", mean_rate, *violation_rates, *comparison])


def _compare_means(values: Array, probe_values: Array) -> Sequence[object]:
    """Return the table cells for both means and their difference.

    The interval is bootstrapped over splits, so it holds only for this pool of rows.
    """
    difference = compute_paired_difference(
        lambda run, _: run.mean(), [values], [probe_values], values
    )
    return [values.mean(), probe_values.mean(), *difference.format_cells()]


if __name__ == "__main__":
    typer.run(main)
