"""Calibrates a bundle's metadata through the graphs that will serve it."""

import logging

import numpy as np

from sigmafuse.bundle.calibration import Calibration
from sigmafuse.bundle.metadata import BundleMetadata
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.dataset import Dataset
from sigmafuse.training.assembly import add_references
from sigmafuse.training.cached_model import CachedModel
from sigmafuse.uncertainty.fit_calibration import MIN_CALIBRATION_ROWS, fit_calibration

logger = logging.getLogger(__name__)


def add_calibration(
    metadata: BundleMetadata,
    dataset: Dataset,
    float32_model: CachedModel,
    int8_model: CachedModel,
    error_rate: float,
) -> BundleMetadata:
    """Return a copy with new references and a calibration for each precision that it has."""
    # Sorting by fingerprint makes the row that represents each group effectively random.
    rows = sorted(dataset.splits["calibration"], key=lambda row: row.fingerprint)
    targets = dataset.build_targets(rows)
    group_ids = np.array([dataset.group_ids[row.location] for row in rows])

    def calibrate_model(model: CachedModel) -> Calibration:
        if not rows:
            return Calibration(error_rate=error_rate)
        outputs = model.predict_rows(rows, "calibration")
        return fit_calibration(outputs, targets, group_ids, dataset.task, error_rate)

    calibration, int8 = calibrate_model(float32_model), metadata.int8
    if int8:
        int8 = int8.model_copy(update={"calibration": calibrate_model(int8_model)})
    subsets = enumerate_subsets(dataset.modalities)
    if uncalibrated_subsets := [subset for subset in subsets if subset not in calibration.subsets]:
        logger.warning(
            "these subsets have fewer than %d calibration rows, so they are not calibrated: %s",
            MIN_CALIBRATION_ROWS,
            ", ".join(uncalibrated_subsets),
        )
    metadata = metadata.model_copy(update={"calibration": calibration, "int8": int8})
    return add_references(metadata, float32_model.create_self_test(), int8_model.create_self_test())
