"""Classification metrics. All array arguments are [rows, labels]."""

import numpy as np
from pydantic import BaseModel

from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task


class SubsetScores(BaseModel):
    rows: int
    accuracy: float  # if multi-label, the fraction of correct decisions over all rows and labels
    macro_f1: float
    log_loss: float


def score_subset(
    probabilities: Array, label_mask: Array, targets: Array, task: Task
) -> SubsetScores:
    if task == "multi-label":
        is_correct = label_mask == targets
        likelihood = np.where(targets, probabilities, 1 - probabilities)
    else:
        is_correct, likelihood = label_mask[targets], probabilities[targets]
    return SubsetScores(
        rows=len(targets),
        accuracy=is_correct.mean(),
        macro_f1=compute_macro_f1(label_mask, targets),
        log_loss=-np.log(likelihood.clip(1e-15)).mean(),
    )


def compute_macro_f1(label_mask: Array, targets: Array) -> float:
    """Return the mean F1 over the labels that occur in `targets` or in `label_mask`."""
    denominators = label_mask.sum(0) + targets.sum(0)
    true_positives = (label_mask * targets).sum(0)
    if not (is_defined := denominators > 0).any():
        return 1.0
    return float((2 * true_positives[is_defined] / denominators[is_defined]).mean())


def compute_row_f1(label_mask: Array, targets: Array) -> Array:
    """Return each row's F1 [rows], which for a single label is 1 if it is correct and else 0.

    It is 1 if a row has no label, and none is predicted.
    If `targets` holds probabilities, the result is the F1 of the expected counts.
    """
    denominators = label_mask.sum(1) + targets.sum(1)
    f1 = 2 * (label_mask * targets).sum(1) / np.maximum(denominators, 1e-12)
    return np.asarray(np.where(denominators > 0, f1, 1.0))


def compute_primary_score(label_mask: Array, targets: Array, task: Task) -> float:
    """Return the score for curves and comparisons: accuracy, or macro-F1 if multi-label."""
    if task == "multi-label":
        return compute_macro_f1(label_mask, targets)
    return float(label_mask[targets].mean())
