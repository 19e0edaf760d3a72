"""Converts logits to probabilities."""

import numpy as np

from sigmafuse.bundle.calibration import Calibration, SubsetCalibration
from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task

# The fraction of labels that is assumed to apply to a multi-label sample without calibration.
DEFAULT_LABEL_FRACTION = 0.25


def compute_log_probabilities(logits: Array, task: Task) -> Array:
    """Apply log-softmax to `logits` [..., labels], or log-sigmoid if `task` is multi-label."""
    if task == "multi-label":
        return -np.logaddexp(0, -logits)
    normalized: Array = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return normalized


def compute_probabilities(logits: Array, calibration: SubsetCalibration, task: Task) -> Array:
    """Apply the temperature and offset to `logits` [..., labels], and normalize them."""
    scaled = logits.astype(np.float64) / calibration.temperature + calibration.offset
    return np.exp(compute_log_probabilities(scaled, task))


def get_label_thresholds(calibration: SubsetCalibration) -> Array:
    """Return the probability from which a label is predicted in a multi-label task."""
    return np.array(calibration.thresholds or 0.5)


def get_base_rates(calibration: Calibration, label_count: int, task: Task) -> Array:
    """Return each label's prior probability [labels]."""
    default = DEFAULT_LABEL_FRACTION if task == "multi-label" else 1 / label_count
    return np.array(calibration.base_rates or [default] * label_count)


def select_labels(probabilities: Array, thresholds: Array, task: Task) -> Array:
    """Return a mask [rows, labels] of the predicted labels. A single label needs no threshold."""
    if task == "multi-label":
        return probabilities >= thresholds
    return np.asarray(np.arange(probabilities.shape[1]) == probabilities.argmax(1)[:, None])
