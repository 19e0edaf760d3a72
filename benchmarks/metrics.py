"""Scores for predictions, and paired bootstrap intervals for the difference of two models."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.dataset import Dataset
from sigmafuse.evaluation.missing import compute_missing_curve
from sigmafuse.uncertainty.scores import compute_primary_score

Metric = Callable[[Array, Array], float]  # of predictions and targets, both with rows on axis 0

_RESAMPLE_COUNT = 1000


class PairedDifference(NamedTuple):
    """A difference of two scores, and the bounds of its 95% confidence interval."""

    estimate: float
    lower_bound: float
    upper_bound: float

    def format_cells(self) -> list[str]:
        return [f"{value:+.3f}" for value in self]


def get_difference_headings(heading: str = "difference") -> list[str]:
    """Return the headings for `PairedDifference.format_cells`."""
    return [heading, "95% CI lower", "95% CI upper"]


def compute_paired_difference(
    metric: Metric, runs: Sequence[Array], baseline_runs: Sequence[Array], targets: Array
) -> PairedDifference:
    """Return the mean score of `runs` minus that of `baseline_runs`, bootstrapped over rows."""

    def compute_difference(indices: Array) -> float:
        score, baseline_score = (
            compute_mean_score(metric, [run[indices] for run in model_runs], targets[indices])
            for model_runs in (runs, baseline_runs)
        )
        return score - baseline_score

    row_count = len(targets)
    resamples = np.random.default_rng(0).integers(row_count, size=(_RESAMPLE_COUNT, row_count))
    bounds = np.quantile(list(map(compute_difference, resamples)), [0.025, 0.975])
    return PairedDifference(compute_difference(np.arange(row_count)), *bounds)


def compute_mean_score(metric: Metric, runs: Sequence[Array], targets: Array) -> float:
    return float(np.mean([metric(run, targets) for run in runs]))


def compute_accuracy(scores: Array, targets: Array) -> float:
    """Return the fraction of rows whose label with the highest score is a target."""
    return float(targets[np.arange(len(targets)), scores.argmax(1)].mean())


def compute_macro_auroc(scores: Array, targets: Array) -> float:
    """Return the mean AUROC over the labels that have both positive and negative rows."""
    has_both_classes = targets.any(0) & ~targets.all(0)
    ranks, targets = rankdata(scores[:, has_both_classes], axis=0), targets[:, has_both_classes]
    positive_counts = targets.sum(0)
    negative_counts = len(targets) - positive_counts
    mean_ranks = (ranks * targets).sum(0) / positive_counts
    return float(((mean_ranks - (positive_counts + 1) / 2) / negative_counts).mean())


def create_primary_metric(task: Task) -> tuple[str, Metric]:
    """Return the name and the function of the primary score of label masks [rows, labels]."""
    name = "macro-F1" if task == "multi-label" else "accuracy"
    return name, partial(compute_primary_score, task=task)


def create_area_metric(dataset: Dataset, missing_modalities: Sequence[str]) -> Metric:
    """Return the area under the missing-rate curve, of label masks [rows, subsets, labels]."""
    subsets = list(enumerate_subsets(dataset.modalities))

    def compute_area(label_masks: Array, targets: Array) -> float:
        masks_by_subset = dict(zip(subsets, label_masks.swapaxes(0, 1), strict=True))
        return compute_missing_curve(
            masks_by_subset, targets, dataset.task, missing_modalities
        ).area

    return compute_area
