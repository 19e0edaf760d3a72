"""Prediction sets by conformal risk control (Angelopoulos et al., 2024).

A row's loss is the fraction of its true labels that its set misses. With one label per row, this is
split conformal prediction with the least ambiguous sets (Sadinle et al., 2019). The score is the
probability before temperature scaling, because the temperature is fitted on the same rows.
"""

import math

import numpy as np

from sigmafuse.bundle.calibration import ConformalQuantiles
from sigmafuse.core.arrays import Array
from sigmafuse.uncertainty.predictions import Predictions

DEFAULT_COVERAGE = 0.9
_MAX_QUANTILE_COUNT = 1000


def fit_conformal_quantiles(scores: Array, targets: Array) -> ConformalQuantiles:
    """Fit on `scores` and boolean `targets`, both [rows, labels], of independent rows."""
    order = scores[targets].argsort()
    weights = (targets / targets.sum(1, keepdims=True).clip(1))[targets][order]
    loss_below = weights.cumsum() - weights
    step = -(-len(scores) // _MAX_QUANTILE_COUNT)
    indices = np.searchsorted(loss_below, np.arange(0, len(scores), step) + 1e-6) - 1
    # Rows without any true label say nothing about the scores, so the sets then hold every label.
    thresholds = scores[targets][order][indices].tolist() if len(order) else [0.0] * len(indices)
    return ConformalQuantiles(rows=len(scores), step=step, floors=thresholds)


def get_score_threshold(quantiles: ConformalQuantiles, coverage: float) -> float:
    """Return the lowest score in a set, or -inf if too few rows certify `coverage`."""
    alpha = 1 - coverage
    allowed_misses = min(math.floor(alpha * (quantiles.rows + 1) + 1e-9), quantiles.rows) - 1
    return quantiles.floors[allowed_misses // quantiles.step] if allowed_misses >= 0 else -math.inf


def compute_prediction_sets(predictions: Predictions, subset: str, coverage: float) -> Array:
    """Return a mask [rows, labels] that is true for each label in the prediction set."""
    threshold = get_score_threshold(predictions.get_subset_calibration(subset).sets, coverage)
    return predictions.get_uncalibrated_probabilities(subset) >= threshold
