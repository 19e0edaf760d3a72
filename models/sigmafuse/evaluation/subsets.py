"""Measures each subset's scores, calibration, prediction sets and review on uncorrupted rows."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
from pydantic import BaseModel

from sigmafuse.core.arrays import Array
from sigmafuse.core.results import ReviewCode
from sigmafuse.uncertainty.conformal import DEFAULT_COVERAGE, compute_prediction_sets
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.review import ReviewPolicy, find_unflagged_rows
from sigmafuse.uncertainty.scores import SubsetScores, compute_row_f1, score_subset

COVERAGES = (0.8, DEFAULT_COVERAGE, 0.95)
_RELIABILITY_BIN_COUNT = 10
_MAX_CURVE_POINTS = 100


class SetMetrics(BaseModel):
    rows: int
    coverage: float
    size: float


class SubsetMetrics(SubsetScores):
    calibration_error: float
    reliability: list[tuple[float, float]]  # each bin's mean probability and observed frequency
    calibrated: bool
    sets: dict[float, SetMetrics]  # by the requested coverage
    sets_by_label: dict[str, SetMetrics]  # over the rows with that label, at the default coverage
    accepted: float
    accepted_error: float | None
    review_reasons: dict[ReviewCode, float]
    error_by_share: list[tuple[float, float]]  # a fraction of most confident rows, and its error


def measure_subset(
    subset: str, predictions: Predictions, targets: Array, labels: Sequence[str]
) -> SubsetMetrics:
    probabilities = predictions.get_probabilities(subset)
    label_mask = predictions.get_label_mask(subset)
    # A single-label task is assessed on its top label, and a multi-label task on every label.
    is_assessed = label_mask if predictions.task == "single-label" else np.ones_like(label_mask)
    reliability, calibration_error = _measure_reliability(
        probabilities[is_assessed], targets[is_assessed]
    )
    is_calibrated = subset in predictions.calibration.subsets
    sets = {
        coverage: compute_prediction_sets(predictions, subset, coverage)
        for coverage in COVERAGES
        if is_calibrated
    }
    losses = 1 - compute_row_f1(label_mask, targets)
    flags = ReviewPolicy(predictions).get_flags(subset)
    is_accepted = find_unflagged_rows(flags)
    return SubsetMetrics(
        **dict(score_subset(probabilities, label_mask, targets, predictions.task)),
        calibration_error=calibration_error,
        reliability=reliability,
        calibrated=is_calibrated,
        sets={coverage: measure_sets(mask, targets) for coverage, mask in sets.items()},
        sets_by_label=(
            _measure_sets_by_label(sets[DEFAULT_COVERAGE], targets, labels) if sets else {}
        ),
        accepted=is_accepted.mean(),
        accepted_error=losses[is_accepted].mean() if is_accepted.any() else None,
        review_reasons={
            code: np.any([flag.mask for flag in flags if flag.code == code], 0).mean()
            for code in get_args(ReviewCode)
        },
        error_by_share=_compute_risk_curve(losses, predictions.get_confidence(subset)),
    )


def measure_sets(sets: Array, targets: Array) -> SetMetrics:
    """Both masks are [rows, labels]. Coverage is the mean fraction of a row's labels in its set.

    A row to which no label applies is fully covered, as it is in conformal calibration.
    """
    row_coverage = 1 - (targets & ~sets).sum(1) / np.maximum(targets.sum(1), 1)
    return SetMetrics(rows=len(sets), coverage=row_coverage.mean(), size=sets.sum(1).mean())


def _measure_sets_by_label(
    sets: Array, targets: Array, labels: Sequence[str]
) -> dict[str, SetMetrics]:
    sizes = sets.sum(1)
    return {
        label: SetMetrics(
            rows=has_label.sum(), coverage=is_in_set[has_label].mean(), size=sizes[has_label].mean()
        )
        for label, is_in_set, has_label in zip(labels, sets.T, targets.T, strict=True)
        if has_label.any()
    }


def _measure_reliability(
    probabilities: Array, targets: Array
) -> tuple[list[tuple[float, float]], float]:
    """Return the reliability diagram and expected calibration error, in bins of equal width."""
    bins = np.minimum(probabilities * _RELIABILITY_BIN_COUNT, _RELIABILITY_BIN_COUNT - 1)
    counts, probability_sums, target_sums = (
        np.bincount(bins.astype(int), weights) for weights in (None, probabilities, targets)
    )
    points = [
        (float(probability_sums[index] / counts[index]), float(target_sums[index] / counts[index]))
        for index in np.flatnonzero(counts)
    ]
    return points, float(np.abs(probability_sums - target_sums).sum() / len(probabilities))


def _compute_risk_curve(losses: Array, confidence: Array) -> list[tuple[float, float]]:
    """Return growing fractions of the most confident rows, each with its mean loss."""
    cumulative_losses = losses[np.argsort(-confidence)].cumsum()
    counts = np.unique(np.linspace(1, len(losses), _MAX_CURVE_POINTS).round().astype(int))
    return list(zip(counts / len(losses), cumulative_losses[counts - 1] / counts, strict=True))
