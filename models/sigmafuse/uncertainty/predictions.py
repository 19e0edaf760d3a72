"""Calibrated probabilities and labels for a batch of rows, for serving and evaluation alike."""

from collections.abc import Iterator

import numpy as np

from sigmafuse.bundle.calibration import Calibration, SubsetCalibration
from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task
from sigmafuse.uncertainty.fallback import apply_fallback
from sigmafuse.uncertainty.outputs import OutputBatch
from sigmafuse.uncertainty.probabilities import (
    compute_probabilities,
    get_label_thresholds,
    select_labels,
)
from sigmafuse.uncertainty.scores import compute_row_f1

_IDENTITY_CALIBRATION = SubsetCalibration()


class Predictions:
    """Each method takes a subset's key, and reads only the outputs of that subset's modalities."""

    def __init__(self, outputs: OutputBatch, calibration: Calibration, task: Task) -> None:
        self.outputs = outputs
        self.calibration = calibration
        self.task: Task = task
        self._probabilities: dict[str, Array] = {}
        self._label_masks: dict[str, Array] = {}

    def split_by_subset(self, targets: Array) -> Iterator[tuple[str, "Predictions", Array]]:
        """Yield each subset that some row has, with the predictions and targets of those rows."""
        for subset in self.outputs.subset_index:
            if (rows := self.outputs.has_subset(subset)).any():
                outputs = self.outputs.select_rows(rows)
                yield subset, Predictions(outputs, self.calibration, self.task), targets[rows]

    def get_subset_calibration(self, subset: str) -> SubsetCalibration:
        return self.calibration.subsets.get(subset, _IDENTITY_CALIBRATION)

    def get_logits(self, subset: str) -> Array:
        return self.outputs.logits[:, self.outputs.subset_index[subset]].astype(np.float64)

    def get_sigma(self, subset: str) -> Array:
        return self.outputs.sigma[:, self.outputs.subset_index[subset]]

    def get_probabilities(self, subset: str) -> Array:
        """Return the calibrated probabilities [rows, labels]."""
        return apply_fallback(self.outputs, subset, self._calibrate)

    def get_uncalibrated_probabilities(self, subset: str) -> Array:
        """Return the probabilities [rows, labels] before temperature scaling."""

        def normalize_logits(part: str) -> Array:
            return compute_probabilities(self.get_logits(part), _IDENTITY_CALIBRATION, self.task)

        return apply_fallback(self.outputs, subset, normalize_logits)

    def get_label_mask(self, subset: str) -> Array:
        """Return a mask [rows, labels] that is true for each predicted label."""
        if subset not in self._label_masks:
            thresholds = apply_fallback(self.outputs, subset, self._get_thresholds)
            self._label_masks[subset] = select_labels(
                self.get_probabilities(subset), thresholds, self.task
            )
        return self._label_masks[subset]

    def get_confidence(self, subset: str) -> Array:
        """Return each row's expected F1, which for a single label is the top probability."""
        return compute_row_f1(self.get_label_mask(subset), self.get_probabilities(subset))

    def _get_thresholds(self, subset: str) -> Array:
        return get_label_thresholds(self.get_subset_calibration(subset))

    def _calibrate(self, subset: str) -> Array:
        if subset not in self._probabilities:
            self._probabilities[subset] = compute_probabilities(
                self.get_logits(subset), self.get_subset_calibration(subset), self.task
            )
        return self._probabilities[subset]
