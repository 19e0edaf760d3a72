"""Fits one subset's temperature (Guo et al., 2017) and label thresholds on held-out rows."""

import numpy as np
from scipy.optimize import minimize

from sigmafuse.bundle.calibration import SubsetCalibration
from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task
from sigmafuse.uncertainty.probabilities import compute_log_probabilities, compute_probabilities

_MAX_LOG_TEMPERATURE = 3
_MAX_OFFSET = 10


def fit_temperature(logits: Array, targets: Array, task: Task) -> SubsetCalibration:
    """Minimize the cross-entropy of `logits` and boolean `targets`, both [rows, labels]."""
    row_count, label_count = logits.shape
    # Targets are smoothed as in Platt (1999), so that a few correct rows do not give certainty.
    smoothing = 1 / (row_count + 2)
    negative_count = label_count if task == "multi-label" else label_count - 1
    soft_targets = np.where(targets, 1 - smoothing, smoothing / negative_count)

    def compute_loss(parameters: Array) -> float:
        log_temperature, offset = parameters
        scaled_logits = logits.astype(np.float64) / np.exp(log_temperature) + offset
        log_likelihood = soft_targets * compute_log_probabilities(scaled_logits, task)
        if task == "multi-label":
            log_likelihood += (1 - soft_targets) * compute_log_probabilities(-scaled_logits, task)
        return float(-log_likelihood.sum() / row_count)

    max_offset = _MAX_OFFSET if task == "multi-label" else 0  # softmax is invariant to an offset
    bounds = [(-_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE), (-max_offset, max_offset)]
    log_temperature, offset = minimize(compute_loss, [0, 0], bounds=bounds).x
    calibration = SubsetCalibration(temperature=np.exp(log_temperature), offset=offset)
    if task == "single-label":
        return calibration
    probabilities_by_label = compute_probabilities(logits, calibration, task).T
    thresholds = list(map(_compute_f1_threshold, probabilities_by_label))
    return calibration.model_copy(update={"thresholds": thresholds})


def _compute_f1_threshold(probabilities: Array) -> float:
    """Return the threshold that maximizes one label's expected F1 under `probabilities` [rows].

    The expected F1 has lower variance than the F1 against a label's few positive rows. The optimal
    threshold is half of the maximum F1 (Lipton et al., 2014), which also applies to probabilities
    between the observed ones.
    """
    descending = np.sort(probabilities)[::-1]
    predicted_counts = np.arange(1, len(descending) + 1)
    return float((descending.cumsum() / (predicted_counts + descending.sum())).max())
